"""Computes gradients that a recording cannot give, by running the model again with the same padding and draws.

That is for a step whose recording has been taken, another set of results in the loss, and derivatives of any order.
"""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import ne
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.graph.formats.watching import versions
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.causes import raise_all
from dgl_hip_ops.replay.passes import Pass
from dgl_hip_ops.replay.recording import Recording, real_part
from dgl_hip_ops.replay.verify import cut_of, leaves_of
from dgl_hip_ops.torch_compat import set_forward_mode_enabled, version_of

Gradients = list[Tensor | None]
# From a step, its pass, a padded seed or None for each output, and whether the result is to be differentiable.
Derivative = Callable[["Step", Pass, Gradients, bool], Gradients]


class Step:
    """One call of a model, and all that it takes to run it again."""

    def __init__(self, recording: Recording, batch: Batch) -> None:
        self.recording, self.batch, self.versions = recording, batch, versions(batch.tensors)
        self.model_versions = list(map(version_of, recording.used))
        self.unspent = set(range(len(recording.signature.seeded)))  # the outputs whose graphs have not been freed
        self.random_state = recording.call.generator.get_state() if recording.is_random else None
        self.advanced = [x.clone() for x in recording.advanced]
        self.stopped: dict[int, list[int]] = {}  # by backward pass: outputs whose gradients have gone to their feeders

    def inputs(self) -> list[Tensor]:
        """The arguments and parameters that some output depends on."""
        return [*[self.batch.tensors[at] for at in self.recording.arguments], *self.recording.parameters]

    def changed(self, arguments: Iterable[int], tensors: list[Tensor]) -> list[Tensor]:
        """Which of these arguments, and of these first tensors of `recording.used`, were written since the step."""
        given, before = self.batch.tensors, self.model_versions
        found = [given[at] for at in arguments if versions([given[at]]) != [self.versions[at]]]
        return [*found, *itertools.compress(tensors, map(ne, map(version_of, tensors), before))]

    def check_unspent(self, outputs: list[int]) -> None:
        """Raises as autograd does if a backward pass has freed the graph of one of those outputs."""
        if not self.unspent.issuperset(outputs):
            raise RuntimeError("Trying to backward through the graph a second time. Specify retain_graph=True.")

    def spend(self, outputs: list[int]) -> None:
        """Frees the graphs of those outputs. With the last goes the batch, which a loss that is kept must not keep."""
        unspent = self.unspent.intersection(*[self.recording.signature.apart[at] for at in outputs])
        if not unspent:
            vars(self).clear()
        self.unspent = unspent


def refuse_changed(changed: Collection[Tensor]) -> None:
    """Raises as autograd does if any tensors that a gradient needs were changed in place."""
    if changed:
        shapes = [tuple(x.shape) for x in changed]
        raise RuntimeError(
            f"tensors that a captured model needs for its gradients have been modified by an inplace operation: "
            f"{shapes}. Change its arguments, parameters and buffers only after the backward pass."
        )


def _until_feeders(step: Step, again: Pass, at: int, seed: Tensor, create_graph: bool) -> tuple[Gradients, Gradients]:
    """What reaches each of an output's feeders, and each input, by paths through no other feeder."""
    feeders = [again.outputs[feeder] for feeder in step.recording.signature.feeders[at]]
    reached: Gradients = [None] * len(feeders)

    def stop(number: int, gradient: Tensor | None) -> Tensor | None:
        reached[number] = gradient
        return None if gradient is None else torch.zeros_like(gradient)

    hooks = [
        x.register_hook(lambda gradient, number=number: stop(number, gradient)) for number, x in enumerate(feeders)
    ]
    found = again.gradients([seed], [again.outputs[at]], None, create_graph)
    for hook in hooks:
        hook.remove()
    return reached, found


def at_feeders(at: int) -> Derivative:
    """The Derivative that gives one output's gradient with respect to the outputs that it was computed from."""
    return lambda step, again, seeds, create_graph: _until_feeders(step, again, at, seeds[at], create_graph)[0]  # type: ignore[arg-type]


