"""Runs a model's Python on stand-ins for its arguments and parameters, and leaves the model as it was."""

import contextlib
import importlib
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.fusion.deferred import real
from dgl_hip_ops.fusion.value import matmul_precision
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.replay.arguments import Batch, HeldGraph, unflatten
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.causes import DO_IT_OUTSIDE, cause, noting_caught
from dgl_hip_ops.replay.dispatching import Dispatching
from dgl_hip_ops.replay.footprint import Footprint
from dgl_hip_ops.replay.formulas import Formula
from dgl_hip_ops.replay.libraries import Count
from dgl_hip_ops.replay.padding import Findings, Padding
from dgl_hip_ops.replay.places import same
from dgl_hip_ops.replay.questions import Questions
from dgl_hip_ops.replay.rewriting import Rewriting, showing_sizes
from dgl_hip_ops.torch_compat import DYNAMO, PARAMETERS, reread_rnn_weights


class _ThisThread(threading.local):
    is_inside = False  # a model that is being watched or rehearsed, so a captured part of it must run plainly


this_thread = _ThisThread()
_one_at_a_time = threading.RLock()  # a pass patches what all threads share
_NOTHING = torch.empty(0, device="cpu")


def torch_modes() -> tuple[Any, ...]:
    """Whether gradients are on, whether autocast is, its type, and the other settings that operations follow."""
    return (
        *(torch.is_grad_enabled(), torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")),
        *(matmul_precision(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()),
    )


@contextlib.contextmanager
def inside() -> Iterator[None]:
    """Marks this thread as watching or rehearsing a model."""
    was_inside, this_thread.is_inside = this_thread.is_inside, True
    try:
        yield
    finally:
        this_thread.is_inside = was_inside


class Call:
    """A way of calling a model: torch's modes, and all of the arguments but their sizes and values."""

    def __init__(
        self, model: torch.nn.Module, forward: Any, batch: Batch, device: torch.device, held: Iterable[Tensor]
    ) -> None:
        """Describes the call of `forward` with that batch. The model's code can reach the `held` tensors."""
        importlib.import_module(DYNAMO)  # or a dispatch mode would, in the middle of a watched pass
        self.model, self.forward, self.device, self.usage = model, forward, device, batch.usage
        self.generator = (
            torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        )
        self.has_gradients, self.autocasts, self.autocast_dtype, *_ = torch_modes()
        self.parameters = [x for x in model.parameters() if x.requires_grad]
        self.nest, self.totals, self.specs = batch.nest, batch.totals(), batch.specs
        self._lengths, self.held = batch.lengths, [x for x in held if not x.requires_grad]
        self.questions: dict[Formula, None] = {}  # what its rehearsals have waited for
        self._need_gradients = [x.requires_grad for x in batch.tensors]
        self._shells = [spec.library.shell(g) for spec, g in zip(batch.specs, batch.wrappers, strict=True)]

    def wrap(
        self, tensors: Sequence[Tensor], graphs: Sequence[Graph], counts: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """The graphs as the model takes them, with their features from `tensors`, and a list of those for each."""
        wrappers, features = list[Any](), []
        for shell, spec in zip(self._shells, self.specs, strict=True):
            graph, lengths = (None, ()) if spec.graph is None else (graphs[spec.graph], self._lengths[spec.graph])
            features.append([unflatten(nest, tensors, wrappers, counts) for nest in spec.features])
            parts = graph, [tensors[at] for at in lengths], features[-1]
            wrappers.append(spec.library.join(shell, spec.schema, *parts, self.usage.read))
        return wrappers, features

    def as_leaves(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The batch's tensors, or their buffers, cut off from autograd's history."""
        return [
            x.data.requires_grad_(needs_gradient) if x.is_floating_point() or x.is_complex() else x
            for x, needs_gradient in zip(tensors, self._need_gradients, strict=True)
        ]

    @contextlib.contextmanager
    def rehearsal(self, random_state: Tensor | None = None, can_undo: bool = True) -> Iterator[Footprint]:
        """Yields a Footprint, and then restores the random stream and what it saw written, like running statistics."""
        with _one_at_a_time:
            footprint, before = Footprint(can_undo), self.generator.get_state()
            self.generator.set_state(before if random_state is None else random_state)
            try:
                yield footprint
            finally:
                self.generator.set_state(before)
                footprint.undo()


class Pass:
    """A forward pass, and any backward passes from it. Without buffers, it runs on the batch itself."""

    def __init__(
        self,
        call: Call,
        batch: Batch,
        buffers: Buffers | None,
        findings: Findings,
        footprint: Footprint,
        drops_out: bool,
    ) -> None:
        self._call, self.padding = call, Padding(batch.sizes, buffers, findings)
        self._tensors = call.as_leaves((buffers or batch).tensors)
        questions = Questions(self.padding, batch, self._tensors, call.held, call.questions)
        self.rewriting = Rewriting(self.padding, questions, drops_out)
        self.dispatching = Dispatching(self.padding, questions, footprint)
        capacities = buffers.layout.capacities if buffers else batch.sizes
        self._counts = list(map(self.padding.lifted, capacities[batch.first_count :]))
        self._graphs = buffers.graphs() if buffers else batch.graphs
        for at, total in call.totals.items():
            self.padding.noted(self._tensors[at])["lengths"] = self._tensors[at], self.padding.padded(f"s[{total}]")
        # The parameters have new leaves. Their own have hooks, and belong to a stream that is not recorded.
        self._parameters = [torch.nn.Parameter(x.data) for x in call.parameters]
        for stand_in, x in zip(self._parameters, call.parameters, strict=True):
            vars(stand_in).update(vars(x) | vars(stand_in))
        self.inputs = [*self._tensors, *self._parameters]
        self.outputs: list[Tensor] = []  # what it returns, and then the features that it writes
        self.passed: dict[int, int] = {}  # for an output that is an input, which input. That output is left empty.
        self.writes: list[tuple[int, Hashable, int | None]] = []  # the graph, the feature, and its output if it has one

    @property
    def causes(self) -> list[CannotReplayError]:
        return self.dispatching.causes

    def forward(self) -> list[Tensor]:
        """Runs the model, and returns its `outputs`."""
        call, tensors = self._call, self._tensors
        wrappers, features = call.wrap(tensors, self._graphs, self._counts)
        graphs = [(spec.library, g) for spec, g in zip(call.specs, wrappers, strict=True)]
        before = [library.features(g) for library, g in graphs]
        attributes = [library.attributes(g) for library, g in graphs]
        args, kwargs = unflatten(call.nest, tensors, wrappers)
        with self._running(call.has_gradients, call.autocasts):
            returned = Batch(call.forward(*args, **kwargs), call.usage)
            self.nest, self.outputs, self.returned = returned.nest, list(returned.tensors), len(returned.tensors)
            for index, (library, g) in enumerate(graphs):
                self._note_writes(index, before[index], library.features(g))
            self.outputs = [real(x, "capture") for x in self.outputs]  # what is put off would miss the recording
        places = {id(x): at for at, x in enumerate(self.inputs)}
        self.passed = {at: places[id(x)] for at, x in enumerate(self.outputs) if id(x) in places}
        self.outputs = [_NOTHING if at in self.passed else x for at, x in enumerate(self.outputs)]
        if not call.has_gradients:  # a view of a parameter still claims to need one
            self.outputs = [x.detach() if x.is_leaf else x for x in self.outputs]
        has_its_graphs = all(map(same, [library.attributes(g) for library, g in graphs], attributes))
        nests = (list, (call.nest, *[(list, spec.features) for spec in call.specs]))
        if not (has_its_graphs and _holds_the_same(nests, [(args, kwargs), *features], tensors)):
            self.causes.append(cause("changes a graph, list or dict that it is given", DO_IT_OUTSIDE, ""))
        if returned.wrappers:
            self.causes.append(cause("returns a graph", "Return its features", ""))
        return self.outputs

    def _note_writes(self, graph: int, old: dict[Hashable, Any], new: dict[Hashable, Any]) -> None:
        self.writes += [(graph, feature, None) for feature in old if feature not in new]
        for feature, values in new.items():
            if values is old.get(feature):
                continue
            if not isinstance(values, Tensor):
                self.causes.append(cause(f"stores a {type(values).__name__} on a graph", DO_IT_OUTSIDE, ""))
            else:
                if not any(values is x for x in self.outputs):
                    self.outputs.append(values)
                self.writes.append((graph, feature, [values is x for x in self.outputs].index(True)))

    def gradients(
        self,
        seeds: Sequence[Tensor | None],
        values: Sequence[Tensor | None] | None = None,
        by: Sequence[Tensor] | None = None,
        create_graph: bool = False,
    ) -> list[Tensor | None]:
        """Differentiates the values (by default the outputs) by each of `by` (the inputs). It frees nothing."""
        by = self.inputs if by is None else by
        given = zip(self.outputs if values is None else values, seeds, strict=True)
        pairs = [
            (get_gradient_edge(x), seed) for x, seed in given if seed is not None and x is not None and x.requires_grad
        ]
        if not pairs:
            return [None] * len(by)
        # Given edges in place of tensors, torch does not turn `rewriting` off for the backward pass.
        (roots, seeds), edges = zip(*pairs, strict=True), [get_gradient_edge(x) for x in by if x.requires_grad]
        with self._running(True, False):  # a checkpoint runs the model again
            found = iter(torch.autograd.grad(roots, edges, seeds, True, create_graph, allow_unused=True))
        return [next(found) if x.requires_grad else None for x in by]

    @contextlib.contextmanager
    def _running(self, has_gradients: bool, autocasts: bool) -> Iterator[None]:
        call = self._call
        with contextlib.ExitStack() as stack:
            stand_ins = dict(zip(call.parameters, self._parameters, strict=True))
            for module in call.model.modules():
                _lend(module, stand_ins, stack)
            stack.enter_context(torch.compiler.set_stance("force_eager"))  # compiled code would hide its operations
            for context in (
                inside(),
                noting_caught(self.causes),
                torch.set_grad_enabled(has_gradients),
                torch.autocast("cuda", call.autocast_dtype, autocasts, cache_enabled=False),
                torch.autograd.set_multithreading_enabled(False),
                showing_sizes(self.padding),
                self.rewriting,
                self.dispatching,
            ):
                stack.enter_context(context)
            yield


def _lend(module: torch.nn.Module, stand_ins: dict[Any, Any], undo: contextlib.ExitStack) -> None:
    """Gives a module the stand-ins for its parameters."""
    undo.callback(vars(module)[PARAMETERS].update, dict(vars(module)[PARAMETERS]))
    vars(module)[PARAMETERS].update({name: stand_ins.get(x, x) for name, x in vars(module)[PARAMETERS].items()})
    if isinstance(module, torch.nn.RNNBase):  # or it would notice, and move the new leaves
        undo.callback(vars(module).update, reread_rnn_weights(module))


def _holds_the_same(nest: Any, value: Any, tensors: Sequence[Tensor]) -> bool:
    kind, content = nest[:2]
    if kind in (Tensor, HeldGraph, None):
        return value is unflatten(nest, tensors)
    if kind in (Graph, Count):
        return True
    if isinstance(value, dict) and tuple(value) != nest[2]:
        return False
    items = list(value.values() if isinstance(value, dict) else value)
    return len(items) == len(content) and all(map(_holds_the_same, content, items, [tensors] * len(items)))
