"""Pins graphs and features in place, and reads and writes their rows from a GPU."""

from typing import Any

import torch
from dgl.base import DGLError
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.pinned import can_map, on_device
from dgl_hip_ops.features.read_ahead import read_pinned
from dgl_hip_ops.features.rows import are_known_below
from dgl_hip_ops.patching import CORRECTION, MISSING, replaces
from dgl_hip_ops.plugin import stored
from dgl_hip_ops.plugin.bridge import transfer
from dgl_hip_ops.plugin.bridge.pinned import PinnedGraph, id_arrays, pins_of
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime.pinning import pin, pinnable

_INDEX = "dgl.heterograph_index:HeteroGraphIndex"


@replaces(MISSING, f"{_INDEX}.pin_memory_")
def pin_graph(stock: Any, index: Any) -> Any:
    """Pins a graph's arrays in place. DGL's CPU build cannot."""
    if pins_of(index) is None:
        vars(index)["_pinned"] = PinnedGraph(index)
    return index


@replaces(MISSING, f"{_INDEX}.pin_memory")
def pinned_copy(stock: Any, index: Any) -> Any:
    """Copies a graph into pinned memory. DGL's CPU build cannot."""
    return index if index.is_pinned() else transfer.to_host(transfer.from_host(index, Tensor.clone)).pin_memory_()


@replaces(MISSING, f"{_INDEX}.unpin_memory_")
def unpin_graph(stock: Any, index: Any) -> Any:
    """Unpins a graph. libdgl does not know of our pins."""
    vars(index).pop("_pinned", None)
    return index


@replaces(MISSING, f"{_INDEX}.__reduce__")
def pickled(stock: Any, index: Any) -> Any:
    """Pickles a graph so that the copy of a pinned one is pinned, as in DGL's CUDA build."""
    reduced = stock(index)
    return reduced if pins_of(index) is None else (stored.restore_pinned, reduced[2:])


@replaces(MISSING, f"{_INDEX}.is_pinned")
def is_pinned(stock: Any, index: Any) -> bool:
    """Tells whether a graph is pinned. libdgl does not know of our pins."""
    return pins_of(index) is not None


@replaces(MISSING, "dgl.heterograph:DGLGraph.__getitem__", "dgl.heterograph:DGLGraph.formats")
def view_of_graph(stock: Any, g: Any, choice: Any) -> Any:
    """Pins a graph that only shares the arrays of a pinned one, as DGL's CUDA build does."""
    result = stock(g, choice)
    if (
        g.is_pinned()
        and isinstance(result, type(g))
        and all(ids.is_pinned() for ids in id_arrays(result._graph) if len(ids))
    ):
        result._graph.pin_memory_()
    return result


class _PinnedTensor:
    """What DGL keeps in place of a pinned NDArray. The pin ends with it."""

    def __init__(self, tensor: Tensor) -> None:
        self._pin = pin(tensor)

    def unpin_memory_(self) -> None:
        self._pin = None


@replaces(MISSING, "dgl.utils.pin_memory:pin_memory_inplace")
def pin_tensor(stock: Any, tensor: Tensor) -> _PinnedTensor:
    """Pins a tensor in place. DGL's CPU build cannot."""
    if not (tensor.is_cpu and tensor.is_contiguous()) or (tensor.storage_offset() and tensor.numel()):
        raise DGLError(
            "Only a contiguous CPU tensor that starts its own storage can be pinned in place: clone it first."
        )
    return _PinnedTensor(tensor)


@replaces(CORRECTION, "dgl.frame:Column.pin_memory_")
def pin_column(stock: Any, column: Any) -> None:
    """Pins a feature, or a copy of one that is mapped from a file. DGL fails on that."""
    if isinstance(values := column.data, Tensor) and values.is_cpu:
        column.storage = pinnable(values)
    stock(column)


def _checked_rows(tensor: Tensor, rows: Tensor, are_in_range: bool = False) -> Tensor:
    if not tensor.is_cpu or (tensor.numel() and not tensor.is_pinned()):
        raise InputError("the tensor must be in pinned host memory")
    if rows.is_cpu:
        raise InputError("rows must be on a GPU, but is on the CPU")
    rows = as_ids("rows", rows)
    if not are_in_range:
        check_ranges([("rows", rows, len(tensor))])
    return rows


@replaces(MISSING, "dgl.utils.pin_memory:gather_pinned_tensor_rows")
def gather_pinned_rows(stock: Any, tensor: Tensor, rows: Tensor) -> Tensor:
    """Reads tensor[rows] onto the GPU. Only DGL's CUDA build has this kernel."""
    rows = _checked_rows(tensor, rows, are_known_below(rows, len(tensor)))
    if tensor.is_contiguous() and can_map(rows.device):
        return read_pinned(tensor, rows)
    return tensor.detach().index_select(0, rows.cpu()).to(rows.device)


@replaces(MISSING, "dgl.utils.pin_memory:scatter_pinned_tensor_rows")
def scatter_pinned_rows(stock: Any, dest: Tensor, rows: Tensor, source: Tensor) -> None:
    """Sets dest[rows] = source from the GPU. Only DGL's CUDA build has this kernel."""
    rows = _checked_rows(dest, rows)
    target = on_device(dest, rows.device) if dest.is_contiguous() and can_map(rows.device) else dest.detach()
    target.index_copy_(0, rows.to(target.device, torch.int64), source.detach().to(target.device))
