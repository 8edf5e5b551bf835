"""Binary reduce: any operator with any reducer, on top of SpMM and SDDMM. It is differentiable to any order."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.binary_reduce import gradient  # noqa: F401 (registers the gradients)
from dgl_hip_ops.primitives.common.checks import check_features
from dgl_hip_ops.primitives.common.library import may_need_gradient
from dgl_hip_ops.primitives.common.message import MAX_WIDTH, Message, message_shape
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, MAX_COUNT, SRC, Formats
from dgl_hip_ops.primitives.sddmm import sddmm
from dgl_hip_ops.primitives.spmm import spmm, spmm_argmax

_SUM_OF_EDGES = Message("copy", EDGE)


def check_operands(
    lhs: Tensor, rhs: Tensor | None, sizes: tuple[int, int, int], device: torch.device, message: Message
) -> None:
    """Raises unless the operands are (rows of their target, *F) on the device, and broadcast. `sizes` is by target."""
    check_features("lhs", lhs, sizes[message.lhs_target], device)
    if message.op != "copy":
        check_features("rhs", rhs, sizes[message.rhs_target], device)
    if rhs is not None and lhs.dtype is not rhs.dtype:
        raise InputError(f"the operands' data types differ: {lhs.dtype} and {rhs.dtype}")
    if (rhs is not None and lhs.shape != rhs.shape) or not 0 < lhs.numel() <= MAX_WIDTH:
        message_shape(message.op, lhs, rhs)
    check_sizes(sizes)


def check_sizes(sizes: tuple[int, int, int]) -> None:
    """Raises unless the kernels can count that many sources, destinations and edges."""
    if sizes[0] > MAX_COUNT or sizes[1] > MAX_COUNT or sizes[2] > MAX_COUNT:
        raise InputError(f"message passing takes at most {MAX_COUNT} edges or nodes a relation, but got {max(sizes)}")


def targets_written(lhs: Tensor, rhs: Tensor | None, message: Message) -> list[int]:
    """The targets that the call or any of its derivatives writes to. They decide the formats that it needs."""
    targets = [message.out_target]
    if lhs.requires_grad and torch.is_grad_enabled():
        targets.append(message.lhs_target)
    if rhs is not None and rhs.requires_grad and torch.is_grad_enabled():
        targets.append(message.rhs_target)
    if is_dynamo_compiling():  # it may make the numbers symbolic, and some versions then find none of them in a list
        targets = [(SRC, DST, EDGE)[target] for target in targets]
    selects_sources = SRC in targets and message.reduce in ("max", "min")
    return [*targets, EDGE] if message.op == "dot" or message.reduce == "prod" or selects_sources else targets


def binary_reduce(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message) -> Tensor:
    """Passes a message on checked operands, to (rows of the out target, *F), in the formats of `targets_written`."""
    op, lhs_target, rhs_target, out_target, reduce, _, _ = message
    if op == "dot" and (lhs.dim() == 1 or lhs.shape[-1] == 1):
        op, message = "mul", Message("mul", *message[1:])
    if out_target == EDGE:
        return sddmm(lhs, rhs, graph, message, None)
    if op != "dot" and reduce in ("sum", "mean"):
        return spmm(lhs, rhs, graph, message, None)

    needs_gradient = may_need_gradient(lhs) or (rhs is not None and may_need_gradient(rhs))
    if op == "dot" or (reduce == "prod" and needs_gradient):
        lhs, rhs = sddmm(lhs, rhs, graph, Message(op, lhs_target, rhs_target, EDGE), None), None
        message = Message("copy", EDGE, EDGE, *message[3:])
    if reduce == "prod" and needs_gradient:
        return _product(lhs, graph)
    if reduce in ("max", "min") and needs_gradient:
        return spmm_argmax(lhs, rhs, graph, message)[0]
    return spmm(lhs, rhs, graph, message, None)


def _product(values: Tensor, graph: Formats) -> Tensor:
    """Multiplies (nnz, *F) values into the destinations. Zeros are set apart, so that no gradient divides by zero."""
    is_zero = values == 0
    others = spmm(values.masked_fill(is_zero, 1), None, graph, Message("copy", EDGE, reduce="prod"), None)
    # Each vanishing value is 0, but carries a derivative: the sum of one zero, and the product of two.
    vanishing = values.where(is_zero, 0)
    zeros, total, squares = [
        spmm(part, None, graph, _SUM_OF_EDGES, None)
        for part in (is_zero.to(values.dtype), vanishing, vanishing.square())
    ]
    factor = torch.where(zeros == 1, total, torch.where(zeros == 2, (total.square() - squares) / 2, 0))
    return others * factor.masked_fill(zeros == 0, 1)
