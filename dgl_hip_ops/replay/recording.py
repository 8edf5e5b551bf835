"""A model's forward and backward passes as two GPU graphs, and their place in autograd."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.operators.common.engine import stay_on_this_thread
from dgl_hip_ops.operators.common.library import lean_apply
from dgl_hip_ops.operators.pad import pad
from dgl_hip_ops.replay.arguments import Batch, unflatten
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.padded_mode import PaddedMode
from dgl_hip_ops.replay.passes import Call, Pass
from dgl_hip_ops.replay.recorder import RECORDERS
from dgl_hip_ops.replay.verify import Signature, Values, difference


class _Passes:
    """The two functions that are recorded. `seeds` has the buffer for each output's gradient, if it gets one."""

    def __init__(self, call: Call, buffers: Buffers, seeds: list[Tensor | None]) -> None:
        self._call, self._buffers, self._seeds = call, buffers, seeds

    def forward(self) -> list[Tensor]:
        call, buffers = self._call, self._buffers
        for seed in self._seeds:
            if seed is not None and seed.shape[:1] and len(seed) in buffers.layout.padded:
                seed.zero_()  # then only its real rows need be set
        self.mode = PaddedMode(buffers, drops_out=True)
        self._last = Pass(call, call.as_leaves(buffers.tensors), buffers.graphs(), self.mode)
        return [x.detach() for x in self._last.outputs]

    def backward(self) -> list[Tensor | None]:
        gradients = self._last.gradients(self._seeds)
        del self._last
        return [None if x is None else x.contiguous() for x in gradients]


