"""Rehearses a model on a real batch and on padded ones, and raises every cause for which it cannot be recorded."""

import contextlib
import math
import random
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.axes import is_prefix, length_of
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.causes import DO_IT_OUTSIDE, PASS_A_TENSOR, PASS_NOISE, cause, raise_all, raised
from dgl_hip_ops.replay.comparing import difference, values_of
from dgl_hip_ops.replay.layout import BatchFit
from dgl_hip_ops.replay.padding import Findings, Padding, UnfitError
from dgl_hip_ops.replay.passes import Call, Pass
from dgl_hip_ops.replay.state import Reads, State
from dgl_hip_ops.replay.watch import Watch
from dgl_hip_ops.torch_compat import gradient_hooks_of

_PASS_IT = "Make it a parameter, or pass it as an argument"

Cut = tuple[tuple[int, str], ...]  # each padded dimension of a tensor, and its real length


class Signature(NamedTuple):
    """How the outputs of a pass, and its inputs (the batch's tensors and then the parameters), are handed on."""

    nest: Hashable
    writes: list[tuple[int, Hashable, int | None]]
    differentiable: list[bool]  # for each output
    seeded: list[bool]  # for each output, whether the backward pass starts from it
    feeders: list[list[int]]  # for each output, the others that it was computed from
    reached: list[int]  # the inputs that any output depends on
    marked: list[int]  # the inputs on which the model calls requires_grad_
    passed: dict[int, int]  # for each output that is an input, which input
    apart: list[set[int]]  # for each output, the results whose backward passes have nothing in common with its own


def cut_of(padding: Padding, x: Tensor) -> Cut:
    """Each padded dimension of x, with its real length. Raises unless the real values are a corner of x."""
    padding.take_up([x])
    axes = [(dim, padding.axes[x.shape[dim]]) for dim in padding.dims(x)]
    if axes and (x.is_cpu or not all([is_prefix(axis) for _, axis in axes])):
        raise cause("gives a result in which spare rows would lie between real ones", DO_IT_OUTSIDE, "")
    return tuple([(dim, length_of(axis)) for dim, axis in axes])


def _upstream(x: Tensor) -> set[tuple[Any, int]]:
    """The edges of autograd's graph that the gradient of x flows along."""
    edges: set[tuple[Any, int]] = set()
    pending: list[Any] = [get_gradient_edge(x).node] if x.requires_grad else []
    while pending:
        found = {edge for edge in pending.pop().next_functions if edge[0] is not None} - edges
        edges |= found
        pending += [node for node, _ in found]
    return edges


def _relations(outputs: Sequence[Tensor], returned: int) -> tuple[list[list[int]], list[set[int]]]:
    """The `feeders` and `apart` of a Signature: what each output was computed from, and shares no history with."""
    edges, upstreams = [get_gradient_edge(x)[:2] if x.requires_grad else None for x in outputs], map(_upstream, outputs)
    feeders, nodes = [], []
    for x, upstream in zip(outputs, upstreams, strict=True):
        feeders.append([at for at, edge in enumerate(edges) if edge in upstream])
        nodes.append({node for node, _ in upstream if not hasattr(node, "variable")} | {x.grad_fn} - {None})
    return feeders, [{at for at in range(returned) if edges[at] and nodes[at].isdisjoint(own)} for own in nodes]


