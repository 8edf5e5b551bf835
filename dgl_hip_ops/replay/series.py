"""The calls of a model that have one signature: torch's modes, and the form of the arguments."""

import logging
import math
from collections.abc import Callable, Iterable

import torch

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.causes import raise_all
from dgl_hip_ops.replay.formulas import Formula, Questionnaire
from dgl_hip_ops.replay.layout import FIRST_SAMPLES, Sample
from dgl_hip_ops.replay.pace import Pace
from dgl_hip_ops.replay.padding import UnfitError
from dgl_hip_ops.replay.passes import Call
from dgl_hip_ops.replay.recording import Recording
from dgl_hip_ops.replay.sizes import compiled
from dgl_hip_ops.replay.state import Reads, State
from dgl_hip_ops.replay.variant import Variant
from dgl_hip_ops.replay.watch import Watch

log = logging.getLogger("dgl_hip_ops.capture")

_OTHER_LOSSES = 4  # steps in a row that show that the loss has changed again
_MAX_RESTARTS = 3  # for new questions


class Series:
    """The variants for one call signature. A call that none serves is watched as it runs, and the next is recorded."""

    def __init__(self, device: torch.device, questions: Iterable[Formula] = (), restarts: int = 0) -> None:
        self.device, self.pace = device, Pace(device)
        self.asks, self._restarts = Questionnaire(questions), restarts
        self.reason = ""  # why a call was last watched
        self.novelty: str | None = None  # the argument in which its first call differed from the call before
        self.variants: list[Variant] = []  # the one that was used last is first
        self.knows_inputs = False  # whether the features that the model reads, and its questions, have been found
        self.plain_from = math.inf  # the volume from which batches are faster without a replay
        self.is_closed = False  # no more variants are tried
        self.watched: State | None = None  # the model's state as a watched call left it
        self.causes: list[CannotReplayError] = []  # against a replay, as that call found them
        self.can_rehearse = True
        self._strikes = self._misfits = 0
        self._samples: list[Sample] = []  # the first batches, and each later one that was recorded
        self._seeded: list[bool] | None = None
        self._refused: list[State] = []
        self._needed: list[str] = []  # conditions, without which a recording has failed
        self._were_constant = ""  # a condition that all recorded batches met, and the one that has just failed does not

    def note(self, watch: Watch, state: State) -> None:
        """Stores what a watched call found. One call that changes something is forgiven, as a first call often does."""
        self.watched, self.causes, self.can_rehearse = state, watch.causes, watch.can_be_undone
        self._strikes = self._strikes + 1 if watch.causes else 0
        if self._strikes > 1 and not self.can_rehearse:
            raise_all(self.causes)

    def refuse(self) -> None:
        """Stops trying to record, until the model's state changes. Other variants go on serving.

        If a recording served until a constant size changed, as in an epoch's last batch, it refuses only that.
        """
        if self._were_constant:
            self._needed.append(self._were_constant)
            self._were_constant = ""
            return
        self.is_closed = self.watched is None or bool(self.causes)
        self._refused += [self.watched] if self.watched is not None and not self.is_closed else []
        self.watched = None

    def restarted(self, questions: Iterable[Formula]) -> "Series | None":
        """A new series that asks those questions too, since batches then have other sizes. None if it is no use."""
        series = Series(self.device, [*self.asks.questions, *questions], self._restarts + 1)
        return series if series.asks.questions != self.asks.questions and self._restarts < _MAX_RESTARTS else None

    def serving(self, batch: Batch) -> Variant | None:
        """The variant for the model's state and the batch's sizes."""
        for variant in self.variants:
            if variant.admits(batch.sizes) and variant.state.holds():
                if variant is not self.variants[0]:
                    self.variants.sort(key=lambda other: other is not variant)
                return variant
        return None

    def has_given_up(self, batch: Batch) -> bool:
        """Whether this call runs plainly, as far as that shows before the batch has answered any question."""
        if batch.volume >= self.plain_from:
            return True
        return not self.variants and (self.is_closed or any([state.holds() for state in self._refused]))

    def is_hopeless(self, batch: Batch) -> bool:
        """Whether recording this batch would fail as an earlier one did."""
        meets_needs = all([compiled(condition)(batch.sizes) for condition in self._needed])
        return self.is_closed or not meets_needs or any([state.holds() for state in self._refused])

    def is_watched_enough(self) -> bool:
        """Whether the last watched call still tells what this one would do."""
        return self.watched is not None and (self._strikes > 1 if self.causes else self.watched.holds())

    def why_again(self, batch: Batch) -> str:
        """Says why no variant serves this call."""
        state = self.variants[0].state if self.variants else self.watched
        if state is None:
            return f"{self.novelty} has changed" if self.novelty else "this is a new way of calling it"
        return (
            f"{changes[0]} has changed"
            if (changes := state.changes())
            else f"the sizes {batch.sizes} take another path"
        )

    def is_outgrown(self, variant: Variant, batch: Batch) -> str | None:
        """Drops the variant and returns the reason, if it has to be recorded again. Otherwise None."""
        if not variant.layout.fits(batch):
            self._misfits, reason = self._misfits + 1, "a batch did not fit"
        elif len(others := variant.recordings[-1].seeded_instead) >= (_OTHER_LOSSES if self._seeded else 1):
            self._seeded, reason = others[-1], "the loss uses other results"
        else:
            return None
        self.variants.remove(variant)
        self.watched, self.causes = variant.state, []
        variant.recordings.clear()
        return reason

    def sample(self, batch: Batch) -> bool:
        """Notes the batch's sizes. Returns whether enough batches have been seen."""
        if len(self._samples) < FIRST_SAMPLES - 1:
            self._samples.append(Sample(batch))
            return False
        return True

    def record(self, call: Call, batch: Batch, make_room: Callable[[], None]) -> Recording | None:
        """Makes a variant, and returns its recording. None if the batch is an exception, such as one of one row."""
        assert self.watched is not None
        reads: Reads = self.watched.reads.copy()
        samples = [*self._samples, Sample(batch)]
        make_room()
        try:
            variant = Variant(call, batch, reads, samples, self._misfits, self._seeded, self.causes)
        except UnfitError as error:
            if not error.condition or not any([compiled(error.condition)(sample.sizes) for sample in samples]):
                raise
            log.info("%s runs plainly where %s", type(call.model).__name__, error)
            self._needed.append(error.condition)
            return None
        except CannotReplayError:
            histories = enumerate(zip(*[sample.sizes for sample in samples], strict=True)) if self._misfits else ()
            changed = [f"s[{at}] == {old[0]}" for at, (*old, new) in histories if set(old) == {old[0]} != {new}]
            self._were_constant = " and ".join(changed)
            raise
        self._samples, self.watched = samples, None
        self.variants.insert(0, variant)
        return variant.recording_for(batch, make_room)
