"""Takes out of a pass the waits whose answers follow from its arguments: a mask's positions, or the largest id.

A pass on the real batch notes them as questions. Each later batch answers those before its replay, and the answers
are then among its tensors and sizes. So self loops and `int(batch.max())` need no rule of their own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.deferred import Deferred
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.formulas import Argument, Formula, Held, as_answer
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules import Operation
from dgl_hip_ops.torch_compat import schema_of, without_dispatch_modes, without_torch_functions

# These give the same on the real batch as on its padded one. None can assert on the device, as a gather by ids could.
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOGIC = [f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("not", "and", "or")]
_REARRANGEMENTS = ("select", "alias", "detach", "clone", "t", "flip", "stack", "index")
_FOLLOWED = {"max", "sum", "any", "all", *_COMPARISONS, *_LOGIC, *_REARRANGEMENTS}
_MAX_QUESTIONS = 32  # each is a wait before every replay
_UNKNOWN = object()


def _is_dense(x: Tensor) -> bool:
    return type(x) is not Deferred and x.layout is torch.strided and not x.is_cpu


def _view(x: Tensor) -> tuple[Any, ...]:
    return "formula", x.storage_offset(), x.shape, x.stride(), x.dtype


class Questions:
    """Follows how a pass computes tensors from its arguments. A write to a tensor's memory ends what is known of it."""

    def __init__(
        self, padding: Padding, batch: Batch, tensors: Sequence[Tensor], held: Sequence[Tensor], asked: dict[Any, None]
    ) -> None:
        """Starts from the batch's `tensors` or their buffers. On the real batch, it adds its questions to `asked`."""
        self._padding, self._asked, self._tensors = padding, asked, tensors
        self._answers, self._first_count = batch.answers, batch.first_count
        for x in filter(_is_dense, held):
            padding.noted(x)[_view(x)] = Held((x.data_ptr(), *_view(x)), x.detach())
        for index, x in enumerate(tensors):
            padding.noted(x).update({_view(x): Argument(index), "argument": True})

    def _formula(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._padding.noted(value).get(_view(value), _UNKNOWN) if _is_dense(value) else _UNKNOWN
        if isinstance(value, list | tuple):
            items = tuple(map(self._formula, value))
            return _UNKNOWN if any([item is _UNKNOWN for item in items]) else items
        return value

    def follow(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Notes the formula of an operation's result, if its operands have one."""
        name = schema_of(operator).name.removeprefix("aten::")
        if name not in _FOLLOWED or kwargs or not isinstance(result, Tensor) or not _is_dense(result):
            return
        by_ids = name == "index" and any([x is not None and x.dtype is not torch.bool for x in args[1]])
        if not by_ids and (operands := self._formula(args)) is not _UNKNOWN:
            self._padding.noted(result).setdefault(_view(result), Formula(operator, operands))

    def _answer(self, x: Tensor) -> Any:
        """The answer for a mask or a number, as a tensor, or as a size or an int. None if that needs a wait."""
        padding, question = self._padding, self._formula(x)
        if question is _UNKNOWN:
            return None
        if padding.buffers is None:
            with without_dispatch_modes():
                answer = as_answer(x) if question in self._asked or len(self._asked) < _MAX_QUESTIONS else None
            self._asked.update({} if answer is None else {question: None})
            padding.findings.widths.update(answer.shape if isinstance(answer, Tensor) else ())
            return answer
        if question not in self._answers:
            return None
        kind, index = self._answers[question]
        if kind is Tensor:
            return self._tensors[index]
        return padding.lifted(padding.padded(f"s[{self._first_count + index}]"))

    def number(self, x: Tensor) -> Any:
        """The value of a 0-d tensor of whole numbers, as a Size or an int. None if that needs a wait."""
        with without_torch_functions():
            answer = None if x.ndim or x.is_floating_point() or x.is_complex() else self._answer(x)
        return None if answer is None else answer - 1

    def without_masks(self, operation: Operation) -> Operation:
        """The operation, with positions in place of each mask that it indexes by, as far as they are known."""
        if not isinstance(indices := operation["indices"], list | tuple) or any([_is_wide_mask(x) for x in indices]):
            return operation
        replaced = []
        for index, length in zip(indices, operation["self"].shape, strict=False):
            is_mask = index is not None and index.dtype is torch.bool and index.shape[0] == length
            replaced.append(index if not is_mask or (positions := self._answer(index)) is None else positions)
        operation.arguments["indices"] = [*replaced, *indices[len(replaced) :]]
        return operation


def _is_wide_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8) and index.ndim != 1
