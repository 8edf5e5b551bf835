"""Decides where fusion is on: by scope, by the environment, and by the size of the graph."""

import contextlib
import enum
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import is_set
from dgl_hip_ops.fusion import log
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.library import is_compiled
from dgl_hip_ops.primitives.common.sparse import EDGE
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import (
    CAN_FUSE,
    backward_pass_id,
    constant_to_dynamo,
    is_forward_mode_enabled,
    is_in_forward_mode,
    is_transformed,
    may_break_the_graph,
    saved_tensor_hooks,
    skip_frames,
)

Result = TypeVar("Result")


class Mode(enum.Enum):
    OFF = enum.auto()
    DEFAULT = enum.auto()  # nothing is deferred until one of the next two starts
    ONE_CALL = enum.auto()  # in the message function of an update_all: see `message_function`
    LAYER = enum.auto()  # in one of DGL's layers, which change nothing in place
    EVERYWHERE = enum.auto()


class Region(NamedTuple):
    """Where autograd is. A checkpoint, a custom function and a backward pass each start a new region."""

    saved_tensor_hooks: Any
    is_in_custom_function: bool
    backward_pass: int


def region() -> Region:
    """The region of autograd that this thread is in."""
    if (trusted := this_thread.trusted) is not None:
        return trusted
    # A custom function's forward turns forward-mode derivatives off, as nothing else but inference mode does.
    is_in_function = not is_forward_mode_enabled() and not torch.is_inference_mode_enabled()
    return Region(saved_tensor_hooks(True), is_in_function, backward_pass_id())


class Extent(NamedTuple):
    """What decides whether a relation is fused, for one that has not been made yet."""

    sizes: tuple[int, int, int]  # by target
    device: torch.device

    @property
    def num_edges(self) -> int:
        return self.sizes[EDGE]


class _ThisThread(threading.local):
    trusted: Region | None = None  # see `trusting`
    watch: Any = None  # the profile function that `message_function` has set, and the one before it
    overdrawn: object = None  # the scope in which an expression has outgrown its budget since the last reduction
    computing: object = None  # the scope in which a value was last computed

    def __init__(self) -> None:
        self.known: dict[object, Any] = {}  # what stays true until the trusted code ends
        self.scopes: list[tuple[Mode, Region]] = []
        self.made: list[weakref.ref[Tensor]] = []  # the tensors that were deferred in ONE_CALL or LAYER


this_thread = _ThisThread()


# Read once, since each operator asks, and a lookup in os.environ takes a twentieth of its time.
_FUSES_EVERYWHERE = is_set("DGL_HIP_OPS_FUSE")


def mode() -> Mode:
    """This thread's mode. A scope ends at a checkpoint, whose second run is outside it and must match the first."""
    if is_dynamo_compiling() or (
        this_thread.trusted is None and (not CAN_FUSE or is_compiled() or is_transformed() or is_in_forward_mode())
    ):
        return Mode.OFF
    scopes = this_thread.scopes
    if scopes and scopes[-1][1] == region():
        return scopes[-1][0]
    if is_set("DGL_HIP_OPS_NO_FUSE"):
        return Mode.OFF
    return Mode.EVERYWHERE if _FUSES_EVERYWHERE else Mode.DEFAULT


def innermost() -> object:
    """What stands for this thread's current scope, or None outside all."""
    return this_thread.scopes[-1] if this_thread.scopes else None


def is_default() -> bool:
    """Whether nothing has asked for fusion. A lone operator learns that faster here than from its mode."""
    return is_dynamo_compiling() or not (this_thread.scopes or _FUSES_EVERYWHERE)


def _is_large(relation: Adjacency | Extent) -> bool:
    """Whether the edges repay the time that fusing takes, and the copies of node tables are no larger than gathers."""
    num_src, num_dst, nnz = relation.sizes
    return nnz >= tuning_of(relation.device).fuse_from_edges and nnz >= num_src and nnz >= num_dst


def is_worthwhile(relation: Adjacency | Extent) -> bool:
    """Whether fusing pays on this relation: it must be large, and on a device that has kernels."""
    if not _is_large(relation):
        if log.is_on():
            log.debug("nothing is fused on as few as %d edges", relation.num_edges)
        return False
    return runtime.find_driver(relation.device) is not None


def mode_for(relation: Adjacency) -> Mode:
    """The mode for new expressions on these edges."""
    return mode() if not is_compiled() and is_worthwhile(relation) else Mode.OFF


@constant_to_dynamo
def _may_leave_the_graph() -> bool:
    return CAN_FUSE and not is_set("DGL_HIP_OPS_NO_FUSE") and may_break_the_graph()


def is_better_uncompiled(relation: Adjacency) -> bool:
    """Whether torch.compile is tracing a layer that gains more from fusion, and may leave it out of its graph."""
    return is_dynamo_compiling() and _is_large(relation) and _may_leave_the_graph()


class Scope(contextlib.ContextDecorator):
    """A context manager and decorator that sets this thread's mode."""

    def __init__(self, chosen: Mode) -> None:
        self._mode = chosen

    def __enter__(self) -> None:
        if not is_dynamo_compiling():
            this_thread.scopes.append((Mode.OFF if is_set("DGL_HIP_OPS_NO_FUSE") else self._mode, region()))

    def __exit__(self, *_: object) -> None:
        if not is_dynamo_compiling():
            this_thread.scopes.pop()


def unwatched(function: Callable[..., Result], *args: Any) -> Result:
    """Calls a function of ours without the watch on a message function, under which it would take twice as long."""
    if (watch := this_thread.watch) is None or sys.getprofile() is not watch[0]:
        return function(*args)
    sys.setprofile(watch[1])
    try:
        return function(*args)
    finally:
        sys.setprofile(watch[0])


@contextlib.contextmanager
def trusting(is_trusted: bool) -> Iterator[None]:
    """A context for code that is known to change no tensor, and to use each only through torch's functions.

    It starts no checkpoint and no compiler either, so its region is known. Its calls are not watched, and its
    expressions read tensors where they lie. None may outlive the context.
    """
    outer, this_thread.trusted = this_thread.trusted, region() if is_trusted else None
    try:
        yield
    finally:
        this_thread.trusted = outer
        if outer is None:
            this_thread.known.clear()


# torch.compile may trace through these. But when it runs their caller plainly, it must run them plainly too.
for _function in (mode, Scope.__enter__, Scope.__exit__):
    skip_frames(_function)


def fuse(enabled: bool = True) -> Scope:
    """A context manager and decorator in which edge values stay expressions, and are fused into their reductions.

    `fuse(False)` turns all fusion off, in DGL's own layers too. As with torch.autocast, wrap only the forward pass.
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled must be True or False, but is {enabled!r}. As a decorator, write @fuse()")
    return Scope(Mode.EVERYWHERE if enabled else Mode.OFF)
