"""`python -m dgl_hip_ops run --capture`: captures each outermost module that is called with a graph."""

import atexit
import functools
import multiprocessing
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.replay.arguments import is_edge_list
from dgl_hip_ops.replay.captured import replayer_of
from dgl_hip_ops.replay.libraries import libraries, library_of
from dgl_hip_ops.replay.passes import this_thread as rehearsing
from dgl_hip_ops.replay.replayer import Replayer, Tally

_ATTRIBUTE = "_dgl_hip_ops_replayer"

_tallies: list[Tally] = []


class _Attached:
    """A module's replayer, which lives as long as the module. A copy or a pickle of the module has None instead."""

    def __init__(self, replayer: Replayer) -> None:
        self.replayer = replayer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _ThisThread(threading.local):
    is_in_a_model = False


_this_thread = _ThisThread()


def _has_graph(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return any(map(_has_graph, value.values() if type(value) is dict else value))
    if isinstance(value, torch.Tensor):
        return is_edge_list(value) and any([library.has_bare_edges for library in libraries()])
    return library_of(value) is not None


def _replayer(module: torch.nn.Module, stock: Callable[..., Any]) -> Replayer:
    attached = vars(module).get(_ATTRIBUTE)
    if attached is None or attached.replayer.model is not module:  # a shallow copy brings another's
        attached = vars(module)[_ATTRIBUTE] = _Attached(Replayer(module, functools.partial(stock, module)))
        _tallies.append(attached.replayer.tally)
    return attached.replayer


def capturing(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Has each outermost module that is called with a graph record and replay its passes, for `run --capture`."""

    @functools.wraps(stock)
    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or _this_thread.is_in_a_model or rehearsing.is_inside:
            return stock(module, *args, **kwargs)
        if isinstance(module, DistributedDataParallel | DataParallel) or not _has_graph((args, kwargs)):
            return stock(module, *args, **kwargs)
        _this_thread.is_in_a_model = True
        try:
            run = functools.partial(stock, module) if replayer_of(module) else _replayer(module, stock)
            return run(*args, **kwargs)
        finally:
            _this_thread.is_in_a_model = False

    return call


@atexit.register
def _report() -> None:
    for tally in _tallies:
        causes = "".join([f"\n- {line}" for line in tally.causes])
        print(f"dgl_hip_ops: {tally.name} replayed {tally.replays} of {tally.calls} calls{causes}", file=sys.stderr)
    if not _tallies and multiprocessing.parent_process() is None:
        print("dgl_hip_ops: nothing was captured, since no module was called with a graph", file=sys.stderr)
