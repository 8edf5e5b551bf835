"""Operations that rearrange values. Their rules follow the padded axes into the result."""

import itertools
from typing import Any

from dgl_hip_ops.replay.axes import Axis, Rows, is_padded, is_prefix, joined, length_of, parts_of, product
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation, as_it_is, rule

_END = 2**62  # an end from here on means the whole axis


# These move whole axes.
rule("t transpose permute unsqueeze stack expand detach alias view_as_real view_as_complex _conj _neg_view")(as_it_is)


@rule("squeeze")
def _squeeze(padding: Padding, operation: Operation) -> Any:
    for dim in set(operation.dims()) & set(padding.dims(x := operation["self"])):
        padding.require(f"{length_of(padding.axes[x.shape[dim]])} != 1", "squeezes a batch of one row")
    return operation.run()


@rule("view _unsafe_view _reshape_alias")
def _reshape(padding: Padding, operation: Operation) -> Any:
    """Reshapes, and gives the result's axes the operand's factors in turn. Only an unpadded factor can be split."""
    factors = list(product([factor for length in operation["self"].shape for factor in padding.axis(length)]))
    result = operation.run()
    for length in result.shape if result.numel() else ():
        taken: list[Any] = []
        while length > 1:
            factor = factors.pop(0)
            if isinstance(factor, int) and factor > length and factor % length == 0:
                factors.insert(0, factor // length)
                factor = length
            length, rest = divmod(length, padding.padded(length_of((factor,))))
            if rest:
                raise operation.refusal()
            taken.append(factor)
        padding.register(product(taken))
    return result


@rule("as_strided")
def _strided(padding: Padding, operation: Operation) -> Any:
    """Runs as_strided if the padded axes stay where they are. autograd calls it for a view changed in place."""
    result = operation.run()
    before, after = ({(x.shape[dim], x.stride(dim)) for dim in padding.dims(x)} for x in (operation["self"], result))
    shift = result.storage_offset() - operation["self"].storage_offset()
    if before != after or not all([0 <= shift < stride for _, stride in after]):
        raise operation.refusal()
    return result


@rule("diagonal diagonal_copy diagonal_backward diag_embed")
def _diagonal(padding: Padding, operation: Operation) -> Any:
    result = operation.run()
    square = operation["self"] if operation.name in ("diagonal", "diagonal_copy") else result
    if square.shape[operation["dim1"]] in padding.axes and operation["offset"]:
        raise operation.refusal()
    if padding.axes.get(square.shape[operation["dim1"]]) != padding.axes.get(square.shape[operation["dim2"]]):
        raise operation.refusal()
    return result


@rule("arange")
def _arange(padding: Padding, operation: Operation) -> Any:
    result = operation.run()
    axis = padding.proposed.get(len(result)) or padding.axis(len(result))
    if not is_prefix(axis) or operation["start"] in padding.axes:
        raise operation.refusal()
    padding.register(axis)
    return result


@rule("cat")
def _cat(padding: Padding, operation: Operation) -> Any:
    result = operation.run()
    parts = [padding.axis(x.shape[operation["dim"]]) for x in operation["tensors"] if x.ndim == result.ndim]
    padding.register(joined(parts))
    return result


@rule("repeat")
def _repeat(padding: Padding, operation: Operation) -> Any:
    repeats, shape = operation["repeats"], operation["self"].shape
    for times, length in zip(repeats, (1,) * (len(repeats) - len(shape)) + shape, strict=True):
        padding.register(product((*(padding.proposed.get(times) or padding.axis(times)), *padding.axis(length))))
    return operation.run()


@rule("constant_pad_nd")
def _pad(padding: Padding, operation: Operation) -> Any:
    amounts, shape = operation["pad"], operation["self"].shape
    for length, before, after in zip(shape[::-1], amounts[::2], amounts[1::2], strict=False):
        if length in padding.axes:
            if min(before, after) < 0 or {before, after} & padding.axes.keys():
                raise operation.refusal()
            padding.register(joined([product((before,)), padding.axes[length], product((after,))]))
    return operation.run()


def _between(padding: Padding, axis: Axis, start: int, end: int) -> Axis | None:
    """The parts of a joined axis between two of their boundaries."""
    parts = parts_of(axis) if is_padded(axis) else ()
    bounds = [0, *itertools.accumulate([padding.padded(length_of(part)) for part in parts])]
    return (
        joined(parts[bounds.index(start) : bounds.index(end)]) if {start, end} <= set(bounds) and start < end else None
    )


def _piece(padding: Padding, operation: Operation, length: int, start: int, end: int) -> Axis:
    """The axis of a slice, as Python gives its bounds. It may start at a fixed place, or where two parts meet."""
    axis, limit = padding.axis(length), padding.proposed.get(end) or padding.axes.get(end)
    if (part := _between(padding, axis, start, min(end, length))) is not None:
        return part
    if start < 0 or start in padding.axes or (is_padded(axis) and not is_prefix(axis)):
        raise operation.refusal()
    what = "takes more rows than it has"
    if end >= _END or (end < 0 and is_padded(axis)):
        limit, start = axis, start - min(end, 0)
    elif limit is None:
        padding.require(f"{length_of(axis)} >= {end}", what)
        return product((max(end - start, 0),))
    else:
        padding.require(f"{length_of(axis)} >= {length_of(limit)}", what)
    if not is_prefix(limit) or length < end < _END or (start and len(limit) > 1):
        raise operation.refusal()
    padding.require(f"{length_of(limit)} >= {start}", what)
    first: Any = limit[0]
    return (Rows(first.position, first.offset - start), *limit[1:])


@rule("slice")
def slices(padding: Padding, operation: Operation) -> Any:
    """Takes a slice. A longer tensor's first rows are a window: its spare rows are real, and may not be written."""
    x, end = operation["self"], _END if operation["end"] is None else operation["end"]
    length, start = x.shape[operation["dim"]], operation["start"] or 0
    if not {length, start, end} & {*padding.axes, *padding.proposed}:
        return operation.run()
    if operation["step"] != 1:
        raise operation.refusal()
    padding.register(_piece(padding, operation, length, start, end))
    result = operation.run()
    if end < length and not _between(padding, padding.axis(length), start, end):
        padding.windows.setdefault(x.untyped_storage(), set()).add(result.shape[operation["dim"]])
    return result


@rule("split unsafe_split split_with_sizes unsafe_split_with_sizes")
def _split(padding: Padding, operation: Operation) -> Any:
    pieces, length = operation.run(), operation["self"].shape[dim := operation["dim"]]
    ends = list(itertools.accumulate([piece.shape[dim] for piece in pieces]))
    if {length, *ends} & padding.axes.keys():
        for start, end in zip([0, *ends], ends, strict=False):
            if (part := _between(padding, padding.axis(length), start, end)) is None:
                raise operation.refusal()
            padding.register(part)
    return pieces


@rule("select")
def _select(padding: Padding, operation: Operation) -> Any:
    """Takes one row. Counted from the end it is a copy, which will do for an argument's ids, as they are only read."""
    x, dim, index = operation["self"], operation["dim"], operation["index"]
    axis = padding.axis(x.shape[dim])
    if index in padding.axes or index in padding.proposed or (is_padded(axis) and not is_prefix(axis)):
        raise operation.refusal()
    if not is_padded(axis):
        return operation.run()
    if index < 0 and (x.is_floating_point() or "argument" not in padding.noted(x)):
        raise operation.refusal()
    padding.require(f"{length_of(axis)} > {max(index, -index - 1)}", "takes more rows than it has")
    if index >= 0:
        return operation.run()
    return x.index_select(dim, padding.number(f"{length_of(axis)} - {-index}").view(1)).squeeze(dim)


@rule("slice_backward select_backward")
def _into_zeros(padding: Padding, operation: Operation) -> Any:
    """Masks a window's gradient, whose spare rows would reach the real rows behind them."""
    gradient, dim = operation["grad_output"], operation["dim"]
    is_window = operation.name == "slice_backward" and gradient.shape[dim] in padding.axes.keys() - {
        operation["input_sizes"][dim]
    }
    return operation.run(grad_output=padding.zeroed(gradient)[0]) if is_window else operation.run()
