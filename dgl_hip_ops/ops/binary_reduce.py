"""Binary reduce: gspmm and gsddmm in one."""

import operator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.ops import compiled
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.arrays import Array, kind_of, to_kind, to_torch
from dgl_hip_ops.ops.checks import as_ids, check_choice, check_count, check_features, check_ranges
from dgl_hip_ops.ops.delivery import EDGE, PLACES, Message, message_shape, rows_at
from dgl_hip_ops.ops.matrices import Coo, Csr, check_matrix, repacked, unpacked
from dgl_hip_ops.ops.messages import check_and_send, gather, send

_OPERATORS = ("add", "sub", "mul", "div", "dot", "copy")
_REDUCERS = ("sum", "mean", "max", "min", "prod", "none")


def _check_map(name: str, ids: Tensor, length: int, limit: int) -> None:
    if len(ids) != length:
        raise InputError(f"{name} must have {length} ids, but has {len(ids)}")
    check_ranges([(name, ids, limit)])


def _mapped(name: str, edges: Adjacency, data: Any, place: int, ids: Tensor | None) -> Any:
    if ids is None or data is None:
        return data
    check_features(name, data, None, edges.device)
    _check_map(f"{name}_map", ids, rows_at(edges, place), len(data))
    return gather(data, ids)


def _run(
    edges: Adjacency, words: list[str], maps: list[Tensor | None], out_size: int, lhs: Tensor, rhs: Tensor | None
) -> Tensor:
    op, reducer, lhs_at, rhs_at = words[0], words[1], PLACES[words[2]], PLACES[words[3]]
    lhs, rhs, out_map = (
        _mapped("lhs", edges, lhs, lhs_at, maps[0]),
        _mapped("rhs", edges, rhs, rhs_at, maps[1]),
        maps[2],
    )
    message = Message(op, lhs_at, rhs_at, EDGE) if reducer == "none" else Message(op, lhs_at, rhs_at, DST, reducer)
    if out_map is None:
        return check_and_send(edges, message, lhs, rhs)

    check_count("out_size", out_size, out_map.dtype)
    _check_map("out_map", out_map, rows_at(edges, message.out_at), out_size)
    if reducer != "none" and DST not in (lhs_at, rhs_at):
        redirected = Adjacency.from_coo(edges.ids(SRC), out_map[edges.ids(DST)], edges.count(SRC), out_size)
        return check_and_send(redirected, message, lhs, rhs)
    values = check_and_send(edges, Message(op, lhs_at, rhs_at, EDGE), lhs, rhs)
    if reducer != "none":
        return check_and_send(
            Adjacency.grouping(out_map[edges.ids(DST)], out_size), Message("copy", EDGE, reducer=reducer), values, None
        )
    placed = Adjacency.grouping(out_map, out_size)
    if len(repeated := (placed.degrees(DST) > 1).nonzero()):
        raise InputError(f"without a reducer out_map must not repeat an id, but repeats {int(repeated[0])}")
    return send(placed, Message("copy", EDGE), values)


@compiled.recipe
def reduce(words: list[str], indices: list[Any], sizes: list[int], operands: list[Tensor]) -> list[Tensor]:
    edges = repacked(words[0], indices, sizes)._edges
    return [_run(edges, words[1:], indices[2:], sizes[2], operands[0], operands[1] if len(operands) > 1 else None)]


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
    """out[v] = reducer over the entries e = (u, v) of op(lhs[lhs_target], rhs[rhs_target]).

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
    check_choice("lhs_target", lhs_target, PLACES)
    check_choice("rhs_target", rhs_target, PLACES)
    if (out_map is None) != (out_size is None):
        raise InputError("out_map and out_size must be given together")
    kind, lhs, rhs = kind_of(lhs), to_torch(lhs), None if op == "copy" else to_torch(rhs)
    named_maps = {"lhs_map": lhs_map, "rhs_map": rhs_map, "out_map": out_map}
    maps = [None if ids is None else as_ids(name, to_torch(ids), matrix._first) for name, ids in named_maps.items()]
    words = [op, reducer, lhs_target, rhs_target]
    if out_size is None:
        out_size = matrix._second.shape[0] if reducer == "none" else matrix.num_cols
    if not torch.compiler.is_compiling():
        return to_kind(_run(matrix._edges, words, maps, operator.index(out_size), lhs, rhs), kind)
    word, tensors, sizes = unpacked(matrix)
    operands = [lhs] if rhs is None else [lhs, rhs]
    return compiled.apply(
        ["reduce", word, *words], tensors + maps, [*sizes, out_size], operands, (out_size, *message_shape(op, lhs, rhs))
    )
