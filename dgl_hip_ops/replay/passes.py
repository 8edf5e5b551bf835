"""Runs a model's Python on stand-ins for its arguments and parameters, and leaves the model as it was."""

import contextlib
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.fusion.deferred import real
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.replay.arguments import Batch, unflatten
from dgl_hip_ops.replay.model_state import ModelState
from dgl_hip_ops.replay.padded_mode import PaddedMode

_ALWAYS_SAVED_BYTES = 1 << 24  # a larger tensor is saved only if it has ever been changed in place

active: list[None] = []  # not empty during a pass, when a captured model inside this one must run plainly


def torch_modes() -> tuple[bool, bool, torch.dtype]:
    """Whether gradients are on, whether autocast is, and its type."""
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")


class Call:
    """A way of calling a model: its state, torch's modes, and all of the arguments but their sizes and values."""

    def __init__(self, model: torch.nn.Module, state: ModelState, batch: Batch, device: torch.device) -> None:
        self.model, self.state, self.device, self.library = model, state, device, batch.library
        self.generator = (
            torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        )
        self.has_gradients, self.autocasts, self.autocast_dtype = torch_modes()
        self.parameters = [x for x in model.parameters() if x.requires_grad]
        self.nest, self._specs = batch.nest, batch.specs
        self._need_gradients = [x.requires_grad for x in batch.tensors]
        self._shells = [self.library.shell(g) for g in batch.wrappers]

    def wrap(self, tensors: Sequence[Tensor], graphs: Sequence[Graph]) -> list[Any]:
        """The graphs as the model takes them, with their features from `tensors`."""
        return [
            self.library.join(
                shell, spec.schema, graph, [tensors[at] for at in spec.lengths], [tensors[at] for at in spec.features]
            )
            for shell, spec, graph in zip(self._shells, self._specs, graphs, strict=True)
        ]

    def as_leaves(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The batch's tensors, or their buffers, cut off from autograd's history."""
        return [
            x.detach().requires_grad_(needs_gradient) if x.is_floating_point() or x.is_complex() else x
            for x, needs_gradient in zip(tensors, self._need_gradients, strict=True)
        ]

    @contextlib.contextmanager
    def rehearsal(self, random_state: Tensor | None = None) -> Iterator[list[Tensor]]:
        """Afterwards, restores the random stream and the model's tensors, such as running statistics. Yields those."""
        tensors = [
            x.data
            for x in self.state.tensors
            if x.is_contiguous()
            and not (x.requires_grad or x.is_inference())
            and (x.nbytes <= _ALWAYS_SAVED_BYTES or x._version)
        ]
        saved, before = [tensor.clone() for tensor in tensors], self.generator.get_state()
        self.generator.set_state(before if random_state is None else random_state)
        try:
            yield tensors
        finally:
            self.generator.set_state(before)
            for tensor, values in zip(tensors, saved, strict=True):
                tensor.copy_(values)


class Pass:
    """One forward pass. Its `outputs` are the tensors that it returns, and then the features that it writes."""

    def __init__(
        self,
        call: Call,
        tensors: Sequence[Tensor],
        graphs: Sequence[Graph],
        mode: PaddedMode,
        parameters: Sequence[Tensor] | None = None,
    ) -> None:
        # By default the parameters have new leaves. Their own have hooks, and belong to a stream that is not recorded.
        self._parameters = parameters or [torch.nn.Parameter(x.detach()) for x in call.parameters]
        self._call, self._mode = call, mode
        self.inputs = [*tensors, *self._parameters]
        wrappers, library = call.wrap(tensors, graphs), call.library
        before = [library.features(g) for g in wrappers]
        args, kwargs = unflatten(call.nest, tensors, wrappers)
        versions = [x.is_inference() or x._version for x in self.inputs]
        with self._borrowed_model(), torch.set_grad_enabled(call.has_gradients):
            key = ModelState(call.model).key
            with torch.autocast("cuda", call.autocast_dtype, call.autocasts, cache_enabled=False), mode:
                result = call.model.forward(*args, **kwargs)
            if name := ModelState(call.model).difference(key):
                raise CannotReplayError(f"its forward pass changes {name}")
        if versions != [x.is_inference() or x._version for x in self.inputs]:
            raise CannotReplayError("it changes an argument or a parameter in place")
        has_its_graphs = [library.graph(g) for g in wrappers] == list(graphs)
        if not (has_its_graphs and _holds_the_same(call.nest, (args, kwargs), tensors)):
            raise CannotReplayError("it changes a graph, list or dict that it is given")

        returned = Batch(result, library)
        if returned.graphs:
            raise CannotReplayError("it returns a graph")
        self.nest, self.outputs = returned.nest, list(returned.tensors)
        self.writes: list[tuple[int, Hashable, int | None]] = []  # the graph, the feature, and its output if it has one
        for index, g in enumerate(wrappers):
            self._note_writes(index, before[index], library.features(g))
        self.outputs = [real(x, "capture") for x in self.outputs]  # what is put off would miss the recording
        self.returned = [at < len(returned.tensors) for at in range(len(self.outputs))]

    def _note_writes(self, graph: int, old: dict[Hashable, Any], new: dict[Hashable, Any]) -> None:
        self.writes += [(graph, feature, None) for feature in old if feature not in new]
        for feature, values in new.items():
            if values is not old.get(feature):
                if not any(values is x for x in self.outputs):
                    self.outputs.append(values)
                self.writes.append((graph, feature, [values is x for x in self.outputs].index(True)))

    @contextlib.contextmanager
    def _borrowed_model(self) -> Iterator[None]:
        """The model as it was at the call, with this pass's parameters."""
        call = self._call
        outside, stand_ins = ModelState(call.model), dict(zip(call.parameters, self._parameters, strict=True))
        active.append(None)
        try:
            call.state.restore()
            for module in call.state.modules.values():
                module._parameters.update({name: stand_ins.get(x, x) for name, x in module._parameters.items()})
                if isinstance(module, torch.nn.RNNBase):  # or it would notice, and move the new leaves
                    weights = [getattr(module, name) for name in module._flat_weights_names]
                    module._flat_weights, module._flat_weight_refs = weights, [weakref.ref(x) for x in weights]
                if isinstance(module, torch.nn.Dropout) and not self._mode.drops_out:
                    module.p = 0.0  # a fused layer reads it, and does not call the module
            yield
        finally:
            outside.restore()
            active.pop()

    def gradients(self, seeds: Sequence[Tensor | None], create_graph: bool = False) -> list[Tensor | None]:
        """One for each of the inputs, given one or None for each of the outputs."""
        pairs = [(output, seed) for output, seed in zip(self.outputs, seeds, strict=True) if seed is not None]
        if not pairs:
            return [None] * len(self.inputs)
        outputs, given = zip(*pairs, strict=True)
        inputs = [x for x in self.inputs if x.requires_grad]
        with self._borrowed_model(), torch.autocast("cuda", enabled=False):  # a checkpoint runs the model again
            found = iter(torch.autograd.grad(outputs, inputs, given, create_graph=create_graph, allow_unused=True))
        return [next(found) if x.requires_grad else None for x in self.inputs]

    def leaves(self) -> set[Tensor]:
        """Every tensor that the outputs' gradients would be added to."""
        nodes = {torch.autograd.graph.get_gradient_edge(x).node for x in self.outputs if x.requires_grad}
        pending = list(nodes)
        while pending:
            found = {node for node, _ in pending.pop().next_functions if node is not None} - nodes
            nodes |= found
            pending += found
        return {node.variable for node in nodes if hasattr(node, "variable")}


def _holds_the_same(nest: Any, value: Any, tensors: Sequence[Tensor]) -> bool:
    kind, content = nest[:2]
    if kind in (Tensor, Graph, None):
        return kind is Graph or value is (content if kind is None else tensors[content])
    items = list(value.values() if isinstance(value, dict) else value)
    return len(items) == len(content) and all(map(_holds_the_same, content, items, [tensors] * len(items)))
