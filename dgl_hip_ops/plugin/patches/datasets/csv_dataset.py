"""Gives dgl.data.CSVDataset a reader that checks its files, and a cache that follows them."""

from typing import Any

from dgl_hip_ops.patching import CORRECTION, REPAIR, edits, replaces
from dgl_hip_ops.plugin.csv_dataset import cache
from dgl_hip_ops.plugin.data_files import naming


def _set_labels(dataset: Any) -> None:
    if len(dataset.data) == 1:
        (dataset.labels,) = dataset.data.values()


@replaces(CORRECTION, "dgl.data.csv_dataset:CSVDataset.process")
def process(stock: Any, dataset: Any) -> None:
    """Reads the files. DGL takes empty rows for nodes and 0,25 for a list, and fails on a lone edge."""
    from dgl_hip_ops.plugin.csv_dataset import graphs  # it needs pydantic, which is slow to import

    dataset.graphs, dataset.data = graphs.read(dataset)
    _set_labels(dataset)


@replaces(CORRECTION, "dgl.data.csv_dataset:CSVDataset.has_cache")
def has_cache(stock: Any, dataset: Any) -> bool:
    """Tells whether the stored graphs are those of the files. DGL trusts any that it finds."""
    return cache.is_current(dataset)


@replaces(CORRECTION, "dgl.data.csv_dataset:CSVDataset.save")
def save(stock: Any, dataset: Any) -> None:
    """Stores the graphs and what they were made from. DGL can leave half a file."""
    if dataset.graphs is None:
        stock(dataset)  # raises
    cache.save(dataset)


@replaces(CORRECTION, "dgl.data.csv_dataset:CSVDataset.load")
def load(stock: Any, dataset: Any) -> None:
    """Opens the stored graphs. DGL gives their boolean features as bytes."""
    stock(dataset)
    cache.restore_booleans(dataset)
    _set_labels(dataset)


edits(
    CORRECTION,
    "dgl.data.csv_dataset:CSVDataset.__init__",
    "Names meta.yaml in the errors from reading it. DGL's checks of its fields do not.",
    {
        "load_yaml_with_sanity_check(meta_yaml_path)": "naming(meta_yaml_path)(load_yaml_with_sanity_check)"
        "(meta_yaml_path)"
    },
    naming=naming,
)
edits(
    CORRECTION,
    "dgl.data.csv_dataset_base:load_yaml_with_sanity_check",
    "Names the field at fault, and decodes the file by YAML's rules. DGL goes by the locale.",
    {
        '"Validation Error for YAML fields. Details are shown above."': "str(e)",
        "open(yaml_file)": 'open(yaml_file, "rb")',
    },
)
edits(
    REPAIR,
    "dgl.data.csv_dataset_base:DefaultDataParser.__call__",
    "Gives arrays that can be written to. Those of pandas 3 are read-only.",
    {".to_numpy()": ".to_numpy(copy=True)"},
)
