"""The recordings of one path through a model's code: for one Python state, and sizes that meet its conditions."""

import dataclasses
from collections.abc import Callable, Sequence

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.causes import cause
from dgl_hip_ops.replay.layout import BatchFit, Sample
from dgl_hip_ops.replay.padding import Findings, UnfitError
from dgl_hip_ops.replay.passes import Call
from dgl_hip_ops.replay.recording import Recording
from dgl_hip_ops.replay.sizes import compiled
from dgl_hip_ops.replay.state import Reads
from dgl_hip_ops.replay.verify import Rehearsal

MAX_PENDING = 4  # recordings, for forward passes that await their backward passes together
_FREE_RECOMPUTED, _REPLAYS_A_RECOMPUTED = 24, 16  # to compute a gradient again takes as long as many plain steps
_MAX_SPARE_ROWS = 1 << 20  # a batch that would be mostly padding runs plainly, if that is more than this


def _checked_layout(rehearsal: Rehearsal, samples: Sequence[Sample], misfits: int) -> BatchFit:
    """A layout in which the rehearsal passes. It tries twice, since a constant may equal a capacity by chance."""
    avoided, layouts, causes = set(rehearsal.findings.widths), [], list(rehearsal.causes)
    for _ in range(4):
        layouts.append(BatchFit(samples, rehearsal.batch, avoided, misfits))
        avoided |= layouts[-1].padded.keys()
    try:
        rehearsal.check(*layouts[:2])
        return layouts[0]
    except CannotReplayError as error:
        if isinstance(error, UnfitError) or not layouts[0].padded:
            raise
    rehearsal.causes = causes
    rehearsal.check(*layouts[2:])
    return layouts[2]


class Variant:
    """The recordings of one path. Making it rehearses the model, and raises every cause that forbids a replay."""

    def __init__(
        self,
        call: Call,
        batch: Batch,
        reads: Reads,
        samples: Sequence[Sample],
        misfits: int,
        seeded: list[bool] | None,
        causes: Sequence[CannotReplayError],
    ) -> None:
        findings = Findings([sample.sizes for sample in samples])
        rehearsal = Rehearsal(call, batch, reads, findings, seeded, causes)
        self.state, self.layout = rehearsal.state, _checked_layout(rehearsal, samples, misfits)
        self._recipe = call, self.state, findings, rehearsal.signature, self.layout
        del rehearsal
        findings.is_verified = True
        findings.constants.clear()  # most were for other capacities
        self.recordings = [Recording(*self._recipe, batch)]  # the one that was used last is last
        self.admits = compiled(" and ".join(findings.conditions) or "True")
        # DGL treats an empty relation specially, unseen. So each size is rehearsed when it is first zero.
        self._never_empty = [at for at in self.layout.padded.values() if batch.sizes[at]]
        self._not_if_empty: list[int] = []
        self._served = 0

    def recording_for(self, batch: Batch, make_room: Callable[[], None]) -> Recording | None:
        """A free recording for a batch that fits. None if the batch is to run plainly."""
        recordings, sizes = self.recordings, batch.sizes
        if recordings[-1].was_differentiated_twice:
            raise cause("is differentiated with create_graph=True", "Take such gradients inside the model", "")
        self._served += 1
        if sum([x.recomputed for x in recordings]) > _FREE_RECOMPUTED + self._served // _REPLAYS_A_RECOMPUTED:
            raise cause("has gradients that keep being computed again", "Give each call one backward pass", "")
        if sum(self.layout.capacities) - (real := sum(sizes)) > max(real, _MAX_SPARE_ROWS):
            return None
        if recordings[0].buffers.would_raise(batch) or (0 in sizes and not self._serves_empty(batch)):
            return None
        if recordings[-1].holder() is not None:
            idle = [at for at, recording in enumerate(recordings) if recording.holder() is None]
            if idle or len(recordings) == MAX_PENDING:  # a step that loses its recording is recomputed
                recordings.append(recordings.pop(idle[0] if idle else 0))
            else:
                make_room()
                recordings.append(Recording(*self._recipe, batch))
        return recordings[-1]

    def _serves_empty(self, batch: Batch) -> bool:
        if empty := [at for at in self._never_empty if not batch.sizes[at]]:
            self._never_empty = [at for at in self._never_empty if batch.sizes[at]]
            call, state, findings, signature, layout = self._recipe
            try:
                again = Rehearsal(
                    call,
                    batch,
                    state.reads,
                    dataclasses.replace(findings, conditions={}, widths=set(), is_verified=False),
                    signature.seeded,
                )
                again.on_padded(layout)
                self._not_if_empty += empty if again.signature != signature else ()
            except CannotReplayError:
                self._not_if_empty += empty
        return all([batch.sizes[at] for at in self._not_if_empty])