def at_inputs(stopped: Collection[int]) -> Derivative:
    """The Derivative for the inputs that are reached, without what the `stopped` outputs passed to their feeders."""

    def derivative(step: Step, again: Pass, seeds: Gradients, create_graph: bool) -> Gradients:
        parts = [
            again.gradients([None if at in stopped else x for at, x in enumerate(seeds)], None, None, create_graph)
        ]
        parts += [
            _until_feeders(step, again, at, x, create_graph)[1]
            for at, x in enumerate(seeds)
            if at in stopped and x is not None
        ]
        terms = [[x for part in parts if (x := part[at]) is not None] for at in step.recording.signature.reached]
        return [sum(found[1:], found[0]) if found else None for found in terms]

    return derivative


def _run_again(step: Step, first: Derivative, levels: list[Sequence[Tensor | None]]) -> Gradients:
    """Runs the step again for a derivative. The first level seeds the outputs, and each later one the last result."""
    recording, batch = step.recording, step.batch
    call, findings = recording.call, dataclasses.replace(recording.findings, conditions={})
    recording.recomputed += 1
    changed = step.changed(range(len(batch.tensors)), recording.used)
    with call.rehearsal(step.random_state) as footprint, recording.state.restore(), torch.enable_grad():
        footprint.note([], recording.advanced)
        for x, before in zip(recording.advanced, step.advanced, strict=True):
            x.copy_(before)
        again = Pass(call, batch, Buffers(recording.buffers.layout, batch, call.device), findings, footprint, True)
        values: Gradients = [*again.forward()]
        by = [again.inputs[at] for at in recording.signature.reached]
        for number, level in enumerate(levels):
            seeds = [_padded(again, seed, x, batch.sizes) for seed, x in zip(level, values, strict=True)]
            goes_on = number + 1 < len(levels)
            values = again.gradients(seeds, values, by, goes_on) if number else first(step, again, seeds, goes_on)
            by += [torch.empty(0) if seed is None else seed for seed in seeds]
        raise_all(again.causes)
        # A parameter that this gradient does not reach may have had its optimiser's step.
        reached = leaves_of([x for x, seed in zip(again.outputs, levels[0], strict=True) if seed is not None])
        stand_ins = zip(call.parameters, again.inputs[len(batch.tensors) :], strict=True)
        refuse_changed(set(changed) - {x for x, leaf in stand_ins if leaf not in reached})
        return [
            x if x is None else real_part(x.detach(), cut_of(again.padding, x), batch.sizes).clone() for x in values
        ]


def _padded(again: Pass, seed: Tensor | None, like: Tensor | None, sizes: list[int]) -> Tensor | None:
    if seed is None or like is None:
        return None
    padded = like.new_zeros(like.shape)
    real_part(padded, cut_of(again.padding, like), sizes).copy_(seed.detach())
    return padded.requires_grad_()


class _Recomputed(torch.autograd.Function):
    """A derivative of a step. Each order runs everything again, so that no backward pass escapes the rules."""

    @staticmethod
    def forward(ctx: Any, step: Step, first: Derivative, counts: list[int], *given: Tensor | None) -> Any:
        ctx.save_for_backward(*given)
        ctx.set_materialize_grads(False)
        ctx.arguments, ends = (copy.copy(step), first, counts), list(itertools.accumulate(counts))
        with set_forward_mode_enabled(True):  # or fusion would take this for a user's function
            return tuple(_run_again(step, first, [given[start:end] for start, end in itertools.pairwise(ends)]))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        step, first, counts = ctx.arguments
        return None, None, None, *_Recomputed.apply(step, first, [*counts, len(seeds)], *ctx.saved_tensors, *seeds)


def recompute(step: Step, first: Derivative, seeds: Sequence[Tensor | None]) -> Gradients:
    """The derivative for those seeds of the outputs. It can be differentiated in turn."""
    inputs = step.inputs()
    return list(_Recomputed.apply(step, first, [len(inputs), len(seeds)], *inputs, *seeds))
