"""The batches of one way of calling a model, and the recordings that serve them."""

from collections.abc import Callable
from operator import le

import torch
from torch.nn.parallel import DistributedDataParallel

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.layout import FIRST_SAMPLES, Layout, Sample
from dgl_hip_ops.replay.padded_mode import PaddedMode
from dgl_hip_ops.replay.passes import Call, Pass
from dgl_hip_ops.replay.recording import Recording
from dgl_hip_ops.replay.verify import verify

MAX_PENDING = 4  # recordings, for forward passes that await their backward passes together
_MAX_SPARE_ROWS = 1 << 20  # a batch that would be mostly padding runs plainly, if that is more than this


class Series:
    """Once it has raised, every batch runs plainly."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.recordings: list[Recording] = []  # of one layout; the one that was used last is last
        self._samples: list[Sample] = []  # the first batches, and each later one that did not fit
        self._seeded: list[bool] | None = None
        # A model may treat a short batch specially, and an empty one hides its results. So a batch is verified again:
        self._halves: list[int] = []  # if one of its sizes is at most this, half the least that has been verified
        self._always_empty: set[int] = set()  # or if it is not zero at one of these positions
        self._is_refused = True

    def begin(self, batch: Batch) -> None:
        """Rehearses a forward pass, and raises for what plainly cannot be replayed."""
        call = self.call
        if name := call.state.hooked():
            raise CannotReplayError(f"{name} has hooks, which a replay would not call")
        for name, module in call.state.modules.items():
            # The ranks record at different steps, so a rehearsal must not talk to the others.
            if isinstance(module, DistributedDataParallel | torch.nn.SyncBatchNorm):
                raise CannotReplayError(f"{name} is a {type(module).__name__}, which waits for other processes")
        if {x.device for x in batch.tensors}.union(x.device for x in batch.graphs) - {call.device}:
            raise CannotReplayError(f"an argument is not on {call.device}")
        if any(x.layout is not torch.strided for x in batch.tensors):
            raise CannotReplayError("an argument is a sparse tensor")
        with call.rehearsal():
            Pass(call, call.as_leaves(batch.tensors), batch.graphs, PaddedMode(None, drops_out=False))
        self._samples, self._is_refused = [Sample(batch)], False

    def recording_for(self, batch: Batch, make_room: Callable[[], None]) -> Recording | None:
        """One that the batch fits, made if need be; or None if this batch is to run plainly."""
        if self._is_refused:
            return None
        try:
            recording = self._find(batch, make_room)
            if recording is None or _is_mostly_padding(batch, recording) or recording.buffers.would_raise(batch):
                return None
            if any(map(le, batch.sizes, self._halves)) or any([batch.sizes[at] for at in self._always_empty]):
                self._verify_again(batch, recording)
        except Exception:
            self._is_refused, self.recordings = True, []
            raise
        return recording

    def _find(self, batch: Batch, make_room: Callable[[], None]) -> Recording | None:
        recordings = self.recordings
        if recordings and recordings[-1].was_differentiated_twice:
            raise CannotReplayError("its gradients are taken with create_graph=True")
        if recordings and recordings[-1].seeded_instead and not self._seeded:
            self._seeded = recordings[-1].seeded_instead
            recordings.clear()
        if not recordings or recordings[0].freed or not recordings[0].buffers.layout.fits(batch):
            return self._record_anew(batch, make_room)
        if recordings[-1].holder() is None:
            return recordings[-1]

        idle = [at for at, recording in enumerate(recordings) if recording.holder() is None]
        if idle or len(recordings) == MAX_PENDING:  # a batch that loses its recording is recomputed
            recordings.append(recordings.pop(idle[0] if idle else 0))
        elif (first := recordings[0]).buffers.would_raise(batch):
            return None
        else:
            make_room()
            recordings.append(Recording(self.call, Buffers(first.buffers.layout, batch), first.signature))
        return recordings[-1]

    def _record_anew(self, batch: Batch, make_room: Callable[[], None]) -> Recording | None:
        self._samples.append(Sample(batch))
        if len(self._samples) < FIRST_SAMPLES:
            return None
        self.recordings.clear()
        make_room()
        widths = {size for x in (*batch.tensors, *self.call.state.tensors) for size in x.shape}
        buffers = Buffers(Layout(self._samples, batch, widths), batch)
        self.recordings.append(Recording(self.call, buffers, verify(self.call, batch, buffers, self._seeded)))
        self._halves, self._always_empty = _halves(batch), _empty(batch)
        return self.recordings[-1]

    def _verify_again(self, batch: Batch, recording: Recording) -> None:
        if verify(self.call, batch, Buffers(recording.buffers.layout, batch), self._seeded) != recording.signature:
            raise CannotReplayError("it does something else on a short or empty batch")
        self._halves = list(map(min, self._halves, _halves(batch)))
        self._always_empty &= _empty(batch)


def _is_mostly_padding(batch: Batch, recording: Recording) -> bool:
    real = sum(batch.sizes)
    return sum(recording.buffers.layout.capacities) - real > max(real, _MAX_SPARE_ROWS)


def _halves(batch: Batch) -> list[int]:
    """Below every size where there are no rows to halve. A tensor without dimensions has the size -1."""
    return [size // 2 if size > 0 else -2 for size in batch.sizes]


def _empty(batch: Batch) -> set[int]:
    return {position for position, size in enumerate(batch.sizes) if not size}
