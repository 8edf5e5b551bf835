"""Stands in front of each of libdgl's functions, so that no stand-in ever reaches it."""

import functools
import importlib.util
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from dgl import backend
from dgl._ffi.function import Function
from dgl.base import DGLError
from dgl.heterograph_index import HeteroGraphIndex
from dgl.ndarray import NDArray
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Edges, Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.patching import MISSING, wraps
from dgl_hip_ops.patching.hosts import modules_of
from dgl_hip_ops.plugin.bridge.arrays import DeviceArray, handed_out
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.pinned import pinned_view
from dgl_hip_ops.plugin.bridge.round_trip import lower, round_trip
from dgl_hip_ops.torch_compat import hide_from_dynamo

Handler = TypeVar("Handler", bound=Callable[..., Any])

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


def _route(name: str, handler: Callable[..., Any] | None, stock: Any) -> Callable[..., Any]:
    """A stand-in for the C function `name`: it calls libdgl, a handler or the round trip, by device."""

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


def _find_functions() -> dict[str, list[str]]:
    """The targets of each of libdgl's functions, by its name without "_CAPI_"."""
    for late in ("dgl.geometry", "dgl.network"):  # these bind theirs only on import, and only DGL 1 has the second
        if importlib.util.find_spec(late):
            importlib.import_module(late)
    targets: dict[str, dict[int, str]] = {}
    for module in modules_of("dgl"):
        for name, value in vars(module).items():
            if name.startswith("_CAPI_") and type(value) is Function:
                targets.setdefault(name.removeprefix("_CAPI_"), {}).setdefault(id(value), f"{module.__name__}:{name}")
    return {name: list(found.values()) for name, found in targets.items()}


_unrouted = _find_functions()


def _declare(name: str, handler: Callable[..., Any] | None, reason: str | None) -> None:
    for target in _unrouted.pop(name, [f"dgl:_CAPI_{name}"]):
        wraps(MISSING, target, functools.partial(_route, name, handler), reason)


def handles(*names: str, first: object = None) -> Callable[[Handler], Handler]:
    """Has the decorated function answer these C functions, named without "_CAPI_", whenever an argument is on a GPU.

    It takes and returns graphs and tensors in place of DGL's indexes and arrays, after `first` if that is given.
    """

    def decorate(handler: Handler) -> Handler:
        for name in names:
            _declare(name, handler if first is None else functools.partial(handler, first), handler.__doc__)
        return handler

    return decorate


def route_the_rest() -> None:
    """Gives each function that has no handler the round trip."""
    for name in list(_unrouted):
        _declare(name, None, "Copies GPU arguments to the host and the result back, so that libdgl sees no stand-in.")
