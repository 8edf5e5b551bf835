"""Binary reduce, edge softmax and segment reduce."""

import operator

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import gather, pass_messages, softmax_by_destination
from dgl_hip_ops.ops.arrays import Array, kind_of, to_kind, to_torch
from dgl_hip_ops.ops.matrices import Coo, Csr, Matrix, check_matrix
from dgl_hip_ops.primitives import segment_reduce as segments
from dgl_hip_ops.primitives.common.checks import as_ids, check_choice, check_count, check_features
from dgl_hip_ops.primitives.common.message import TARGETS, Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.validate import checked_ids, distinct_ids

_OPERATORS = ("add", "sub", "mul", "div", "dot", "copy")
_REDUCERS = ("sum", "mean", "max", "min", "prod", "none")


def _checked_map(name: str, matrix: Matrix, ids: Array, target: int, limit: int) -> Tensor:
    ids, length = matrix._as_ids(name, ids), matrix._adjacency(by_value=False).sizes[target]
    if ids.shape[0] != length:
        raise InputError(f"{name} must have {length} ids, but has {len(ids)}")
    return checked_ids(ids, name, limit, False)


def _mapped(name: str, matrix: Matrix, operand: Array, target: int, ids: Array | None) -> Array:
    if ids is None or operand is None:
        return operand
    check_features(name, operand, None, matrix._first.device)
    return gather(operand, _checked_map(f"{name}_map", matrix, ids, target, operand.shape[0]))


def _redirected(
    relation: Adjacency, message: Message, lhs: Tensor, rhs: Tensor | None, out_map: Tensor, out_size: int
) -> Tensor:
    """Passes messages, but sends what is bound for row i to row out_map[i] of `out_size`."""
    op, lhs_target, rhs_target, out_target, reduce, *_ = message
    if out_target == EDGE:
        rows = distinct_ids(out_map, "without a reducer out_map")
    else:
        rows = out_map[relation.ids(DST)]
        if DST not in (lhs_target, rhs_target):
            return pass_messages(
                Adjacency.from_coo(relation.ids(SRC), rows, relation.sizes[SRC], out_size), message, lhs, rhs
            )
    values = pass_messages(relation, Message(op, lhs_target, rhs_target, EDGE), lhs, rhs)
    return pass_messages(Adjacency.grouping(rows, out_size), Message("copy", EDGE, reduce=reduce), values)


def binary_reduce(
    matrix: Coo | Csr,
    op: str,
    reducer: str,
    lhs: Array,
    rhs: Array | None = None,
    *,
    lhs_target: str = "u",
    rhs_target: str = "e",
    lhs_map: Array | None = None,
    rhs_map: Array | None = None,
    out_map: Array | None = None,
    out_size: int | None = None,
) -> Array:
    """Computes out[v] = reducer over the entries e = (u, v) of op(lhs[lhs_target], rhs[rhs_target]).

    `op` is add, sub, mul, div, dot (over the last axis) or copy (of lhs). `reducer` is sum, mean,
    max, min or prod, or none for a result on each entry. A target is "u" (the row), "v" (the column)
    or "e" (the entry's position). Feature axes broadcast as in NumPy.

    An operand with a map is read at map[target]. With `out_map`, what is bound for i goes to row
    out_map[i] of `out_size` rows. A row that gets nothing is 0, or 1 for prod. Max and min skip NaN,
    and the first of equals gets the gradient. Deterministic, and differentiable more than once.
    """
    check_matrix(matrix, Coo, Csr)
    check_choice("op", op, _OPERATORS)
    check_choice("reducer", reducer, _REDUCERS)
    check_choice("lhs_target", lhs_target, TARGETS)
    check_choice("rhs_target", rhs_target, TARGETS)
    if (out_map is None) != (out_size is None):
        raise InputError("out_map and out_size must be given together")
    targets = TARGETS[lhs_target], TARGETS[rhs_target]
    message = Message(op, *targets, EDGE) if reducer == "none" else Message(op, *targets, DST, reducer)
    left = _mapped("lhs", matrix, to_torch(lhs), message.lhs_target, lhs_map)
    right = None if op == "copy" else _mapped("rhs", matrix, to_torch(rhs), message.rhs_target, rhs_map)
    if out_size is None:
        return to_kind(pass_messages(matrix._adjacency(), message, left, right), kind_of(lhs))
    check_count("out_size", size := operator.index(out_size), matrix._first.dtype)
    rows = _checked_map("out_map", matrix, out_map, message.out_target, size)
    return to_kind(_redirected(matrix._adjacency(), message, left, right, rows, size), kind_of(lhs))


def edge_softmax(matrix: Coo | Csr, logits: Array) -> Array:
    """Softmax over the entries of each column, for each feature. `logits` has a row for each entry.

    Stable for any finite logits; -inf gets weight 0. Deterministic, and differentiable more than once.
    """
    check_matrix(matrix, Coo, Csr)
    return to_kind(softmax_by_destination(matrix._adjacency(), to_torch(logits)), kind_of(logits))


def segment_reduce(values: Array, lengths: Array, reducer: str = "sum", *, return_winners: bool = False) -> Array:
    """Reduces each run of `lengths[i]` rows by sum, mean, max or min. An empty run gives 0.

    Max and min skip NaN. With `return_winners` they also return the row that each value came from:
    the first of equals, or -1 if there is none. Deterministic, and differentiable more than once.
    """
    kind, values = kind_of(values), to_torch(values)
    check_choice("reducer", reducer, ("max", "min") if return_winners else segments.REDUCERS)
    ids = as_ids("lengths", to_torch(lengths))
    if isinstance(lengths, (list, tuple)) and isinstance(values, Tensor):  # torch 2.8 cannot trace a union
        ids = ids.to(values.device)
    out, argmax = segments.segment_reduce(values, ids, reducer, return_winners)
    return to_kind(out, kind) if argmax is None else (to_kind(out, kind), to_kind(argmax, kind))
