"""Decides for each call of a model whether to replay, to record, or to run it plainly."""

import inspect
import threading
import traceback
import warnings
from collections.abc import Hashable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from dgl_hip_ops.errors import CannotReplayError, StrictModeError, is_strict
from dgl_hip_ops.operators.common.library import is_traced
from dgl_hip_ops.replay import passes
from dgl_hip_ops.replay.arguments import Batch, GraphLibrary
from dgl_hip_ops.replay.model_state import ModelState
from dgl_hip_ops.replay.padded_mode import model_line
from dgl_hip_ops.replay.passes import Call
from dgl_hip_ops.replay.recorder import RECORDERS
from dgl_hip_ops.replay.recording import Recording
from dgl_hip_ops.replay.series import Series
from dgl_hip_ops.runtime.streams import is_capturing

MAX_CALLS = 8  # ways of calling one model that are remembered
MAX_RECORDINGS = 8  # that one model keeps
_FREE_RECORDINGS, _REPLAYS_A_RECORDING = 24, 100  # making one takes as long as tens of plain steps
_MAX_NOVELTIES = 16  # new ways of calling the model since the last replay


class Replayer:
    """Stands in for a model's `forward`."""

    def __init__(self, model: torch.nn.Module, library: GraphLibrary) -> None:
        self.model, self._library = model, library
        self.replays = self.recorded = 0
        self.series: dict[Hashable, Series] = {}  # the one that was used last is last
        self._state: ModelState | None = None
        self._key: Hashable = None
        self._device: torch.device | None = None
        self._novelties = 0
        self._has_run = self._has_warned = self._has_given_up = False
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or self._has_given_up or _is_transformed():
            return self.model.forward(*args, **kwargs)
        with self._lock:
            try:
                found, problem = self._choose((args, kwargs)), None
            except Exception as error:  # a rehearsal runs the model, which may raise anything
                found, problem = None, _describe(error)
            if found:
                self.replays, self._novelties = self.replays + 1, 0
                return found[0].run(found[1])
            try:
                result = self.model.forward(*args, **kwargs)
            except Exception:
                if problem and self.series:  # it was an error of the model's own, and other batches may be fine
                    self.series.popitem()
                raise
            self._has_run = True
            if problem:
                self._step_aside(problem)
            return result

    def _step_aside(self, problem: str) -> None:
        message = f"dgl_hip_ops cannot replay {type(self.model).__name__}, since {problem}"
        if "`)" not in problem and (code := getattr(inspect.unwrap(self.model.forward), "__code__", None)):
            message += f" (see {code.co_filename}:{code.co_firstlineno})"
        if is_strict():
            raise StrictModeError(f"{message}, and DGL_HIP_OPS_STRICT forbids running it plainly")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{message}. It runs plainly.", RuntimeWarning, stacklevel=5)

    def _choose(self, arguments: object) -> tuple[Recording, Batch] | None:
        """None if this call is to run plainly, as the first few of a series do."""
        if not self._has_run or passes.active:  # the first call may still be setting the model up
            return None
        if torch.is_inference_mode_enabled():  # what is made here outlives the mode
            with torch.inference_mode(False), torch.no_grad():
                return self._choose(arguments)
        if self._state is None or not self._state.is_current():
            self._state = state = ModelState(self.model)
            # An equal key that is in use is taken instead, since comparing it with itself is quick.
            self._key = next(
                (x.call.state.key for x in self.series.values() if x.call.state.key == state.key), state.key
            )
            self._device = next((x.device for x in state.tensors if x.device.type in RECORDERS), None)
        device = self._device or _device_of(arguments, self._library)
        if device is None or is_capturing(device):
            return None
        batch = Batch(arguments, self._library)
        key = (self._key, passes.torch_modes(), batch.structure)
        if (series := self.series.pop(key, None)) is None:
            self._start_series(self._state, device, arguments)
            return None
        self.series[key] = series
        recording = series.recording_for(batch, self._make_room)
        return None if recording is None else (recording, batch)

    def _start_series(self, state: ModelState, device: torch.device, arguments: object) -> None:
        """Rehearses until it knows which features the model reads, since they are part of a batch's structure."""
        self._novelties += 1
        if self._novelties > _MAX_NOVELTIES:
            self._give_up("its attributes, or the numbers and shapes among its arguments, differ at every call")
        while True:
            batch, known = Batch(arguments, self._library), len(self._library.read)
            series = Series(Call(self.model, state, batch, device))
            try:
                series.begin(batch)
                return
            except Exception:
                if len(self._library.read) == known:
                    raise
            finally:
                if len(self._library.read) == known:
                    self.series[self._key, passes.torch_modes(), batch.structure] = series
                    self.series = dict(list(self.series.items())[-MAX_CALLS:])

    def _make_room(self) -> None:
        """Is called before each recording."""
        self.recorded += 1
        if self.recorded > _FREE_RECORDINGS + self.replays // _REPLAYS_A_RECORDING:
            self._give_up("it has to be recorded again too often")
        for series in self.series.values():
            if sum(len(x.recordings) for x in self.series.values()) >= MAX_RECORDINGS:
                series.recordings.clear()

    def _give_up(self, reason: str) -> None:
        self._has_given_up, self._state, self._key, self.series = True, None, None, {}
        raise CannotReplayError(reason)


def _is_transformed() -> bool:
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _device_of(arguments: object, library: GraphLibrary) -> torch.device | None:
    leaves: list[Any] = [x for x in tree_leaves(arguments) if isinstance(x, (torch.Tensor, library.graph_class))]
    return next((x.device for x in leaves if x.device.type in RECORDERS), None)


def _describe(error: Exception) -> str:
    if isinstance(error, CannotReplayError):
        return str(error)
    summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return f"recording it raised {summary}{model_line(traceback.extract_tb(error.__traceback__))}"
