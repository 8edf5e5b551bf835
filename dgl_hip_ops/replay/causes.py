"""Tells a user's code from the libraries', and names the line at which a model cannot be replayed."""

import contextlib
import functools
import linecache
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.torch_compat import CALL_WRAPPERS

# Packages and modules whose behaviour is known: they read no state but that of the objects that they are given.
LIBRARIES = {"torch", "dgl", "dgl_hip_ops", "cupy", "re"}
_TOOLS = ("numpy", "scipy", "sympy", "opt_einsum", "typing_extensions")  # which torch calls too
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")

# Remedies that several causes share.
DO_IT_OUTSIDE = "Do that outside the call, or capture the modules that do not"
PASS_NOISE = "Draw it before the call, and pass it as a tensor"
PASS_A_TENSOR = "Keep it in a tensor on the GPU, and change that in place"


class _ThisThread(threading.local):
    made: list[CannotReplayError] | None = None


_this_thread = _ThisThread()


def is_library(module: object) -> bool:
    """Whether the module of that name belongs to one of the LIBRARIES."""
    return type(module) is str and (module.partition(".")[0] in LIBRARIES or module in LIBRARIES)


@functools.cache
def _author(module: str, file: str) -> str:
    if is_library(module) or file.startswith("<dgl_hip_ops"):
        return "library"
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    return "caller" if is_standard or module.startswith("namedtuple_") or module.partition(".")[0] in _TOOLS else "user"


def is_users(frame: FrameType | None) -> bool:
    """Whether the frame runs a user's code, or that of Python or NumPy on its behalf."""
    while frame is not None:
        if (author := _author(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)) != "caller":
            return author == "user"
        frame = frame.f_back
    return False


def caller_of(frame: FrameType | None) -> FrameType | None:
    """The first frame from that one outwards that is not one of torch's wrappers."""
    while frame is not None and frame.f_globals.get("__name__") in CALL_WRAPPERS:
        frame = frame.f_back
    return frame


def place(file: str, line: int) -> str:
    """Words that name a line, to follow a cause."""
    return f" at {file}:{line} (`{linecache.getline(file, line).strip()}`)"


def model_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """Names the innermost line of a user or of one of DGL's layers, among those frames or else on the stack."""
    for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module == f"{__package__}.replayer":  # beyond it is the training loop
            break
        if _author(module, file) == "user" or (module.startswith("dgl.nn.") and not file.startswith("<")):
            return place(file, line)
    return ""


def cause(what: str, remedy: str, where: str | None = None, kind: type = CannotReplayError) -> Any:
    """The error for a model that does `what`, by default at its current line."""
    error = kind(f"it {what}{model_line() if where is None else where}. {remedy}.")
    if _this_thread.made is not None:
        _this_thread.made.append(error)
    return error


@contextlib.contextmanager
def noting_caught(causes: list[CannotReplayError]) -> Iterator[None]:
    """Adds the causes that are raised and caught within the block. A model's `except` would take another path."""
    outer, made = _this_thread.made, list[CannotReplayError]()
    _this_thread.made = made
    try:
        yield
    finally:
        _this_thread.made = outer
    causes += [CannotReplayError(str(error)) for error in made if error.__traceback__]


def raised(error: Exception) -> CannotReplayError:
    """The cause for any exception of a rehearsal."""
    if isinstance(error, CannotReplayError) and str(error).endswith("."):
        return error
    summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    where = model_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    if isinstance(error, CannotReplayError):  # from below, where neither lines nor remedies are known
        return CannotReplayError(f"{error}{where}. {DO_IT_OUTSIDE}." if where else f"{error}.")
    return cause(f"raised {summary} while it was recorded", DO_IT_OUTSIDE, where)


def raise_all(causes: Iterable[CannotReplayError]) -> None:
    """Raises one error with a line for each distinct cause, if there are any."""
    if lines := dict.fromkeys(line for error in causes for line in str(error).splitlines()):
        raise CannotReplayError("\n".join(lines))
