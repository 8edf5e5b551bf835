"""Keeps a replayed backward pass on the caller's thread.

autograd hands each backward pass to a thread of the GPU's own, and sleeps meanwhile. A replay is one launch, so the
two wake-ups cost more than it does.
"""

import threading
import weakref

import torch


class _Hold:
    def __init__(self) -> None:
        self._thread = threading.get_ident()
        torch._C._set_multithreading_enabled(False)

    def __del__(self) -> None:
        if threading.get_ident() == self._thread:  # the setting is each thread's own
            torch._C._set_multithreading_enabled(True)


class _ThisThread(threading.local):
    hold: "weakref.ref[_Hold] | None" = None


_this_thread = _ThisThread()


def stay_on_this_thread() -> object:
    """As `torch.autograd.set_multithreading_enabled(False)`, for as long as any result of this function is kept."""
    hold = _this_thread.hold and _this_thread.hold()
    if hold is None and torch._C._is_multithreading_enabled():
        hold = _Hold()
        _this_thread.hold = weakref.ref(hold)
    return hold
