"""Preprocessing and opening a gb.OnDiskDataset."""

import os
from pathlib import Path
from typing import Any

from dgl_hip_ops.patching import CORRECTION, REPAIR, edits, replaces
from dgl_hip_ops.plugin.data_files import naming
from dgl_hip_ops.plugin.graphbolt.ondisk import earlier, folder, metadata
from dgl_hip_ops.plugin.graphbolt.stored import load_graph


@replaces(CORRECTION, "dgl.graphbolt:preprocess_ondisk_dataset")
def preprocess(
    stock: Any,
    dataset_dir: str,
    include_original_edge_id: bool = False,
    force_preprocess: bool | None = None,
    auto_cast_to_optimal_dtype: bool = True,
) -> str:
    """Checks and converts a data set's files, and returns the path of the new metadata.yaml.

    Stock checks little, and can overwrite its sources.
    """
    if not os.path.isdir(dataset_dir):
        return stock(dataset_dir)  # raises
    keeps_ids, narrows = bool(include_original_edge_id), bool(auto_cast_to_optimal_dtype)
    folder.preprocess(Path(dataset_dir), keeps_ids, force_preprocess, narrows)
    return os.path.join(dataset_dir, folder.METADATA)


edits(
    CORRECTION,
    "dgl.graphbolt:OnDiskDataset.__init__",
    "Keeps the folder as an absolute path. Stock puts a relative one before each file's again in every `load`.",
    {"self._dataset_dir = path": "self._dataset_dir = os.path.join(os.getcwd(), path)"},
)


@replaces(REPAIR, "dgl.graphbolt:OnDiskDataset._load_graph")
def load_topology(stock: Any, dataset: Any, topology: Any) -> Any:
    """Opens the graph, whether we or stock stored it. torch.load refuses stock's."""
    if topology is None:
        return None
    with naming(topology.path):
        graph = load_graph(topology.path)
    path, config = Path(dataset._dataset_dir), dataset.yaml_data
    # A folder that was put together by hand lacks that field.
    if "include_original_edge_id" in config and not folder.is_in_order(path):
        earlier.mend(path, graph, metadata.has_edge_features(config))
    return graph
