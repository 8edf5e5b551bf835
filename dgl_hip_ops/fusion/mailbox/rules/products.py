"""Dense layers, and products of matrices."""

import math
import string
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.mailbox.refusal import NeedsBucketsError, require
from dgl_hip_ops.fusion.mailbox.rules.reductions import total
from dgl_hip_ops.fusion.mailbox.rules.table import Call, rule
from dgl_hip_ops.fusion.mailbox.values import Messages, Pending, Value, cast
from dgl_hip_ops.primitives.common.precision import autocast_dtype

_MAX_WIDENING = 8  # of a product against its messages. The backward pass stores it, where buckets do not.


@rule("linear")
def _linear(call: Call, input: Value, weight: Any, bias: Any = None) -> Any:
    require(call.values == [input] and (input.axis or 0) < input.ndim - 1 and (bias is None or bias.ndim <= 1))
    return call.run(input.axis)


@rule("gru_cell lstm_cell rnn_tanh_cell rnn_relu_cell")
def _recurrent_cell(call: Call, input: Value, state: Any, *_: Any) -> Any:
    require(call.values == [input, *(state if isinstance(state, tuple | list) else [state])])
    require(all([x.axis is None and x.ndim == 2 for x in call.values]))
    return call.run(None)


@rule("matmul __matmul__ mm bmm")
def _matmul(call: Call, input: Any, other: Any) -> Any:
    if isinstance(other, Tensor) and other.ndim <= 2:
        return _linear(call, input, other)
    require(input.ndim == other.ndim >= 3)
    batch = string.ascii_uppercase[: input.ndim - 2]
    return _contract(call, [f"{batch}ij", f"{batch}jk"], f"{batch}ik", [input, other])


@rule("einsum")
def _einsum(call: Call, equation: str, *operands: Any) -> Any:
    inputs, output = equation.replace(" ", "").split("->")
    require("." not in equation)
    return _contract(call, inputs.split(","), output, operands[0] if type(operands[0]) in (tuple, list) else operands)


def _contract(call: Call, inputs: list[str], output: str, operands: Any) -> Any:
    """An einsum that keeps the nodes apart."""
    pairs, nodes = list(zip(inputs, operands, strict=True)), output[0]
    ragged = {letters[x.axis] for letters, x in pairs if isinstance(x, Value) and x.axis}
    messages = ragged.pop() if ragged else ""
    require(not ragged)
    for letters, x in pairs:
        require(len(set(letters)) == len(letters) == x.ndim)
        require(letters[0] == nodes if isinstance(x, Value) else nodes not in letters)
        require(not messages or messages not in letters or (isinstance(x, Value) and x.axis))
    if messages and len(call.values) > 1:
        require(len(pairs) == 2)
        return _of_two_values(call, pairs, output, messages)
    require(not messages or messages in output)
    call.function, call.args, call.kwargs = torch.einsum, (f"{','.join(inputs)}->{output}", *operands), {}
    return call.run(output.index(messages) if messages else None)


def _of_two_values(call: Call, pairs: list[tuple[str, Value]], output: str, messages: str) -> Value:
    """Multiplies and sums. A batched product would take a tiny matrix for each edge, and copy its node's to each."""
    summed = [x for x in dict.fromkeys(pairs[0][0] + pairs[1][0]) if x not in output and x != messages]
    order, relation = [*output, *[messages] * (messages not in output), *summed], call.segments.relation
    axis, dtype = order.index(messages), _product_type(pairs[0][1], pairs[1][1])
    lhs, rhs = (Value(_lined_up(cast(x.tensor, dtype), letters, order), x.axis and axis) for letters, x in pairs)
    width = math.prod(map(max, lhs.tensor.shape[1:], rhs.tensor.shape[1:]))
    widest = max([x.tensor.shape[1:].numel() for x in (lhs, rhs) if x.axis])
    require(width <= _MAX_WIDENING * widest and len(summed) <= 1, "would need too much memory")
    product = Pending(relation, "mul", lhs, rhs, axis)
    if not summed:
        return product if messages in output else Value(total(call, product, "sum", dtype), None)
    if (dots := product.dots(dtype)) is None:
        raise NeedsBucketsError("sums over an axis that only one factor has")
    sums = Messages(dots.squeeze(-1), axis)
    return sums if messages in output else Value(total(call, sums, "sum", dtype), None)


def _lined_up(tensor: Tensor, letters: str, order: list[str]) -> Tensor:
    """A view with a dimension for each letter of the order."""
    permuted = tensor.permute([letters.index(x) for x in order if x in letters])
    return permuted[tuple([slice(None) if x in letters else None for x in order])]


def _product_type(lhs: Value, rhs: Value) -> torch.dtype:
    if (lower := autocast_dtype("cuda")) and all(
        [x.dtype.is_floating_point and x.dtype.itemsize < 8 for x in (lhs, rhs)]
    ):
        return lower
    require(lhs.dtype is rhs.dtype and lhs.dtype.is_floating_point, "needs floats of one type")
    return lhs.dtype
