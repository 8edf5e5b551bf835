"""Remembers what `gcn_norm` makes of a graph without weights. Its twenty launches take longer than the layer's sum."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.graph.formats.adjacency import is_recording
from dgl_hip_ops.graph.formats.watching import derived
from dgl_hip_ops.primitives.common.library import is_plain_eager, is_plain_tensor
from dgl_hip_ops.pyg.relations import made_of, may_fuse
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import Shared

_results: Any = WeakIdKeyDictionary()  # by edge_index, under the options of the last call


def known_norm(gcn_norm: Callable[..., Any], edge_index: Any, num_nodes: Any, *options: Any) -> Any:
    """Copies of `gcn_norm`'s edges with self loops and of their weights, or None if it is to compute them itself.

    The ids are compared with a private copy, in place of PyG's own wait, so no write is missed.
    """
    if not (may_fuse(edge_index) and is_plain_tensor(edge_index) and is_plain_eager() and type(num_nodes) is int):
        return None
    if edge_index.shape[1] > tuning_of(edge_index.device).remember_norm_up_to or is_recording(edge_index.device):
        return None

    def build() -> Shared[tuple[Tensor, Tensor]]:
        with scope.Scope(scope.Mode.OFF):  # so that it does not come back here
            return Shared(gcn_norm(edge_index, None, num_nodes, *options), edge_index.device)

    if (key := (num_nodes, options, torch.get_default_dtype())) not in _results.get(edge_index, ()):
        _results[edge_index] = {}
    ids, weights = derived(_results[edge_index], key, [edge_index], build).get()
    return made_of(ids.clone(), edge_index, "gcn_norm"), weights.clone()
