"""The batches of one way of calling a model, and the recordings that serve them."""

from collections.abc import Callable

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
        self._verified_empty: set[int] = set()  # the positions of the sizes that have been verified at zero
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
            if recording is None or recording.buffers.would_raise(batch) or self._is_mostly_padding(batch, recording):
                return None
            # A model may treat an empty graph specially, and a padded one is never empty.
            if 0 in batch.sizes and not (empty := _empty(batch)) <= self._verified_empty:
                buffers = Buffers(recording.buffers.layout, batch)
                if verify(self.call, batch, buffers, self._seeded) != recording.signature:
                    raise CannotReplayError("it does something else on an empty graph")
                self._verified_empty |= empty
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
        if recordings and recordings[0].buffers.layout.fits(batch):
            if recordings[-1].holder() is None:
                return recordings[-1]
            idle = [at for at, recording in enumerate(recordings) if recording.holder() is None]
            if idle or len(recordings) == MAX_PENDING:  # a batch that loses its recording is recomputed
                recordings.append(recordings.pop(idle[0] if idle else 0))
                return recordings[-1]
            layout, signature = recordings[0].buffers.layout, recordings[0].signature
            make_room()
            buffers = Buffers(layout, batch)
            if recordings and recordings[0].buffers.would_raise(batch):
                return None
            recordings.append(Recording(self.call, buffers, signature))
            return recordings[-1]

        self._samples.append(Sample(batch))
        if len(self._samples) < FIRST_SAMPLES:
            return None
        recordings.clear()
        make_room()
        widths = {size for x in (*batch.tensors, *self.call.state.tensors) for size in x.shape}
        buffers = Buffers(Layout(self._samples, batch, widths), batch)
        recordings.append(Recording(self.call, buffers, verify(self.call, batch, buffers, self._seeded)))
        self._verified_empty = _empty(batch)
        return recordings[-1]

    @staticmethod
    def _is_mostly_padding(batch: Batch, recording: Recording) -> bool:
        real = sum(batch.sizes)
        return sum(recording.buffers.layout.capacities) - real > max(real, _MAX_SPARE_ROWS)


def _empty(batch: Batch) -> set[int]:
    return {position for position, size in enumerate(batch.sizes) if not size}
