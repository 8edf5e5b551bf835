"""Gathers and scatters. A spare index is replaced by one that is in range, and what it would write is discarded."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.replay.axes import is_prefix, length_of
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation, rule


def _is_closed(padding: Padding, index: Tensor, length: int) -> bool:
    """Whether the index is one end of a graph's edges, and so leads from spare rows only to spare rows."""
    return padding.noted(index).get("ids") == (index.shape, length)


def _within(padding: Padding, index: Tensor, rows: Tensor | int, room: int, wraps: bool) -> Tensor:
    """The index into the first `rows` of so much room. If it `wraps`, a negative one counts back from the last of them.

    One that is out of range is put beyond the room, so that torch refuses it as it would without spare rows.
    A self-test takes row 0 for it, since on a GPU that refusal ends the context.
    """
    beyond = padding.scalar(room if padding.findings.is_verified else 0, index)
    if wraps:
        index = torch.where(index < 0, index + rows, index)
        index = torch.where(index < 0, beyond, index)
    return torch.where(index < rows, index, beyond)


def _checked(padding: Padding, operation: Operation, index: Tensor, length: int, wraps: bool) -> Tensor:
    """The index into the real rows of an axis of that length."""
    if length not in padding.axes:
        return index
    if not is_prefix(padding.axes[length]):
        raise operation.refusal()
    return _within(padding, index, padding.number(length_of(padding.axes[length])), length, wraps)


def _unexpanded(padding: Padding, index: Tensor) -> Tensor:
    """The index without the columns that `expand` gave it, which would cost a copy as large as the features."""
    for dim, length in enumerate(index.shape):
        if length > 1 and not index.stride(dim) and length not in padding.axes:
            index = index.narrow(dim, 0, 1)
    return index


def _with_spare(padding: Padding, index: Tensor, spare: int) -> Tensor:
    """The index with that value in its spare places."""
    return padding.filled(_unexpanded(padding, index), spare).expand(index.shape)


def _in_range(padding: Padding, operation: Operation, index: Tensor, length: int, wraps: bool = False) -> Tensor:
    """The index with its spare places in range. They differ, since torch's gradients take equal ones in turn."""
    if _is_closed(padding, index, length):
        return index
    shape, index = index.shape, _unexpanded(padding, index)
    notes, key = padding.noted(index), ("in range", index.storage_offset(), index.shape, index.stride(), length, wraps)
    if key not in notes:
        index = _checked(padding, operation, index, length, wraps)
        if not (dims := padding.dims(index)):
            return index.expand(shape)
        spread = padding.positions(index.shape[dims[0]], max(length, 1), index).view(
            -1, *[1] * (index.ndim - dims[0] - 1)
        )
        notes[key] = torch.where(padding.mask(index), index, spread)
    return notes[key].expand(shape)


def _must_line_up(padding: Padding, operation: Operation) -> None:
    """Refuses a gather or scatter whose index is shorter than another operand along a padded axis."""
    index, dim = operation["index"], operation.dims()[0]
    for x in (operation["self"], operation["src"]):
        for at, lengths in enumerate(zip(index.shape, x.shape, strict=True) if isinstance(x, Tensor) else ()):
            if (at != dim or x is operation["src"]) and len(set(lengths)) > 1 and padding.axes.keys() & lengths:
                raise operation.refusal()


@rule("index_select gather")
def _gather(padding: Padding, operation: Operation) -> Any:
    if operation.name == "gather":
        _must_line_up(padding, operation)
    return operation.run(
        index=_in_range(padding, operation, operation["index"], operation["self"].shape[operation["dim"]])
    )


@rule("embedding")
def _embedding(padding: Padding, operation: Operation) -> Any:
    return operation.run(indices=_in_range(padding, operation, operation["indices"], len(operation["weight"])))


@rule("embedding_dense_backward")
def _embedding_gradient(padding: Padding, operation: Operation) -> Any:
    if operation["scale_grad_by_freq"]:
        raise operation.refusal()
    indices = _in_range(padding, operation, operation["indices"], operation["num_weights"])
    return operation.run(grad_output=padding.zeroed(operation["grad_output"])[0], indices=indices)


def _all_in_range(padding: Padding, operation: Operation) -> list[Tensor | None]:
    pairs = zip(operation["indices"], operation["self"].shape, strict=False)
    return [None if index is None else _in_range(padding, operation, index, length, True) for index, length in pairs]


@rule("index _unsafe_index")
def _index(padding: Padding, operation: Operation) -> Any:
    return operation.run(indices=_all_in_range(padding, operation))


def _carries(padding: Padding, values: Any, indices: list[Tensor]) -> bool:
    """Whether the values have a spare place for each spare index."""
    lengths = {index.shape[dim] for index in indices for dim in padding.dims(index)}
    return isinstance(values, Tensor) and lengths <= set(values.shape)


def _through_a_spare_row(padding: Padding, operation: Operation, dim: int, index: Tensor, run: Any) -> Tensor:
    """Calls `run(self, index)` with each spare index leading to a row that is not real. It may have to add one."""
    x, length = operation["self"], operation["self"].shape[dim]
    if length in padding.axes:
        return run(x, _with_spare(padding, index, length - 1))
    wraps = "index_put" in operation.name
    index = _within(padding, _unexpanded(padding, index), length, length + 1, wraps).expand(index.shape)
    longer = torch.cat([x, x.new_zeros(*x.shape[:dim], 1, *x.shape[dim + 1 :])], dim)
    result = run(longer, _with_spare(padding, index, length))
    result = result.narrow(dim, 0, length)
    return x.copy_(result) if operation.name.endswith("_") else result.clone(memory_format=torch.contiguous_format)


@rule("index_add index_copy index_fill index_reduce scatter scatter_add scatter_reduce")
def _scatter(padding: Padding, operation: Operation) -> Any:
    dim, name = operation.dims()[0], "source" if operation.name.startswith("index") else "src"
    if name == "src":
        _must_line_up(padding, operation)
    given, length = operation["index"], operation["self"].shape[dim]
    index = _in_range(padding, operation, given, length)
    if _is_closed(padding, given, length) or (dim if name == "src" else 0) not in padding.dims(index):
        return operation.run(index=index)
    if "add" in operation.name:
        return operation.run(index=index, **{name: padding.zeroed(operation[name])[0]})
    return _through_a_spare_row(padding, operation, dim, index, lambda x, at: operation.run(self=x, index=at))


@rule("index_put _index_put_impl _unsafe_index_put")
def _index_put(padding: Padding, operation: Operation) -> Any:
    indices, x = _all_in_range(padding, operation), operation["self"]
    leaking = [
        dim
        for dim, given in enumerate(operation["indices"])
        if given is not None and padding.dims(given) and not _is_closed(padding, given, x.shape[dim])
    ]
    if not leaking:
        return operation.run(indices=indices)
    if operation["accumulate"] and _carries(
        padding, operation["values"], [operation["indices"][dim] for dim in leaking]
    ):
        return operation.run(indices=indices, values=padding.zeroed(operation["values"])[0])
    dim, index = leaking[0], indices[leaking[0]]
    assert index is not None
    if not _carries(padding, index, [operation["indices"][other] for other in leaking]):
        raise operation.refusal()
    return _through_a_spare_row(
        padding,
        operation,
        dim,
        index,
        lambda x, at: operation.run(self=x, indices=[*indices[:dim], at, *indices[dim + 1 :]]),
    )