class Recording:
    """Serves one batch at a time, from its forward pass to its backward pass."""

    def __init__(self, call: Call, buffers: Buffers, signature: Signature) -> None:
        """The buffers must hold a batch."""
        self.call, self.buffers, self.signature = call, buffers, signature
        self.holder: Callable[[], Batch | None] = _nobody  # the batch whose backward pass is still to come
        self.seeded_instead: list[bool] | None = None  # the outputs that a backward pass really started from
        self.was_differentiated_twice = False
        self.freed: list[object] = []  # not empty once a tensor that it reads has been replaced
        gradients = self._record()
        tensors, padded = len(buffers.tensors), buffers.layout.padded
        self._arguments = [at for at in signature.reached if at < tensors]
        self._parameters = [call.parameters[at - tensors] for at in signature.reached if at >= tensors]
        self._has_gradient = [gradients[at] is not None for at in signature.reached]
        self._gradients = [x for at in signature.reached if (x := gradients[at]) is not None]
        with_gradients = [at for at in self._arguments if gradients[at] is not None]
        self._cuts = [(slot, at) for slot, at in enumerate(with_gradients) if buffers.layout.capacities[at] in padded]

    def _record(self) -> Sequence[Tensor | None]:
        """Raises unless a replay agrees with an ordinary pass. Returns the buffers of the inputs' gradients."""
        call, buffers, seeded = self.call, self.buffers, self.signature.seeded
        recorder, before = RECORDERS[call.device.type](call.device), call.generator.get_state()
        with call.rehearsal():  # operators check their ids, and wait, the first time that they see them
            outputs = (passes := _Passes(call, buffers, [])).forward()
            self.is_random = not torch.equal(before, call.generator.get_state())
            noise = [torch.randn_like(x) if flag else None for x, flag in zip(outputs, seeded, strict=True)]
        buffers.note_checks()
        self._seeds = [None if x is None else x.new_empty(x.shape) for x in noise]
        first_seen, passes = passes.mode.seen, _Passes(call, buffers, self._seeds)
        with call.rehearsal() as statistics, recorder.warming_up() as waits:
            outputs = passes.forward()
            self._seed(noise)
            expected = Values(outputs, [x.clone() for x in statistics], passes.backward())
        if waits:
            raise CannotReplayError(f"it waits for the GPU{waits[0]}")
        with call.rehearsal():
            self._forward, self._outputs = recorder.record(passes.forward)
            self._backward, gradients = (
                recorder.record(passes.backward) if any(seeded) else (_nobody, expected.gradients)
            )
        with call.rehearsal() as statistics:
            self._forward()
            self._seed(noise)
            self._backward()
            if name := difference(call, Values(self._outputs, statistics, gradients), expected):
                raise CannotReplayError(f"a replay gives other {name} than the pass that it recorded")
        # The operands that two passes share include those that the model finds for itself, such as globals.
        shared = [x for key, x in passes.mode.seen.items() if first_seen.get(key) is x]
        self._operands = [(weakref.ref(x, self.freed.append), x.data) for x in shared]
        return gradients

    def _seed(self, seeds: Sequence[Tensor | None]) -> None:
        for seed, out, position in zip(seeds, self._seeds, self.signature.rows, strict=True):
            if seed is not None and out is not None:
                (out if position is None else out[: seed.shape[0]]).copy_(seed)

    def run(self, batch: Batch) -> Any:
        """What the model would return for a batch that fits. Writes the features that the model would."""
        signature, wrappers = self.signature, batch.wrappers
        # autograd will keep the batch. Through a written feature, its graphs would keep autograd's node for ever.
        batch.wrappers = []
        for at in signature.marked:
            batch.tensors[at].requires_grad_()
        self.buffers.fill(batch)
        if signature.reached:
            outputs = _apply(self, batch, *[batch.tensors[at] for at in self._arguments], *self._parameters)
        else:
            outputs = self.forward(batch.sizes)
        for index, feature, output in signature.writes:
            batch.library.write(wrappers[index], feature, None if output is None else outputs[output])
        return unflatten(signature.nest, outputs)

    def forward(self, sizes: list[int]) -> tuple[Tensor, ...]:
        """Copies of the outputs' real rows."""
        self._forward()
        pairs = zip(self._outputs, self.signature.rows, strict=True)
        return tuple([(x if position is None else x[: sizes[position]]).clone() for x, position in pairs])

    def backward(self, sizes: list[int], seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Copies of the gradients of the inputs that are reached. It overwrites what the forward pass saved."""
        self._seed(seeds)
        self._backward()
        gradients = self._gradients.copy()
        for slot, position in self._cuts:
            gradients[slot] = gradients[slot][: sizes[position]]
        copies = iter(torch._foreach_mul(gradients, 1) if gradients else ())  # one launch for all
        return [next(copies) if has_gradient else None for has_gradient in self._has_gradient]

    def recompute(
        self, batch: Batch, seeds: Sequence[Tensor | None], random_state: Tensor | None
    ) -> list[Tensor | None]:
        """As `backward`, by running the model's Python again. It pads too, so that dropout draws the same masks."""
        call, layout, create_graph = self.call, self.buffers.layout, torch.is_grad_enabled()
        with call.rehearsal(random_state), torch.enable_grad():
            buffers = Buffers(layout, batch)
            tensors = call.as_leaves(buffers.tensors)
            for at in self._arguments:
                x = batch.tensors[at]
                tensors[at] = pad(x, layout.capacities[at], "copies", 0, 0) if x.ndim else x.clone()
            # Views, since a parameter's own hooks are about to run on the gradient that is returned.
            views = [x.view_as(x) for x in call.parameters]
            again = Pass(call, tensors, buffers.graphs(), PaddedMode(buffers, drops_out=True), views)
            seeds = [
                seed if seed is None or position is None else pad(seed, layout.capacities[position], "zeros", 0, 0)
                for seed, position in zip(seeds, self.signature.rows, strict=True)
            ]
            gradients = again.gradients(seeds, create_graph)
        real_rows = [slice(size) if size >= 0 else ... for size in batch.sizes[: len(tensors)]] + [...] * len(views)
        return [None if (found := gradients[at]) is None else found[real_rows[at]] for at in self.signature.reached]


def _nobody() -> None:
    return None


def _versions(batch: Batch) -> list[int]:
    return [tensor.is_inference() or tensor._version for tensor in batch.tensors]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, batch: Batch, *inputs: Tensor) -> tuple[Tensor, ...]:
        random_state = recording.call.generator.get_state() if recording.is_random else None
        ctx.replayed = recording, batch, _versions(batch), random_state
        ctx.thread = stay_on_this_thread()
        recording.holder = weakref.ref(batch)
        outputs = recording.forward(batch.sizes)
        ctx.save_for_backward(*recording._parameters)
        ctx.set_materialize_grads(False)
        if not all(flags := recording.signature.differentiable):
            ctx.mark_non_differentiable(*[x for x, flag in zip(outputs, flags, strict=True) if not flag])
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.saved_tensors  # noqa: B018 (it raises if the graph has been freed, or a parameter changed)
        recording, batch, versions, random_state = ctx.replayed
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.replayed = None  # a loss that is kept must not keep its batch
        seeded = [seed is not None for seed in seeds]
        is_held, create_graph = recording.holder() is batch, torch.is_grad_enabled()
        replays = is_held and not create_graph and seeded == recording.signature.seeded
        if (recording.buffers.layout.fixed_tensors or not replays) and versions != _versions(batch):
            raise RuntimeError("an argument of a captured model was changed in place before its backward pass")
        if create_graph:
            recording.was_differentiated_twice = True
        elif is_held:
            recording.holder = _nobody
            if replays:
                return None, None, *recording.backward(batch.sizes, seeds)
            recording.seeded_instead = seeded
        return None, None, *recording.recompute(batch, seeds, random_state)


_apply = lean_apply(_Replay)
