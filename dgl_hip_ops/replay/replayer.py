"""Decides for each call of a model whether to replay, to record, to watch it, or just to run it plainly."""

import contextlib
import dataclasses
import inspect
import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from dgl_hip_ops.errors import CannotReplayError, StrictModeError, is_strict
from dgl_hip_ops.fusion.scope import Region, region
from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.replay import passes
from dgl_hip_ops.replay.arguments import Batch, refuse_wrappers, what_differs
from dgl_hip_ops.replay.causes import PASS_A_TENSOR, cause, is_users, raise_all, raised
from dgl_hip_ops.replay.formulas import Questionnaire
from dgl_hip_ops.replay.libraries import Usage, library_of
from dgl_hip_ops.replay.padding import Findings, TooLargeError
from dgl_hip_ops.replay.passes import Call
from dgl_hip_ops.replay.recorder import RECORDERS
from dgl_hip_ops.replay.recording import Recording
from dgl_hip_ops.replay.series import Series, log
from dgl_hip_ops.replay.state import Reads, State
from dgl_hip_ops.replay.steps import replay
from dgl_hip_ops.replay.verify import Rehearsal
from dgl_hip_ops.replay.watch import Watch
from dgl_hip_ops.runtime.streams import is_capturing
from dgl_hip_ops.torch_compat import CAN_CAPTURE, is_in_forward_mode, is_transformed, tree_leaves

MAX_CALLS = 8  # ways of calling one model that are remembered
MAX_RECORDINGS = 8  # that one model keeps
_FREE_RECORDINGS, _REPLAYS_A_RECORDING = 24, 100  # making one takes as long as tens of plain steps
_MAX_WATCHED = 16  # calls since the last replay
_NEARLY = 0.9  # of the size of a batch that was too large, so that the next few are not rehearsed in vain
_REFUSALS_A_REST, _MAX_RESTING = 4, 16
# Under a checkpoint the model runs twice, and both runs must draw the same masks and save the same tensors.
_OUTSIDE_AUTOGRAD = Region(None, False, -1)


@dataclasses.dataclass
class Tally:
    """What has become of a model's calls."""

    name: str
    calls: int = 0
    replays: int = 0
    recorded: int = 0
    causes: list[str] = dataclasses.field(default_factory=list)  # why some calls ran plainly


@dataclasses.dataclass
class _Choice:
    series: Series | None = None
    replayed: tuple[Recording, Batch] | None = None
    is_watched: bool = False


