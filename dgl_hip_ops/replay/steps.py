"""A replayed step's place in autograd. Whatever its recorded backward pass cannot give is computed again."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.engine import is_asked_for, stay_on_this_thread
from dgl_hip_ops.primitives.common.library import lean_apply
from dgl_hip_ops.replay.arguments import Batch, unflatten
from dgl_hip_ops.replay.recomputing import Step, at_feeders, at_inputs, recompute, refuse_changed
from dgl_hip_ops.replay.recording import Recording, nobody
from dgl_hip_ops.torch_compat import backward_pass_id, gradient_hooks_of, keeps_graph


def replay(recording: Recording, batch: Batch) -> Any:
    """Replays a batch that fits, and returns what the model would. It also writes the features that the model would."""
    signature, wrappers, tensors = recording.signature, batch.wrappers, batch.tensors
    # autograd will keep the batch. Through a written feature, its graphs would keep autograd's node for ever.
    batch.wrappers = []
    for at in signature.marked:
        tensors[at].requires_grad_()
    with recording.lock:
        if signature.reached:
            step = Step(recording, batch)
            outputs = list(_replay(step, *step.inputs()))
            for at in recording.fed:
                outputs[at] = _fed(step, at, outputs[at], *[outputs[feeder] for feeder in signature.feeders[at]])
        else:
            recording.holder = nobody
            outputs = list(recording.forward(batch))
    for at, source in signature.passed.items():
        outputs[at] = tensors[source] if source < len(tensors) else recording.call.parameters[source - len(tensors)]
    for index, feature, output in signature.writes:
        batch.specs[index].library.write(wrappers[index], feature, None if output is None else outputs[output])
    return unflatten(signature.nest, outputs)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, *inputs: Tensor) -> tuple[Tensor, ...]:
        recording = step.recording
        ctx.step, ctx.thread, recording.holder = step, stay_on_this_thread(), weakref.ref(step)
        outputs = recording.forward(step.batch)
        ctx.set_materialize_grads(False)
        if not all(flags := recording.signature.differentiable):
            ctx.mark_non_differentiable(*[x for x, flag in zip(outputs, flags, strict=True) if not flag])
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        step, seeded, is_kept = ctx.step, [seed is not None for seed in seeds], keeps_graph()
        if not any(seeded):
            return (None,) * len(ctx.needs_input_grad)
        step.check_unspent(started := [at for at, flag in enumerate(seeded) if flag])
        recording, stopped = step.recording, step.stopped.pop(backward_pass_id(), ())
        with recording.lock:
            is_held, found = recording.holder() is step, None
            if torch.is_grad_enabled():
                recording.was_differentiated_twice = True
            elif is_held and not stopped and seeded == recording.signature.seeded:
                refuse_changed(step.changed(recording.saved_arguments, recording.saved))
                found, recording.seeded_instead = recording.backward(step.batch.sizes, seeds), []
            elif is_held and not stopped:
                recording.seeded_instead.append(seeded)
            if is_held and not is_kept:
                recording.holder = nobody
        found = recompute(step, at_inputs(stopped), seeds) if found is None else found
        if not is_kept:
            step.spend(started)
        return None, *found


class _Fed(torch.autograd.Function):
    """An output that was computed from others. Its gradient goes by way of those only if someone looks at theirs."""

    @staticmethod
    def forward(ctx: Any, step: Step, at: int, output: Tensor, *feeders: Tensor) -> Tensor:
        ctx.fed = step, at, feeders
        ctx.set_materialize_grads(False)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, seed: Tensor | None) -> tuple[Tensor | None, ...]:
        step, at, feeders = ctx.fed
        found: Sequence[Tensor | None] = [None] * len(feeders)
        if seed is not None and any([x.retains_grad or gradient_hooks_of(x) or is_asked_for(x) for x in feeders]):
            step.check_unspent([at])
            step.stopped.setdefault(backward_pass_id(), []).append(at)
            seeds = [seed if other == at else None for other in range(len(step.recording.signature.seeded))]
            found = recompute(step, at_feeders(at), seeds)
        return None, None, seed, *found


_replay, _fed = lean_apply(_Replay), lean_apply(_Fed)