def leaves_of(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The leaves that the outputs' gradients reach."""
    nodes = {node for x in outputs for node, _ in _upstream(x)}
    return {node.variable for node in nodes if hasattr(node, "variable")} | {
        x for x in outputs if x.requires_grad and x.is_leaf
    }


def _with_spare_nan(seed: Tensor, like: Tensor) -> Tensor:
    padded = like.new_full(like.shape, math.nan)
    padded[tuple(map(slice, seed.shape))] = seed
    return padded


def _host_random_state() -> object:
    _, numpy_key, *numpy_rest = np.random.get_state()
    return random.getstate(), np.asarray(numpy_key).tobytes(), numpy_rest


class Rehearsal:
    """Runs the model on a real batch, with dropout off. Its `causes` begin with those that are known already."""

    def __init__(
        self,
        call: Call,
        batch: Batch,
        reads: Reads,
        findings: Findings,
        seeded: list[bool] | None,
        causes: Sequence[CannotReplayError] = (),
    ) -> None:
        self.call, self.batch, self.findings, self.causes, self._reads = call, batch, findings, list(causes), reads
        host_state = _host_random_state()
        with self._collecting(is_watched=True), call.rehearsal() as footprint:
            self._last = real = Pass(call, batch, None, findings, footprint, drops_out=False)
            outputs = real.forward()
            differentiable = [x.requires_grad for x in outputs]
            wanted = seeded or [at < real.returned for at in range(len(outputs))]
            # With forces in evaluation, the results have a history, but no backward pass can follow it.
            seeded = [a and b and not real.rewriting.frees_graph for a, b in zip(differentiable, wanted, strict=True)]
            self._seeds = [torch.randn_like(x) if flag else None for x, flag in zip(outputs, seeded, strict=True)]
            self._expected = values_of(outputs, real.gradients(self._seeds), footprint)
        if _host_random_state() != host_state:
            self.causes.append(cause("draws random numbers on the host", PASS_NOISE, ""))
        self.state, self._leaves = State(call.model, reads), leaves_of(outputs)
        self._check(real, {x.untyped_storage() for x in footprint.written_on_device()})
        feeders, apart = _relations(outputs, real.returned)
        reached = [at for at, x in enumerate(real.inputs) if x in self._leaves]
        marked = [at for at, x in enumerate(batch.tensors) if real.inputs[at].requires_grad and not x.requires_grad]
        self.signature = Signature(
            real.nest, real.writes, differentiable, seeded, feeders, reached, marked, real.passed, apart
        )
        findings.widths.update(*[x.shape for x in (*batch.tensors, *self.state.tensors)])
        del self._last

    @contextlib.contextmanager
    def _collecting(self, is_watched: bool) -> Iterator[None]:
        """Adds the causes of the pass in the block. If that fails, it raises them all."""
        watch, failures = Watch(self.call.model, self._reads, prevents=True) if is_watched else None, []
        try:
            with watch.running() if watch else contextlib.nullcontext():
                yield
        except UnfitError:
            raise
        except Exception as error:  # the model may raise anything
            failures.append(error)
        if hasattr(self, "state"):  # a padded pass may store a Size, where the real one stored what was there already
            self.causes += [cause(f"changes {x}", PASS_A_TENSOR, "") for x in self.state.changes()]
            self.state.restore()
        self.causes += [*(watch.causes if watch else ()), *(self._last.causes if hasattr(self, "_last") else ())]
        if failures:
            is_news = isinstance(failures[0], CannotReplayError) or not self.causes
            raise_all([*self.causes, *map(raised, failures[:is_news])])

    def _check(self, real: Pass, written: set[Any]) -> None:
        """Adds the causes that show once the real pass has ended."""
        trained = [x for x in self.batch.tensors if x.requires_grad]
        results, pairs = (*real.outputs, *self._expected.gradients), zip(self.batch.tensors, real.inputs, strict=False)
        # A force field leaves its positions on the graph, for no one to read their gradient.
        handed_out = real.outputs[: real.returned if real.rewriting.takes_gradients else None]
        faults = {
            "changes an argument in place": written - {x.untyped_storage() for x in self.state.tensors}
            or any([x.requires_grad and not stand_in.requires_grad for x, stand_in in pairs]),
            "puts a hook on an argument or a parameter": any([gradient_hooks_of(x) for x in real.inputs]),
            "has a result that keeps its gradient": any([x.retains_grad for x in real.outputs])
            or any([x.requires_grad and x.is_leaf for x in handed_out]),
            "takes gradients by arguments that may have been computed from each other": real.rewriting.takes_gradients
            and len(trained) > 1
            and not all([x.is_leaf for x in trained]),
            "has a result or gradient that is sparse, or on the host and trained": any(
                [x is not None and (x.layout is not torch.strided or (x.is_cpu and x.requires_grad)) for x in results]
            ),
        }
        self.causes += [cause(what, DO_IT_OUTSIDE, "") for what, is_so in faults.items() if is_so]

    def on_padded(self, layout: BatchFit) -> list[tuple[str, str]]:
        """Raises unless the padded batch gives the same results. Returns the trace of its operations."""
        call, buffers = self.call, Buffers(layout, self.batch, self.call.device)
        with self._collecting(is_watched=bool(self.causes)), call.rehearsal() as footprint:
            self._last = padded = Pass(call, self.batch, buffers, self.findings, footprint, drops_out=False)
            outputs, padding = padded.forward(), padded.padding
            real_shapes = [[padding.real(length_of(padding.axis(n))) for n in x.shape] for x in outputs]
            is_same = (padded.nest, padded.writes) == self.signature[:2]
            if not is_same or real_shapes != [list(x.shape) for x in self._expected.outputs]:
                raise cause("gives results of another form on a padded batch", DO_IT_OUTSIDE, "")
            for x in outputs:
                cut_of(padding, x)
            seeds = [
                seed if seed is None else _with_spare_nan(seed, x) for seed, x in zip(self._seeds, outputs, strict=True)
            ]
            raise_all(padded.causes)
            found = values_of(outputs, padded.gradients(seeds), footprint)
            if leaves_of(outputs) & self._leaves:  # the leaves of one pass are new, so these lie outside the model
                raise cause(
                    "uses a tensor that needs a gradient, but is neither an argument nor a parameter", _PASS_IT, ""
                )
        del self._last
        raise_all(self.causes)
        if name := difference(call, found, self._expected):
            raise cause(f"has other {name} on a padded batch", DO_IT_OUTSIDE, "")
        return padded.dispatching.trace

    def check(self, layout: BatchFit, other: BatchFit) -> None:
        """Rehearses in both layouts. Raises too if a number differs between them: a size has reached it unseen."""
        trace = self.on_padded(layout)
        for (operation, line), (again, _) in zip(
            trace, self.on_padded(other) if layout.padded else trace, strict=False
        ):
            if operation != again:
                raise cause(
                    "computes with a size that a library read", "Use g.batch_num_nodes(), which is a tensor", line
                )