class Replayer:
    """Stands in for a model's `forward`: each call is replayed, recorded, watched or run plainly."""

    def __init__(self, model: torch.nn.Module, forward: Callable[..., Any]) -> None:
        self.model, self._forward, self._usage = model, forward, Usage()
        self.tally = Tally(type(model).__name__)
        self.series: dict[Hashable, Series] = {}  # the one that was used last is last
        self._watched_calls = 0
        self._refusals = self._resting = 0  # calls in a row that were found to be hopeless; calls that go unexamined
        self._has_given_up = self._has_warned = False
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or passes.this_thread.is_inside:
            return self._forward(*args, **kwargs)
        with self._lock:
            self.tally.calls += 1
            self._resting -= 1
            choice, problem = _Choice(), None
            try:
                if not self._has_given_up and self._resting < 0 and _is_ordinary():
                    self._choose((args, kwargs), choice)
            except Exception as error:  # a rehearsal runs the model, which may raise anything
                problem = str(raised(error))
            if choice.replayed:
                self.tally.replays, self._watched_calls = self.tally.replays + 1, 0
                return replay(*choice.replayed)
            # If this raises, the problem was an error of the model's own, and other batches may be fine.
            if choice.series is None or problem or not choice.is_watched:
                result = self._forward(*args, **kwargs)
            else:
                result, problem = self._watch(choice.series, args, kwargs)
            if problem:
                self._step_aside(problem, choice.series)
            return result

    def _watch(self, series: Series, args: Any, kwargs: Any) -> tuple[Any, str | None]:
        """Runs the model plainly, and notes what it reads and does. Returns its result, and any problem."""
        held, graphs = self._usage.held, list(filter(library_of, tree_leaves((args, kwargs))))
        watch = Watch(self.model, Reads([g if id(g) in held else type(g) for g in graphs]), prevents=False)
        with passes.inside(), watch.running():
            result = self._forward(*args, **kwargs)
        try:
            state = State(self.model, watch.reads)
            held.update({key: x for key, x in state.seen.items() if library_of(x)})
            series.note(watch, state)
        except CannotReplayError as error:
            return result, str(error)
        return result, None

    def _step_aside(self, problem: str, series: Series | None) -> None:
        if series is not None:
            series.refuse()
        is_first, self._has_warned, lines = not self._has_warned, True, problem.splitlines()
        if news := [line for line in lines if line not in self.tally.causes]:
            self.tally.causes += news
            log.info("%s steps aside: %s", self.tally.name, " ".join(news))
        code = getattr(inspect.unwrap(type(self.model).forward), "__code__", None)
        subject = self.tally.name + (f" ({code.co_filename}:{code.co_firstlineno})" if code else "")
        causes = "".join([f"\n- {line}" for line in lines])
        if is_strict():
            raise StrictModeError(
                f"DGL_HIP_OPS_STRICT forbids running {subject} plainly. It cannot replay, since{causes}"
            )
        if is_first:
            warnings.warn(
                f"dgl_hip_ops cannot replay {subject}, so it runs plainly:{causes}",
                RuntimeWarning,
                stacklevel=_depth_of_caller(),
            )

    def _choose(self, arguments: object, choice: _Choice) -> None:
        if torch.is_inference_mode_enabled():  # what is made here outlives the mode
            with torch.inference_mode(False), torch.no_grad():
                return self._choose(arguments, choice)
        if not self.series and self._device(arguments) is None:
            return None
        batch = Batch(arguments, self._usage)
        key = (passes.torch_modes(), self.model.training, batch.structure)
        if (series := self.series.pop(key, None)) is None:
            if (device := self._device(arguments)) is None:
                return None
            earlier: list[Any] = list(self.series.items())[1 - MAX_CALLS :]
            series, self.series = Series(device), dict(earlier)
            series.novelty = what_differs(earlier[-1][0][-1], batch.structure) if earlier else None
        choice.series = self.series[key] = series
        if self._is_too_slow(series) or series.has_given_up(batch):
            return self._rest()
        self._refusals = 0
        if is_capturing(series.device):
            return None
        if series.asks.questions and not batch.answer(series.asks):
            return None
        variant, reason = series.serving(batch), None
        if variant is not None and (reason := series.is_outgrown(variant, batch)) is None:
            try:
                recording = variant.recording_for(
                    batch, lambda: self._make_room("several steps await their backward passes")
                )
            except CannotReplayError:
                series.variants.clear()
                raise
            choice.replayed = None if recording is None or series.pace.wants_plain_step() else (recording, batch)
        elif not series.is_hopeless(batch):
            self._prepare(arguments, batch, key, choice, reason)
        return None

    def _rest(self) -> None:
        """Lets more and more calls run plainly unexamined, so that a model which never replays pays for no guards."""
        self._refusals += 1
        if not any([series.variants for series in self.series.values()]):
            self._resting = min(self._refusals // _REFUSALS_A_REST, _MAX_RESTING)

    def _is_too_slow(self, series: Series) -> bool:
        if series.pace.slowdown and series.variants:
            series.variants.clear()
            self._note_quietly(f"its replays took {series.pace.slowdown:.2f} times as long as its plain steps.")
        return bool(series.pace.slowdown)

    def _note_quietly(self, reason: str) -> None:
        """Notes why calls run plainly, where that is the faster way and so calls for no warning."""
        self.tally.causes += [reason] * (reason not in self.tally.causes)
        log.info("%s runs plainly: %s", self.tally.name, reason)

    def _prepare(self, arguments: object, batch: Batch, key: Any, choice: _Choice, reason: str | None) -> None:
        """Takes the next step towards a recording."""
        series = self.series[key]
        if series.watched is not None and series.can_rehearse:
            _check_arguments(self.model, batch, series.device)
            if not series.knows_inputs:
                batch = self._find_inputs(arguments, series)
                del self.series[key]
                key = (*key[:-1], batch.structure)
                self.series[key] = series
                if not batch.answer(series.asks):
                    return
        has_samples = series.knows_inputs and series.sample(batch)
        if not series.is_watched_enough():
            self._watched_calls, choice.is_watched = self._watched_calls + 1, True
            series.reason = series.why_again(batch)
            if self._watched_calls > _MAX_WATCHED:
                self._give_up(cause(f"differs at every call: {series.reason}", PASS_A_TENSOR, ""))
        elif has_samples:
            call, known = self._call(batch, series), len(self._usage.read)
            try:
                recording = series.record(call, batch, lambda: self._make_room(reason or series.reason))
            except TooLargeError as error:
                series.plain_from = batch.volume * _NEARLY
                self._note_quietly(str(error))
            except CannotReplayError:
                if len(self._usage.read) != known:
                    self.series = {}  # it has read a new feature, so batches now have another structure
                elif restarted := series.restarted(call.questions):
                    self.series[key] = restarted
                else:
                    raise
            else:
                choice.replayed = None if recording is None else (recording, batch)

    def _call(self, batch: Batch, series: Series) -> Call:
        assert series.watched is not None
        return Call(self.model, self._forward, batch, series.device, series.watched.tensors)

    def _find_inputs(self, arguments: object, series: Series) -> Batch:
        """Rehearses until the model reads no feature that the batch lacks, and notes its questions.

        Its causes come up again later.
        """
        assert series.watched is not None
        known, series.knows_inputs = -1, True
        while known != len(self._usage.read):
            batch, known = Batch(arguments, self._usage), len(self._usage.read)
            call = self._call(batch, series)
            with contextlib.suppress(CannotReplayError):
                Rehearsal(call, batch, series.watched.reads.copy(), Findings([]), None)
        series.asks = Questionnaire([*series.asks.questions, *call.questions])
        return batch

    def _make_room(self, reason: str) -> None:
        """Counts a recording that is about to be made, and frees the oldest. It raises if there have been too many."""
        self.tally.recorded += 1
        log.info("%s is recorded, since %s", self.tally.name, reason)
        if self.tally.recorded > _FREE_RECORDINGS + self.tally.replays // _REPLAYS_A_RECORDING:
            self._give_up(cause(f"has to be recorded again too often: {reason}", PASS_A_TENSOR, ""))
        kept = [(series, variant) for series in self.series.values() for variant in reversed(series.variants)]
        while len(kept) > 1 and sum([len(variant.recordings) for _, variant in kept]) >= MAX_RECORDINGS:
            series, variant = kept.pop(0)
            series.variants.remove(variant)

    def _give_up(self, error: CannotReplayError) -> None:
        self._has_given_up, self.series = True, {}
        raise error

    def _device(self, arguments: object) -> torch.device | None:
        leaves = tree_leaves(arguments)
        tensors = itertools.chain(leaves, self.model.parameters(), self.model.buffers())
        devices = itertools.chain(
            *[library.devices(g) for g in leaves if (library := library_of(g))],
            (x.device for x in tensors if isinstance(x, torch.Tensor)),
        )
        return next((device for device in devices if device.type in RECORDERS), None)


def _depth_of_caller() -> int:
    """The `stacklevel` at which a warning from this function's caller names the user's training loop."""
    frames = traceback.walk_stack(sys._getframe(1))
    return 1 + next((depth for depth, (frame, _) in enumerate(frames) if is_users(frame)), 0)


def _is_ordinary() -> bool:
    """Whether nothing around the call needs to see the model's operations."""
    is_plain = CAN_CAPTURE and not (is_in_forward_mode() or is_transformed())
    return is_plain and region() == _OUTSIDE_AUTOGRAD and not torch.is_anomaly_enabled()


def _check_arguments(model: torch.nn.Module, batch: Batch, device: torch.device) -> None:
    """Raises for a model or a batch that cannot even be rehearsed."""
    RECORDERS[device.type].check()
    refuse_wrappers(batch.tensors)
    # The ranks record at different steps, so a rehearsal must not talk to the others.
    talkers = [x for x in model.modules() if isinstance(x, DistributedDataParallel | torch.nn.SyncBatchNorm)]
    causes = [
        cause(f"has a {type(x).__name__}, which waits for other processes", "Put that around it", "") for x in talkers
    ]
    if {x.device for x in batch.tensors}.union(x.device for x in batch.graphs) - {device}:
        causes.append(cause(f"is given an argument that is not on {device}", "Move it there", ""))
    if any(x.layout is not torch.strided for x in batch.tensors):
        causes.append(cause("is given a sparse tensor", "Pass a graph", ""))
    raise_all(causes)
