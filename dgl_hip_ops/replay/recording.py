"""A model's forward and backward passes as two GPU graphs."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.causes import DO_IT_OUTSIDE, cause, raise_all
from dgl_hip_ops.replay.comparing import Values, difference, values_of
from dgl_hip_ops.replay.footprint import Footprint
from dgl_hip_ops.replay.layout import BatchFit
from dgl_hip_ops.replay.padding import Findings
from dgl_hip_ops.replay.passes import Call, Pass
from dgl_hip_ops.replay.recorder import RECORDERS
from dgl_hip_ops.replay.sizes import compiled
from dgl_hip_ops.replay.state import State
from dgl_hip_ops.replay.verify import Cut, Signature, cut_of
from dgl_hip_ops.runtime.streams import Turns
from dgl_hip_ops.torch_compat import multiply_each


def real_part(x: Tensor, cut: Cut, sizes: list[int]) -> Tensor:
    """A view of the real values of a padded tensor."""
    for dim, length in cut:
        x = x.narrow(dim, 0, compiled(length)(sizes))
    return x


def nobody() -> None:
    """Does nothing and returns None. It stands for the holder of a free recording, and for an empty backward pass."""


class Recording:
    """A model's recorded passes. They serve one batch from its forward pass until its backward pass is issued."""

    def __init__(
        self, call: Call, state: State, findings: Findings, signature: Signature, layout: BatchFit, batch: Batch
    ) -> None:
        """Records the model. Raises unless a replay agrees with an ordinary pass."""
        self.call, self.state, self.findings, self.signature = call, state, findings, signature
        self.buffers = Buffers(layout, batch, call.device)
        self.holder: Callable[[], object] = nobody  # the step whose backward pass is still to come
        self.lock = threading.RLock()
        self.seeded_instead: list[list[bool]] = []  # the outputs that each of the last backward passes started from
        self.recomputed = 0  # gradients that it could not give
        self.was_differentiated_twice = False
        recorder = RECORDERS[call.device.type](call.device)
        noise, expected, written = self._warm_up(batch, recorder)
        with call.rehearsal() as footprint:
            footprint.note([], written)
            gradients = self._record(batch, recorder)
        with call.rehearsal() as footprint:
            footprint.note([], written)
            self._forward()
            self._seed(noise, layout.capacities)
            self._backward()
            found = Values([real_part(*x, batch.sizes) for x in self._outputs], written, gradients)
            if name := difference(call, found, expected):
                raise cause(f"has other {name} in a replay than in the pass that was recorded", DO_IT_OUTSIDE, "")
        self._turns = Turns(call.device)

    def _warm_up(self, batch: Batch, recorder: Any) -> tuple[list[Tensor | None], Values, list[Tensor]]:
        """Runs ordinary passes: one for all that happens only once, and one that must not wait.

        Returns the second's seeds, its values, and the model's tensors that it wrote.
        """
        call, seeded, before = self.call, self.signature.seeded, self.call.generator.get_state()
        with call.rehearsal() as footprint:
            first = Pass(call, batch, self.buffers, self.findings, footprint, drops_out=True)
            outputs = first.forward()
            self.is_random = not torch.equal(before, call.generator.get_state())
            noise = [torch.randn_like(x) if flag else None for x, flag in zip(outputs, seeded, strict=True)]
            first.gradients(noise)
        raise_all(first.causes)
        self.buffers.note_checks()
        self._cuts = [cut_of(first.padding, x) for x in outputs]
        self._seeds = [None if x is None else torch.empty_like(x) for x in noise]
        del first, outputs
        with call.rehearsal() as footprint:
            self._seed(noise, self.buffers.layout.capacities)
            with recorder.warming_up() as waits:
                second = Pass(call, batch, self.buffers, self.findings, footprint, drops_out=True)
                outputs, gradients = second.forward(), second.gradients(self._seeds)
            raise_all([cause("waits for the GPU", DO_IT_OUTSIDE, line) for line in waits])
            outputs = [real_part(x, cut, batch.sizes) for x, cut in zip(outputs, self._cuts, strict=True)]
            gradients = [x if x is None else real_part(x, cut_of(second.padding, x), batch.sizes) for x in gradients]
            return noise, values_of(outputs, gradients, footprint), footprint.written_on_device()

    def _record(self, batch: Batch, recorder: Any) -> list[Tensor | None]:
        """Records both passes. Returns the buffers of the inputs' gradients."""
        call, signature = self.call, self.signature
        with call.rehearsal(can_undo=False) as footprint:
            last = Pass(call, batch, self.buffers, self.findings, footprint, drops_out=True)
            self._forward, outputs = recorder.record(last.forward)
            read_forward, footprint.read = footprint.read, {}

            def backward() -> list[Tensor | None]:
                return [x if x is None else x.contiguous() for x in last.gradients(self._seeds)]

            self._backward: Callable[[], None]
            self._backward, gradients = recorder.record(backward) if any(signature.seeded) else (nobody, backward())
        self._outputs = [(x.detach(), cut) for x, cut in zip(outputs, self._cuts, strict=True)]
        self._has_gradient = [gradients[at] is not None for at in signature.reached]
        self._gradients = [x for at in signature.reached if (x := gradients[at]) is not None]
        self._gradient_cuts = [(at, cut) for at, x in enumerate(self._gradients) if (cut := cut_of(last.padding, x))]
        self._note_inputs(footprint, read_forward)
        return gradients

    def _note_inputs(self, footprint: Footprint, read_forward: dict[Any, Tensor]) -> None:
        count, reached = len(self.buffers.tensors), self.signature.reached
        self.arguments = [at for at in reached if at < count]
        feeders = self.signature.feeders  # an output has fewer than any that it feeds
        self.fed = sorted([at for at, found in enumerate(feeders) if found], key=lambda at: len(feeders[at]))
        self.parameters = [self.call.parameters[at - count] for at in reached if at >= count]
        # A gradient needs these as they were: the recorded pass those that it reads, and any other all of them.
        tensors = [x for x in self.state.tensors if not x.is_inference()]
        self.saved = [x for x in tensors if x.untyped_storage() in footprint.read]
        only_read = read_forward.keys() - footprint.read.keys() - footprint.written.keys()
        self.used = self.saved + [x for x in tensors if x.untyped_storage() in only_read]
        fixed = self.buffers.layout.fixed_tensors.items()
        self.saved_arguments = [at for at, x in fixed if x.untyped_storage() in footprint.read]
        # The model both reads and advances these, so to run a pass again they have to be set back.
        self.advanced = [
            x.data for x in self.state.tensors if x.untyped_storage() in footprint.written.keys() & read_forward.keys()
        ]
        footprint.read |= read_forward
        self._footprint = footprint  # keeps alive all that the graphs point to

    def _seed(self, seeds: Sequence[Tensor | None], sizes: list[int]) -> None:
        for seed, out, cut in zip(seeds, self._seeds, self._cuts, strict=True):
            if seed is not None and out is not None:
                real_part(out, cut, sizes).copy_(seed)

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """Replays the forward pass on a batch that fits, and returns copies of the outputs."""
        self._turns.take()
        self.buffers.fill(batch)
        self._forward()
        return tuple([real_part(x, cut, batch.sizes).clone() for x, cut in self._outputs])

    def backward(self, sizes: list[int], seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Replays the backward pass, and returns copies of the reached inputs' gradients. It may be repeated."""
        self._seed(seeds, sizes)
        self._backward()
        gradients = self._gradients.copy()
        for at, cut in self._gradient_cuts:
            gradients[at] = real_part(gradients[at], cut, sizes)
        copies = iter(multiply_each(gradients, 1) if gradients else ())  # one launch for all
        return [next(copies) if has_gradient else None for has_gradient in self._has_gradient]
