"""Keeps a backward pass through our operators on the thread that asks for it.

autograd hands each backward pass to a thread of the GPU's own, and sleeps meanwhile. On a small graph the two
wake-ups, and the cold caches after each, can cost as much as the pass.
"""

import threading
import weakref
from typing import Any

import torch

from dgl_hip_ops.errors import is_set
from dgl_hip_ops.torch_compat import run_engine


class _Hold:
    """A token that keeps backward passes on this thread for as long as it lives."""


class _ThisThread(threading.local):
    hold: "weakref.ref[_Hold]" = weakref.ref(_Hold())  # dead from the start


_this_thread = _ThisThread()
_asked_for: dict[int, Any] = {}  # the inputs that each running pass was given


def stay_on_this_thread() -> object:
    """A token for an autograd node to keep. While any node does, `run_backward` does not leave this thread."""
    if (hold := _this_thread.hold()) is None:
        hold = _Hold()
        _this_thread.hold = weakref.ref(hold)
    return hold


def stay_while_kept(result: object) -> None:
    """Has the autograd node of a GPU tensor that torch itself computed keep such a token."""
    if isinstance(result, torch.Tensor) and not result.is_cpu and (node := result.grad_fn) is not None:
        node.metadata[__name__] = stay_on_this_thread()  # type: ignore[index]


def is_asked_for(tensor: torch.Tensor) -> bool:
    """Whether a backward pass that is running was asked for the gradient of this very tensor."""
    edge = tensor.grad_fn, tensor.output_nr
    asked = [x for inputs in list(_asked_for.values()) for x in inputs]
    return any([x is tensor if isinstance(x, torch.Tensor) else x[:2] == edge for x in asked])


def run_backward(*args: Any, **options: Any) -> Any:
    """Runs a backward pass through our operators on the calling thread.

    torch hands it to another, which on a small graph can cost as much as the pass.
    """
    _asked_for[id(args)] = args[4] if len(args) > 4 else options.get("inputs", ())
    try:
        if _this_thread.hold() is None or is_set("DGL_HIP_OPS_AUTOGRAD_THREADS"):
            return run_engine(*args, **options)
        with torch.autograd.set_multithreading_enabled(False):
            return run_engine(*args, **options)
    finally:
        del _asked_for[id(args)]
