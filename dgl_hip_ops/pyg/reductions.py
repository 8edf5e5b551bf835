"""PyG's `scatter` and `softmax` over the edges of the `propagate` or `edge_updater` that is under way."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch_geometric
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.fusion import messages, scope
from dgl_hip_ops.fusion.deferred import open_value
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.watching import versions
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE
from dgl_hip_ops.pyg.relations import may_fuse, relation_to_fuse

_REDUCERS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "amax", "amax": "amax", "min": "amin", "amin": "amin"}


class _Grouping(NamedTuple):
    relation: Adjacency
    tensors: list[Tensor]  # those that PyG hands out for the edges' destinations: `index` and `ptr`
    versions: list[int]
    region: scope.Region


# By thread. It is empty outside fused layers, which spares PyG's functions even a call of ours on a small graph.
GROUPINGS: dict[int, _Grouping] = {}


@contextlib.contextmanager
def grouped_by(relation: Adjacency, tensors: list[Tensor]) -> Iterator[None]:
    """A context in which a reduction by one of these tensors is one into the relation's destinations."""
    outer = GROUPINGS.get(thread := threading.get_ident())
    GROUPINGS[thread] = _Grouping(relation, tensors, versions(tensors), scope.region())
    try:
        yield
    finally:
        if outer is None:
            del GROUPINGS[thread]
        else:
            GROUPINGS[thread] = outer


def has_features(x: Any, dim: int, device: torch.device) -> bool:
    """Whether x is an ordinary tensor of floats on the device, with its rows along `dim`."""
    if not isinstance(x, Tensor) or x.dtype not in FEATURE_DTYPES or x.layout is not torch.strided:
        return False
    return x.device == device and x.dim() > 0 and dim in (0, -x.dim()) and x.numel() > 0


def _relation_for(values: Any, dim: int, count: int | None, *groups: Any) -> Adjacency | None:
    """The relation whose destinations `groups` stand for, if `values` has a row for each of its edges."""
    if (
        is_dynamo_compiling()
        or (known := GROUPINGS.get(threading.get_ident())) is None
        or scope.mode() is scope.Mode.OFF
    ):
        return None
    are_known = all([any([given is x for x in known.tensors]) for given in groups])
    if not are_known or known.versions != versions(known.tensors) or known.region != scope.region():
        return None
    relation = known.relation
    if (value := open_value(values)) is not None:  # which is slow to ask, as a tensor
        fits = value.relation is relation and dim in (0, -1 - len(value.shape)) and count == relation.sizes[DST]
    else:
        fits = has_features(values, dim, relation.device) and (count, values.shape[0]) == relation.sizes[DST:]
    return relation if fits else None


def scatter(values: Any, index: Any, dim: int, count: int | None, reduce: str) -> Tensor | None:
    """PyG's `scatter`, or None if this is not a sum, mean or extreme into the destinations."""
    if (relation := _relation_for(values, dim, count, index)) is None or reduce not in _REDUCERS:
        return None
    if (reducer := _REDUCERS[reduce]) in ("sum", "mean"):
        return messages.pass_messages(relation, Message("copy", EDGE, reduce=reducer), values, None)
    if not (torch_geometric.typing.WITH_TORCH_SCATTER and values.is_cuda and values.requires_grad):
        return messages.shared_extreme(relation, values, reducer)
    # PyG then asks torch_scatter, which skips NaN and gives a tie's gradient to one edge.
    empty = -math.inf if reducer == "amax" else math.inf
    extreme = messages.pass_messages(relation, Message("copy", EDGE, reduce=reducer[1:], empty=empty), values, None)
    return extreme.masked_fill(extreme == empty, 0)


def softmax(values: Any, index: Any, ptr: Any, count: int | None, dim: int) -> Tensor | None:
    """PyG's `softmax`, or None if it is not by destination. PyG adds 1e-16 to a sum of at least 1, to no effect."""
    groups = [index] if ptr is None else [index, ptr]
    if (relation := _relation_for(values, dim, count, *groups)) is None:
        return None
    if torch.is_autocast_enabled(relation.device.type):  # which may widen PyG's exponential
        values = values.to(torch.empty(0, dtype=values.dtype, device=relation.device).exp().dtype)
    weights = messages.softmax_by_destination(relation, values)
    # Ours saves its result for the backward pass, and PyG's may be changed in place.
    return weights.clone() if not scope.this_thread.trusted and weights.requires_grad else weights


def scatter_to_row(row: int, edge_index: Tensor, values: Tensor, count: int, reduce: str) -> Tensor:
    """PyG's `scatter` by one row of an edge_index, among `count` nodes. On a large graph it takes no atomics."""
    index = edge_index[row]
    relation = relation_to_fuse(edge_index, (count, count), row == 0) if may_fuse(edge_index) else None
    with contextlib.nullcontext() if relation is None else grouped_by(relation, [index]):
        reduced: Tensor = torch_geometric.utils.scatter(values, index, 0, count, reduce)
    return reduced
