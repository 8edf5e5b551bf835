"""Collates a Batch with a few operations for each attribute. PyG makes several for each graph."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, HeteroData, collate
from torch_geometric.data.storage import N_KEYS, EdgeStorage
from torch_geometric.utils import cumsum

from dgl_hip_ops.patching import FAST_PATH, edits, replaces
from dgl_hip_ops.primitives.common.checks import ID_DTYPES
from dgl_hip_ops.runtime.tuning import SEND_BY_VALUE_UP_TO_BYTES, SHIFT_TOGETHER_UP_TO
from dgl_hip_ops.runtime.workers import send_small_tensors_by_value

_COLLATE = "torch_geometric.data.collate"


def _are_plain(data_list: Sequence[Any]) -> bool:
    """Whether all are of one of PyG's two classes, and that has PyG's own rules for batching."""
    if (kind := type(data_list[0])) not in (Data, HeteroData) or len({*map(type, data_list)}) > 1:
        return False
    pygs = vars(sys.modules[kind.__module__])
    return all([getattr(rule, "__globals__", None) is pygs for rule in (kind.__inc__, kind.__cat_dim__)])


def _stated_node_counts(stores: Sequence[Any]) -> list[int] | None:
    """Each plain store's number of nodes, if one attribute states it in all of them, as itself or as its rows."""
    mappings = [store._mapping for store in stores]
    if len(layouts := {*map(tuple, mappings)}) > 1:
        return None
    names = layouts.pop()
    if (name := "num_nodes" if "num_nodes" in names else next(filter(N_KEYS.__contains__, names), None)) is None:
        return None
    values = [mapping[name] for mapping in mappings]
    if {*map(type, values)} != {int if name == "num_nodes" else Tensor}:
        return None
    return values if name == "num_nodes" else [rows.size(0) for rows in values]


def _node_counts(data_list: Sequence[Any], stores: Sequence[Any]) -> list[int]:
    counts = _stated_node_counts(stores) if _are_plain(data_list) else None
    return [store.num_nodes or 0 for store in stores] if counts is None else counts


edits(
    FAST_PATH,
    f"{_COLLATE}:collate",
    "Counts the nodes of all graphs together. PyG searches each graph's attributes for them.",
    {"[store.num_nodes or 0 for store in stores]": "_node_counts(data_list, stores)"},
    _node_counts=_node_counts,
)


def _end_counts(data_list: Sequence[Any], edge_type: Any) -> Tensor | None:
    """The numbers of nodes at the two ends of an edge type, (graphs, 2, 1), if they are stated."""
    ends = [[data._node_store_dict.get(edge_type[end]) for data in data_list] for end in (0, -1)]
    counts = [_stated_node_counts(stores) if all([store is not None for store in stores]) else None for stores in ends]
    return None if None in counts else torch.tensor(np.array(counts).T[..., None])


@replaces(FAST_PATH, f"{_COLLATE}:get_incs")
def increments(stock: Any, key: Any, values: list[Any], data_list: Sequence[Any], stores: Sequence[Any]) -> Any:
    """Gives what to add to each graph's values, for all graphs together. PyG asks each one, as here for a subclass."""
    if "batch" in key or len(values) != len(data_list) or not _are_plain(data_list):
        return stock(key, values, data_list, stores)
    if type(data_list[0]) is HeteroData:
        is_index = "index" in key and isinstance(stores[0], EdgeStorage)
        steps = _end_counts(data_list, stores[0]._key) if is_index else None
    else:
        is_index = "index" in key or key == "face"
        steps = torch.tensor(np.array(counts)) if is_index and (counts := _stated_node_counts(stores)) else None
    if not is_index:
        return torch.zeros(len(values), dtype=torch.int64)
    return stock(key, values, data_list, stores) if steps is None else cumsum(steps[:-1])


def _is_small_ids(value: Any) -> bool:
    """Whether it is a plain tensor of a few ids on the host."""
    if type(value) is not Tensor or value.dtype not in ID_DTYPES or not value.is_cpu or value.is_nested:
        return False
    return value.layout is torch.strided and value.dim() > 0 and value.numel() <= SHIFT_TOGETHER_UP_TO


def _can_shift_together(values: list[Any], shifts: Tensor) -> bool:
    """Whether adding the (graphs,) or (graphs, 2, 1) shifts would leave each of the values its type and shape."""
    first = values[0]
    if not shifts.is_cpu or shifts.dtype is not torch.int64:
        return False
    fits = shifts.dim() == 1 or (first.dtype is torch.int64 and first.shape[:-1] == (2,))
    return fits and {*map(type, values)} == {Tensor} and {ids.dtype for ids in values} == {first.dtype}


@replaces(FAST_PATH, f"{_COLLATE}:_collate")
def collate_attribute(stock: Any, key: Any, values: list[Any], data_list: Any, stores: Any, increment: bool) -> Any:
    """Joins an attribute's ids, and then shifts them all at once. PyG shifts each graph's first."""
    send_small_tensors_by_value()
    if not (increment and _is_small_ids(values[0]) and _are_plain(data_list)):
        return stock(key, values, data_list, stores, increment)
    shifts = collate.get_incs(str(key), values, data_list, stores)
    has_shifts = shifts.dim() > 1 or bool(shifts[-1])
    if has_shifts and not _can_shift_together(values, shifts):
        return stock(key, values, data_list, stores, increment)
    joined, slices, _ = stock(key, values, data_list, stores, False)
    if has_shifts:
        by_row = shifts.tolist() if shifts.dim() == 1 else shifts[..., 0].T.tolist()
        along = data_list[0].__cat_dim__(str(key), values[0], stores[0])
        joined.movedim(along, -1).add_(torch.from_numpy(np.repeat(by_row, slices.diff().tolist(), -1)))
    return joined, slices, shifts


def _is_shared_at_once(values: list[Tensor]) -> bool:
    """Whether this is a worker, and the values are too large to be sent by value or must take the first one's type."""
    if get_worker_info() is None:
        return False
    is_small = values[0].nbytes * len(values) <= SEND_BY_VALUE_UP_TO_BYTES
    return not is_small or len({value.dtype for value in values}) > 1


edits(
    FAST_PATH,
    f"{_COLLATE}:_collate",
    "Leaves a worker's small attributes out of shared memory, which takes longer to pass on than their values.",
    {"torch.utils.data.get_worker_info() is not None": "_is_shared_at_once(values)"},
    _is_shared_at_once=_is_shared_at_once,
)


@replaces(FAST_PATH, f"{_COLLATE}:repeat_interleave")
def graph_of_each_row(stock: Any, repeats: list[int], device: Any) -> Any:
    """Repeats each graph's number for its rows in one operation. PyG fills a tensor for each graph."""
    return torch.tensor(np.arange(len(repeats)).repeat(repeats)) if device is None else stock(repeats, device)
