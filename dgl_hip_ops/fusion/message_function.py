"""Calls a user's message function on deferred tensors, so that the program cannot tell them from real ones.

torch's functions ask a deferred tensor for its data. Other code does not: an extension, a custom autograd function,
torch.func, torch.compile, or the setter of a tensor's `data`. So the function's calls are watched, and before such code
starts, every deferred tensor becomes real. So does each that outlives the function.
"""

import dis
import functools
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from torch.autograd.function import FunctionMeta

from dgl_hip_ops.fusion import checkpoints, scope
from dgl_hip_ops.fusion.deferred import leaving_only_real, open_value, turn_real
from dgl_hip_ops.fusion.value import Value
from dgl_hip_ops.torch_compat import CALLS_WITHOUT_ASKING, DYNAMO, FUNCTION_MODULES, hide_from_dynamo, is_below_autograd

Result = TypeVar("Result")

_REFUSALS = re.compile("access data pointer|was fused into another result")
_OURS = ("dgl_hip_ops.fusion.", "dgl_hip_ops.primitives.", "dgl_hip_ops.runtime.")
_LIBRARIES = {"torch", "dgl", "dgl_hip_ops", *sys.stdlib_module_names}
# The modules whose C functions go through __torch_function__, or never read a tensor. A method's module is None.
_ASKS = {None, *_LIBRARIES, *FUNCTION_MODULES}


@functools.lru_cache(maxsize=1024)
def _sets_data(code: CodeType) -> bool:
    """Whether the code has `tensor.data = value`, which takes the value's memory without asking the subclass."""
    return any([(step.opname, step.argval) == ("STORE_ATTR", "data") for step in dis.get_instructions(code)])


def _watch(outer: Callable[..., object] | None) -> Callable[[FrameType, str, Any], None]:
    """A profile function that ends the deferring at the first call of code that would bypass __torch_function__."""
    scopes, depth = scope.this_thread.scopes, len(scope.this_thread.scopes) - 1

    @hide_from_dynamo
    def watch(frame: FrameType, event: str, function: Any) -> None:
        if outer is not None:
            outer(frame, event, function)
        if event == "call":
            cause = frame.f_globals.get("__name__", "")
            is_users = _package(frame) not in _LIBRARIES
            if not (_sets_data(frame.f_code) if is_users else cause.startswith(CALLS_WITHOUT_ASKING)):
                return
        elif event != "c_call":
            return
        elif isinstance(function.__self__, FunctionMeta):  # in later torches, a custom function's `apply` is in C
            cause = function.__self__.__name__
        elif (cause := function.__module__) in _ASKS or _package(frame) in _LIBRARIES:
            return
        if _is_in_an_operator(frame):
            return
        sys.setprofile(outer)
        turn_real(0, cause)
        scopes[depth] = scope.Mode.OFF, scopes[depth][1]

    return watch


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "__main__").partition(".")[0]


def _is_in_an_operator(frame: FrameType | None) -> bool:
    """Whether the frame works for an operator, as a compiler does, and not for the message function."""
    if is_below_autograd():
        return True
    while frame is not None and (module := frame.f_globals.get("__name__", "")) != __name__:
        if module.startswith(_OURS):
            return True
        frame = frame.f_back
    return False


def _watched(messages: Callable[[], Result]) -> Result | Value:
    """Calls the function with deferring on and its calls watched, except under a C profiler: none can be put back."""
    outer, this_thread, outer_watch = sys.getprofile(), scope.this_thread, scope.this_thread.watch
    with scope.Scope(scope.Mode.ONE_CALL):
        if may_watch := not this_thread.trusted and (outer is None or callable(outer)):
            this_thread.watch = _watch(outer), outer
            sys.setprofile(this_thread.watch[0])
        try:
            result = messages()
        finally:
            if may_watch:
                sys.setprofile(outer)
                this_thread.watch = outer_watch
        return open_value(result) or result


def call_deferring(messages: Callable[[], Result]) -> Result | Value:
    """Calls a message function with deferring on. A lone edge value comes back as its expression, and the rest real.

    If code that no watch saw refuses a deferred tensor, it calls the function again, on real ones.
    """
    try:
        if scope.mode() in (scope.Mode.OFF, scope.Mode.LAYER):
            return messages()
        if scope.this_thread.trusted or not checkpoints.forbid_users_code():
            return leaving_only_real(lambda: _watched(messages), "outliving the message function")
    except RuntimeError as error:
        if not (type(error).__module__.startswith(DYNAMO) or _REFUSALS.search(str(error))):
            raise
    with scope.Scope(scope.Mode.OFF):
        return messages()
