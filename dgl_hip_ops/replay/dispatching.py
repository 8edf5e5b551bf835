"""Sees every operation of a pass, forward and backward, and applies the rules to those on padded rows."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.fusion.deferred import Deferred
from dgl_hip_ops.primitives.common.library import OPERATORS
from dgl_hip_ops.primitives.common.schema import gather, spread
from dgl_hip_ops.replay.arguments import refuse_wrappers
from dgl_hip_ops.replay.axes import length_of
from dgl_hip_ops.replay.causes import DO_IT_OUTSIDE, PASS_NOISE, cause, model_line
from dgl_hip_ops.replay.footprint import Footprint
from dgl_hip_ops.replay.padding import Padding, TooLargeError, UnfitError
from dgl_hip_ops.replay.questions import Questions
from dgl_hip_ops.replay.rules import Operation, rule_for
from dgl_hip_ops.torch_compat import (
    DispatchMode,
    is_zero_tensor,
    schema_of,
    tree_leaves,
    tree_map_only,
    without_dispatch_modes,
    without_torch_functions,
)

_STATISTICS = ("running_mean", "running_var")  # batch normalisation changes them, though its schema does not say so
# Arguments that give a result's shape. Any other number must be the same whatever the capacities.
_SHAPES = {
    "size",
    "input_size",
    "input_sizes",
    "stride",
    "storage_offset",
    "repeats",
    "split_size",
    "split_sizes",
    "num_weights",
    "N",
}
_BOUNDS = {"slice": {"start", "end"}, "slice_backward": {"start", "end"}, "arange": {"end"}, "eye": {"n", "m"}}
_BOUNDS["repeat_interleave"] = {"output_size"}
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe}
_MAY_ASSERT = ("index", "_index", "scatter", "gather", "embedding", "nll_loss", "binary_cross_entropy")


def _dense(nest: Any) -> list[Tensor]:
    tensors = [x for x in tree_leaves(nest) if isinstance(x, Tensor) and type(x) is not Deferred]
    return [x for x in tensors if x.layout is torch.strided and not is_zero_tensor(x) and not x.is_meta]


def _digest(x: Tensor) -> int:
    return hash(repr(x.tolist()))


def _waits(operation: Operation) -> bool:
    if all([x.is_cpu for x in operation.tensors]):
        return False
    if operation.name in ("_to_copy", "copy_"):
        return (operation["device"] or operation["self"].device).type == "cpu"
    if isinstance(operation["indices"], list | tuple):
        return any([x is not None and x.dtype in (torch.bool, torch.uint8) for x in operation["indices"]])
    return not _WAITING_TAGS.isdisjoint(operation.tags) and operation["output_size"] is None


def _as_masked_fill(operation: Operation) -> Operation:
    """Turns `x[mask] = number` into a fill, which needs no positions and so no wait."""
    x, (mask, *others), value = operation["self"], operation["indices"], operation["values"]
    if others or mask.dtype is not torch.bool or value.ndim or operation["accumulate"]:
        return operation
    mask, value = mask[(..., *[None] * (x.ndim - mask.ndim))], value.to(x.dtype)

    def fill(**given: Tensor) -> Tensor:
        filled = torch.where(given["mask"], given["value"], x)
        return x.copy_(filled) if operation.name.endswith("_") else filled

    return Operation("masked_fill", fill, {"self": x, "mask": mask, "value": value})


class Dispatching(DispatchMode):
    """Runs each operation by its rule. It collects its `causes`, and goes on where it can.

    Its `trace` must not depend on the capacities.
    """

    def __init__(self, padding: Padding, questions: Questions, footprint: Footprint) -> None:
        super().__init__()
        self._padding, self._questions, self._footprint = padding, questions, footprint
        self.causes: list[CannotReplayError] = []
        self.trace: list[tuple[str, str]] = []  # each operation, and the model's line
        self._is_garbled = False  # some result was made up, so no index can be trusted

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = schema_of(func)
        name = schema.name.removeprefix("aten::")
        if operator := OPERATORS.get(name.removeprefix("dgl_hip_ops::") if func.namespace == "dgl_hip_ops" else ""):
            arguments = gather(operator.arguments, args)
            return self._run_ours(operator.function, arguments, lambda *given: func(*spread(operator.arguments, given)))
        if name == "record_stream":  # its schema calls that a write
            return func(*args)
        if "c10d" in func.namespace:
            raise cause("waits for other processes", DO_IT_OUTSIDE)
        given = dict(zip([x.name for x in schema.arguments], args, strict=False)) | (kwargs or {})
        arguments = {x.name: given.get(x.name, x.default_value) for x in schema.arguments}
        operation = Operation(name, lambda **named: func(**{key: named[key] for key in given}), arguments, func.tags)
        written = [x.name for x in schema.arguments if x.alias_info is not None and x.alias_info.is_write]
        with without_torch_functions():
            result = self._run(self._questions.without_masks(self._on_the_device(operation)), written, func.is_view)
            self._questions.follow(func, args, kwargs or {}, result)
            self._add_to_trace(operation, result)
        return result

    def run_as_one(self, name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Runs an operator of ours that torch does not know. See library.as_one_operation."""
        with without_dispatch_modes():
            return self._run_ours(function, arguments, function, name)

    def real_size(self, length: int) -> Any:
        """How many places of an axis are real. See library.real_sizes."""
        return self._padding.real(length_of(self._padding.axis(length)))

    def prefer_plain_calls(self) -> None:
        """Ends a pass on the real batch. See library.must_do_without_a_wait."""
        if self._padding.buffers is None:
            raise TooLargeError("its graph is so large that fusion gains more than a replay.")

    def _run_ours(self, declared: Any, arguments: tuple[Any, ...], run: Callable[..., Any], name: str = "") -> Any:
        named = dict(zip(_parameters(declared), arguments, strict=True))
        with without_torch_functions():
            return self._run(Operation(name or declared.__name__, lambda **x: run(*x.values()), named, is_ours=True))

    def _on_the_device(self, operation: Operation) -> Operation:
        """The operation with its host tensors uploaded ahead of the recording, but for those that go by value."""
        devices = [operation["device"], *[x.device for x in operation.tensors]]
        device = next((x for x in devices if isinstance(x, torch.device) and x.type not in ("cpu", "meta")), None)
        if "index_put" in operation.name:
            operation = _as_masked_fill(operation)
        copies = operation.name in ("_to_copy", "copy_") or "index" in operation.name or operation.name == "masked_fill"
        if device is None or not copies or (operation.name != "_to_copy" and operation.tensors[0].is_cpu):
            return operation

        def upload(x: Tensor) -> Tensor:
            if not x.is_cpu:
                return x
            if not self._padding.dims(x):
                self.trace.append((f"upload {_digest(x)}", model_line()))
            return self._padding.uploaded(x, device)

        operation.arguments = tree_map_only(Tensor, upload, operation.arguments)
        return operation

    def _run(self, operation: Operation, written_names: Collection[str] = (), is_view: bool = False) -> Any:
        padding = self._padding
        is_training = operation["training"] is not False and not operation.name.endswith("backward")
        names = [*written_names, *_STATISTICS * is_training]
        written = _dense([operation[name] for name in names])
        read = _dense([value for name, value in operation.arguments.items() if name not in names])
        refuse_wrappers([*read, *written])
        self._footprint.note([] if is_view else read, written)
        if any(map(padding.is_window, written)):
            self.causes.append(cause("writes to the first rows of a longer tensor", "Compute a new tensor"))
        if torch.Tag.nondeterministic_seeded in operation.tags:
            is_on_host = (operation["device"] or (*operation.tensors, torch.empty(0))[0].device).type == "cpu"
            if is_on_host or operation["generator"] is not None:
                raise cause("draws random numbers on the host or from a generator of its own", PASS_NOISE)
        padding.take_up([*read, *written])
        results = _dense(result := self._checked(operation, any([padding.dims(x) for x in (*read, *written)])))
        for length in {length for x in results for length in x.shape} & (padding.proposed.keys() - padding.axes.keys()):
            padding.register(padding.proposed[length])
        padding.hand_on(results)
        for x in results if read and padding.is_window(read[0]) else ():  # a view of a window is one
            if x.untyped_storage() is read[0].untyped_storage():
                padding.windows[x.untyped_storage()] |= (padding.axes.keys() & x.shape) - set(read[0].shape)
        for x in written:
            padding.notes.pop(x.untyped_storage(), None)
        self._footprint.note_results(results, [*read, *written])
        if operation.name in ("_to_copy", "clone") and read and "lengths" in (known := padding.noted(read[0])):
            padding.noted(results[0]).update({"lengths": known["lengths"]} if results[0].itemsize >= 4 else {})
        return result

    def _checked(self, operation: Operation, has_padding: bool) -> Any:
        padding = self._padding
        if _waits(operation):
            if has_padding:
                raise cause("waits for the GPU", DO_IT_OUTSIDE)
            self.causes.append(cause("waits for the GPU", DO_IT_OUTSIDE))
        shapes = _SHAPES | _BOUNDS.get(operation.name, set()) | {"index", "steps"}
        lengths = [x for x in tree_leaves([operation[name] for name in shapes]) if type(x) is int]
        has_padding |= any([x in padding.axes or x in padding.proposed for x in lengths])
        if not has_padding:
            result = operation.run()
            if not operation.is_ours and any([padding.dims(x) for x in _dense(result)]):
                self.causes.append(operation.refusal())
            return result
        try:
            if (rule := rule_for(operation)) is None:
                raise operation.refusal()
            if not (self._is_garbled and operation.name.startswith(_MAY_ASSERT)):
                return rule(padding, operation)
        except UnfitError:
            raise
        except CannotReplayError as error:
            self.causes.append(error)
        return self._made_up(operation)

    def _made_up(self, operation: Operation) -> Any:
        """Zeros in place of the result, so that the model's other causes can be found."""
        if operation.is_ours or not operation.tensors:
            raise self.causes[-1]
        self._is_garbled, device = True, operation.tensors[0].device
        arguments = tree_map_only(Tensor, lambda x: torch.empty_like(x, device="meta"), operation.arguments)
        result = operation.run(**arguments)
        if isinstance(result, Tensor) and result is arguments.get("self"):
            return operation["self"]
        return tree_map_only(Tensor, lambda x: torch.zeros(x.shape, dtype=x.dtype, device=device), result)

    def _add_to_trace(self, operation: Operation, result: Any) -> None:
        padding, results = self._padding, _dense(result)
        if padding.buffers is None:
            padding.findings.widths.update(*[x.shape for x in results])
            return
        skipped = _SHAPES | _BOUNDS.get(operation.name, set())
        values = tree_leaves([value for name, value in operation.arguments.items() if name not in skipped])
        numbers: list[object] = [x for x in values if isinstance(x, int | float)]
        if operation.name == "lift_fresh":  # Python's numbers have become a tensor
            numbers += [_digest(x) for x in results if x.is_cpu]
        shapes = [[padding.axis(length) for length in x.shape] for x in results]
        self.trace.append((f"{operation.name} {numbers} {shapes}", model_line()))


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)
