"""Supplies the kernels of dgl._sparse_ops, on which programs build autograd functions of their own."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.graph.messages import pass_messages
from dgl_hip_ops.patching import MISSING, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.patches.messages.operands import as_message, only_relation
from dgl_hip_ops.primitives.binary_reduce import check_operands
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.spmm import spmm_argmax


def _operands(op: str, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor | None]:
    """The two operands, detached and not autocast. A copy's operand is on the left."""
    return (rhs if op == "copy_rhs" else lhs).detach(), None if op.startswith("copy") else rhs.detach()


@replaces(MISSING, "dgl._sparse_ops:_gspmm")
def gspmm(stock: Any, gidx: Any, op: str, reduce_op: str, u: Tensor, e: Tensor) -> Any:
    """Reduces messages, without gradients. A max or min also gives the source and the edge of each value, or 0.

    Only DGL's CUDA build has the kernel.
    """
    if type(gidx) is not DeviceIndex:
        return stock(gidx, op, reduce_op, u, e)
    relation, (lhs, rhs) = only_relation(gidx.graph), _operands(op, u, e)
    message = as_message(op, "u", "e", reduce_op, relation.num_edges > 0)
    if reduce_op not in ("max", "min"):
        return pass_messages(relation, message, lhs, rhs), (None, None)
    check_operands(lhs, rhs, relation.sizes, relation.device, message)
    out, low_bits = spmm_argmax(lhs, rhs, relation.formats([DST]), message)
    is_empty = low_bits == -1
    edges = low_bits.masked_fill_(is_empty, 0).view(torch.uint32).to(relation.id_dtype)

    def shaped(ids: Tensor, operand: Tensor) -> Tensor:
        return ids.squeeze(-1) if operand.dim() == 1 < ids.dim() else ids

    arg_u = None
    if op != "copy_rhs":
        arg_u = shaped(relation.ids(SRC)[edges].masked_fill_(is_empty, 0) if relation.num_edges else edges.clone(), u)
    return out, (arg_u, None if op == "copy_lhs" else shaped(edges, e))


@replaces(MISSING, "dgl._sparse_ops:_gsddmm")
def gsddmm(stock: Any, gidx: Any, op: str, lhs: Tensor, rhs: Tensor, lhs_target: str, rhs_target: str) -> Any:
    """Computes a message for each edge, without gradients. Only DGL's CUDA build has the kernel."""
    if type(gidx) is not DeviceIndex:
        return stock(gidx, op, lhs, rhs, lhs_target, rhs_target)
    message = as_message(op, lhs_target, rhs_target, None, True)
    return pass_messages(only_relation(gidx.graph), message, *_operands(op, lhs, rhs))
