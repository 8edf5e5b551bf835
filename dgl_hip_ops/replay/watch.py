"""Watches a model's Python as it runs: what it can read, and whether it does anything but compute its results."""

import contextlib
import dis
import gc
import random
import re
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.causes import (
    DO_IT_OUTSIDE,
    PASS_A_TENSOR,
    PASS_NOISE,
    caller_of,
    cause,
    is_library,
    is_users,
    place,
)
from dgl_hip_ops.replay.places import VALUES
from dgl_hip_ops.replay.state import Reads, State, own_dict
from dgl_hip_ops.torch_compat import DYNAMO_ENTRY, SUBMODULES, hide_from_dynamo

# C functions whose results follow from their arguments, and whose writes a State shows.
_PURE_MODULES = {"builtins", "math", "cmath", "itertools", "numpy", "torch", "_operator", "_functools", "_collections"}
_PURE_MODULES |= {"_abc", "_bisect", "_heapq", "_sre", "_string", "_struct", "_typing", "_warnings", "_weakref"}
_PURE_TYPES: tuple[type, ...] = (
    *VALUES,
    Tensor,
    np.ndarray,
    np.ufunc,
    tuple,
    list,
    dict,
    set,
    frozenset,
    deque,
    slice,
    type,
    property,
)
_PURE_TYPES += (types.MappingProxyType, types.GeneratorType, re.Pattern, re.Match)
_IMPURE = {"print", "input", "open", "exec", "eval", "breakpoint", "globals", "now", "today", "utcnow", "backward"}
_IMPURE_LIBRARY = ("torch.random", "torch.cuda.random", "torch.serialization", "dgl.random", "dgl.data.", "dgl.distrib")
_WAITS = {"tolist", "cpu", "nonzero", "bincount", "masked_select"}
_COMPUTED_NAMES = {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "__getattribute__"}


def _is_pure(function: Any) -> bool:
    owner = function.__self__
    module = function.__module__ or getattr(owner if isinstance(owner, type) else type(owner), "__module__", "")
    if function.__name__ in _IMPURE or module.startswith("numpy.random"):
        return False
    return is_library(module) or module.partition(".")[0] in _PURE_MODULES or isinstance(owner, _PURE_TYPES)


def _is_set_up(frame: types.FrameType) -> bool:
    """Whether the frame imports a module, compiles a kernel or shows a warning. That runs any code, but only once."""
    module = str(frame.f_globals.get("__name__"))
    if module in ("warnings", "_py_warnings"):
        return frame.f_code.co_name in ("_showwarnmsg", "__init__")
    return module.startswith("dgl_hip_ops.runtime.") or frame.f_code.co_filename == "<frozen importlib._bootstrap>"


