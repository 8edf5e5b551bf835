"""Answers a call on GPU data with stock DGL: copies it to the host, and the result back."""

from typing import Any

import dgl
import torch
from dgl import backend
from dgl._ffi.function import Function
from dgl.container import List
from dgl.heterograph_index import FlattenedHeteroGraph, HeteroGraphIndex, HeteroSubgraphIndex
from dgl.ndarray import NDArray
from torch import Tensor

from dgl_hip_ops import round_trips
from dgl_hip_ops.plugin.bridge import transfer
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.arrays import DeviceArray
from dgl_hip_ops.plugin.bridge.index import DeviceIndex

Copies = list[tuple[Tensor, Tensor, Tensor]]  # on the device, as libdgl gets it, and as it was


def lower(value: Any, copies: Copies | None = None) -> Any:
    """`value` with host copies in place of stand-ins. The copies of arrays are noted in `copies`."""
    kind = type(value)
    if kind is DeviceIndex:
        return value.on_host()
    if kind is DeviceArray:
        copy = value.tensor.detach().cpu().contiguous()
        if copies is not None:
            copies.append((value.tensor, copy, copy.clone()))
        return backend.to_dgl_nd(copy)
    if kind in (list, tuple):
        return [lower(item, copies) for item in value]
    if kind is dict:
        return {key: lower(item, copies) for key, item in value.items()}
    return value


class _LiftedFields:
    """Wraps a result of libdgl, and moves each field to the device when read. Reading a null one would segfault."""

    def __init__(self, result: Any, device: torch.device) -> None:
        self._result, self._device = result, device

    def __getattr__(self, name: str) -> Any:
        return _lift(getattr(self._result, name), self._device)


def _lift(value: Any, device: torch.device) -> Any:
    """One of libdgl's results, with stand-ins on `device` in place of its arrays and graphs."""
    kind = type(value)
    if kind is NDArray:
        return DeviceArray(backend.from_dgl_nd(value).to(device))
    if kind is Tensor:
        return value.to(device)
    if kind is HeteroGraphIndex:
        return DeviceIndex(transfer.upload(value, device))
    if kind in (List, list):
        return [_lift(item, device) for item in value]
    if kind is Function:  # how libdgl returns several arrays
        return lambda *args: _lift(value(*args), device)
    if kind in (HeteroSubgraphIndex, FlattenedHeteroGraph):
        return _LiftedFields(value, device)
    return value


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


def round_trip(name: str, stock: Any, args: tuple[Any, ...], device: torch.device) -> Any:
    """Calls the C function `stock` on host copies of `args`, and returns its result on `device`."""
    with round_trips.counted(name):
        copies: Copies = []
        result = stock(*lower(args, copies))
        # DGL does not mark every array that it writes to, so see which ones changed.
        for original, copy, before in copies:
            if copy.numel() and not torch.equal(_as_bytes(copy), _as_bytes(before)):
                original.detach().copy_(copy)
        return _lift(result, device)


def gpu_of(value: Any) -> torch.device | None:
    """The device of a graph or tensor, or of the first in a list, that is on a GPU."""
    if isinstance(value, list):
        return next(filter(None, map(gpu_of, value)), None)
    is_on_gpu = not value.is_cpu if isinstance(value, Tensor) else device_graph(value) is not None
    return value.device if is_on_gpu else None


def moved(value: Any, device: torch.device) -> Any:
    """`value` with all its graphs and tensors on `device`."""
    if type(value) in (list, tuple):
        return type(value)(moved(item, device) for item in value)
    if type(value) is dict:
        return {key: moved(item, device) for key, item in value.items()}
    return value.to(device) if isinstance(value, Tensor | dgl.DGLGraph) else value


def on_host(stock: Any, first: Any, *args: Any) -> Any:
    """Runs DGL's function on a CPU copy of a GPU graph, since it needs one. The result belongs on the host."""
    if gpu_of(first) is None:
        return stock(first, *args)
    with round_trips.counted(stock.__name__), torch.device("cpu") as host:
        return stock(*moved((first, *args), host))


def on_host_and_back(stock: Any, first: Any, *args: Any) -> Any:
    """Runs DGL's function on a CPU copy and moves the result back. It refuses GPU input, or reads it with NumPy."""
    result, device = on_host(stock, first, *args), gpu_of(first)
    return result if device is None else moved(result, device)
