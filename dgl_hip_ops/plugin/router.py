"""Stands in front of each of libdgl's functions, so that no stand-in ever reaches it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from dgl import backend
from dgl.base import DGLError
from dgl.heterograph_index import HeteroGraphIndex
from dgl.ndarray import NDArray
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Edges, Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.operators.common.library import hide_from_dynamo
from dgl_hip_ops.plugin.arrays import DeviceArray, handed_out
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.pinned import pinned_view
from dgl_hip_ops.plugin.registry import HANDLERS
from dgl_hip_ops.plugin.round_trip import lower, round_trip

_CONTAINERS = frozenset((list, tuple, dict))


def _find_device(values: Iterable[Any]) -> torch.device | None:
    device: torch.device | None = None
    for value in values:
        kind = type(value)
        if kind is DeviceIndex:
            device = value.graph.device
        elif kind is DeviceArray:
            device = value.tensor.device
        elif kind in _CONTAINERS:
            device = _find_device(value.values() if kind is dict else value)
        if device is not None:
            break
    return device


def _is_host_graph(value: Any) -> bool:
    return type(value) is HeteroGraphIndex and not value.is_pinned()


def _host_graph_error(device: torch.device) -> InputError:
    return InputError(f"a graph is on the CPU and not pinned, but another argument is on {device}")


def _unwrap(value: Any, device: torch.device) -> Any:
    """An argument of a C function, as a handler takes it."""
    kind = type(value)
    if kind is DeviceIndex:
        return value.graph
    if kind is DeviceArray:
        return value.tensor.data  # a graph may keep it, and the caller may then reshape the original
    if kind is NDArray:
        return backend.from_dgl_nd(value)
    if kind is list or kind is tuple:
        return [_unwrap(item, device) for item in value]
    if kind is HeteroGraphIndex and (value := pinned_view(value, device)) is None:
        raise _host_graph_error(device)
    return value


def wrap(value: Any) -> Any:
    """A handler's result, as libdgl would return it."""
    if isinstance(value, Tensor):
        return DeviceArray(handed_out(value))
    kind = type(value)
    if kind is Graph:
        return DeviceIndex(value)
    if kind is Edges:
        return lambda position: DeviceArray(handed_out(value[position]))
    if kind is Subgraph:
        return Subgraph(wrap(value.graph), *([*map(handed_out, arrays)] for arrays in value[1:]))
    return [wrap(item) for item in value] if kind is list or kind is tuple else value


def route(name: str, stock: Any) -> Callable[..., Any]:
    """A stand-in for the C function `name`: it calls libdgl, a handler or the round trip, by device."""
    handler = HANDLERS.get(name)

    @hide_from_dynamo
    def routed(*args: Any) -> Any:
        device = _find_device(args)
        if device is None:
            return stock(*args)
        try:
            if any(map(_is_host_graph, args)):
                if name.startswith("DGLSampl") and torch.get_default_device().type != "cpu":
                    return stock(*lower(args))  # DGL's Python made the fanouts or the metapath there
                raise _host_graph_error(device)
            if handler is not None:
                return wrap(handler(*_unwrap(args, device)))
            return round_trip(name, stock, args, device)
        except InputError as error:
            raise DGLError(str(error)) from None

    routed.__name__ = f"_CAPI_{name}"
    vars(routed)["stock"] = stock
    return routed