class Watch:
    """Collects the `causes` for which a replay would miss something. One that `prevents` raises them as they come."""

    def __init__(self, model: torch.nn.Module, reads: Reads, prevents: bool) -> None:
        self.reads, self._prevents, self._state = reads, prevents, State(model, reads)
        self.causes: list[CannotReplayError] = []
        self.can_be_undone = True  # it has made no call whose effect a State would miss
        self._skipped: types.FrameType | None = None
        self._codes: dict[types.CodeType, None] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Watches this thread. If it `prevents`, it afterwards sets back whatever was changed."""
        outer, state, collects = sys.getprofile(), self._state, gc.isenabled()
        self._outer = outer if callable(outer) else None
        gc.disable()  # the callbacks and finalizers of a collection would pass for the model's code
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(self._outer)
            if collects:
                gc.enable()
            if outer is not self._outer:  # cProfile's, before Python 3.12
                getattr(outer, "enable", bool)()
            self.causes += state.causes
            self.causes += [cause(f"changes {x}", PASS_A_TENSOR, self._line_of(x)) for x in state.changes()]
            self.can_be_undone &= not state.changed_tensors()
            for path, generator, before in state.generators:
                if repr(generator.read()) != repr(before):
                    self.causes.append(cause("draws random numbers on the host", PASS_NOISE, self._line_of(path)))
                    generator.write(before) if self._prevents else None
            if self._prevents:
                state.restore()

    def _note(self, error: CannotReplayError) -> None:
        self.causes.append(error)
        self.can_be_undone = False
        if self._prevents:
            raise error

    @hide_from_dynamo
    def _on_event(self, frame: types.FrameType, event: Any, function: Any) -> None:
        if self._outer is not None:
            self._outer(frame, event, function)
        if self._skipped is not None:
            self._skipped = None if event == "return" and frame is self._skipped else self._skipped
        elif event == "call" and _is_set_up(frame):
            self._skipped = frame
        elif event == "call":
            self._on_call(frame)
        elif event == "c_call" and is_users(frame):
            owner, name = function.__self__, function.__name__
            if isinstance(owner, random.Random):
                self._note(cause("draws random numbers on the host", PASS_NOISE))
            elif not _is_pure(function):
                self._note(cause(f"calls {name}", DO_IT_OUTSIDE))
            elif name in _WAITS and isinstance(owner, Tensor) and not owner.is_cpu:
                self.causes.append(cause("waits for the GPU", DO_IT_OUTSIDE))
        elif event == "return" and frame.f_code in self._codes:
            self._open(frame)

    def _on_call(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if not is_users(frame):
            module = str(frame.f_globals.get("__name__"))
            if module.endswith("grouprevres"):
                self._note(cause("frees memory by hand", DO_IT_OUTSIDE))
            if (module, code.co_name) == DYNAMO_ENTRY:  # watching it would take minutes
                sys.setprofile(self._outer)
                self._note(cause("is being compiled", "Call it once before it is captured"))
            if (module.startswith(_IMPURE_LIBRARY) or code.co_name == "backward") and is_users(caller_of(frame.f_back)):
                self._note(cause(f"calls {code.co_name}", DO_IT_OUTSIDE))
            return
        if code not in self._codes:
            self._codes[code] = None
            self.reads.names.update(code.co_names, [x for x in code.co_consts if type(x) is str and x.isidentifier()])
            self.reads.globals.setdefault(id(frame.f_globals), (frame.f_globals, set()))[1].update(_globals_of(code))
            for entries in map(vars, _imported_by(frame)):
                self.reads.globals.setdefault(id(entries), (entries, set()))[1].update(code.co_names)
            self._state.extend()
            if self._state.causes and self._prevents:
                raise self._state.causes[0]
        self._open(frame)

    def _open(self, frame: types.FrameType) -> None:
        """Watches every attribute of the objects that the frame names, if it computes the names of attributes."""
        if _COMPUTED_NAMES.isdisjoint(names := frame.f_code.co_names):
            return
        found, pending = {}, [*frame.f_locals.values(), *map(frame.f_globals.get, _globals_of(frame.f_code))]
        while pending:
            value = pending.pop()
            is_ours = not isinstance(value, types.ModuleType) or "-packages" not in str(vars(value).get("__file__"))
            if id(value) not in found and id(value) in self._state.seen and is_ours and (entries := own_dict(value)):
                found[id(value)] = value
                pending += [entries.get(name, entries.get(SUBMODULES, {}).get(name)) for name in names]
        if found.keys() - self.reads.opened.keys():
            self.reads.opened |= found
            self._state.extend()

    def _line_of(self, path: str) -> str:
        """The line that sets the last name of the path, or else the first that mentions it."""
        name = re.sub(r"\[.*?\]", "", path).rpartition(".")[2]
        uses = [(code, x) for code in self._codes for x in dis.get_instructions(code) if x.argval == name]
        for code, use in sorted(uses, key=lambda pair: not pair[1].opname.startswith("STORE")):
            lines = [line for start, end, line in code.co_lines() if start <= use.offset < end]
            return place(code.co_filename, lines[0] or code.co_firstlineno)
        return ""


def _imported_by(frame: types.FrameType) -> list[types.ModuleType]:
    """The loaded modules, except libraries, that the frame's import statements may name. No global leads to them."""
    names = [x.argval for x in dis.get_instructions(frame.f_code) if x.opname == "IMPORT_NAME"]
    package = str(frame.f_globals.get("__package__")).split(".")
    names += [".".join([*package[: end + 1], name]).rstrip(".") for name in names for end in range(len(package))]
    return [sys.modules[name] for name in names if sys.modules.get(name) and not is_library(name)]


def _globals_of(code: types.CodeType) -> list[str]:
    return [x.argval for x in dis.get_instructions(code) if x.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
