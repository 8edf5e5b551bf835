"""Message passing over all relations at once. Features come in lists, by node or edge type."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph, PerType, split_like
from dgl_hip_ops.graph.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.graph.transforms import as_one_relation
from dgl_hip_ops.primitives.common.checks import check_features
from dgl_hip_ops.primitives.common.message import Message, message_shape
from dgl_hip_ops.primitives.common.sparse import DST

_VALUES_AN_EDGE = 12  # the three formats of a relation have six int64 an edge, which is as much as 12 floats


def _operands(graph: Graph, message: Message, lhs: PerType, rhs: PerType, etype: int) -> tuple[Tensor, ...]:
    """That relation's one or two operands, or none if it has no edges and lacks one."""
    keys, (op, lhs_target, rhs_target, *_) = (*graph.endpoints[etype], etype), message
    operands: Any = (lhs[keys[lhs_target]],) if op == "copy" else (lhs[keys[lhs_target]], rhs[keys[rhs_target]])
    if all([operand is not None for operand in operands]):
        return tuple(operands)
    if graph.relations[etype].num_edges:
        raise InputError(f"an operand is missing for relation {etype}")
    return ()


def pass_on_each(graph: Graph, message: Message, lhs: PerType, rhs: PerType) -> Iterator[Tensor | None]:
    """Each relation's (rows, *F) result; None for one that has no edges and lacks an operand."""
    for etype, relation in enumerate(graph.relations):
        operands = _operands(graph, message, lhs, rhs, etype)
        yield pass_messages(relation, message, *operands) if operands else None


def _reduce_alike(graph: Graph, message: Message, operands: dict[int, tuple[Tensor, ...]]) -> Iterator[Tensor]:
    """Partial results that cover these relations, which end at one node type and have operands alike.

    Each costs a row for every destination, and a max keeps it for the backward pass. So where copying the edges and
    the operands takes less memory, the relations are joined and give one result.
    """
    etypes, columns = tuple(operands), []
    for place, target in enumerate((message.lhs_target, message.rhs_target)[: len(operands[etypes[0]])]):
        by_type = {(*graph.endpoints[etype], etype)[target]: operands[etype][place] for etype in etypes}
        columns.append([by_type[key] for key in sorted(by_type)])
    first = columns[0][0]
    width = math.prod(message_shape(message.op, first, columns[1][0] if columns[1:] else None))
    apart = (len(etypes) - 1) * graph.relations[etypes[0]].sizes[DST] * width
    copied = sum([part.numel() for parts in columns if len(parts) > 1 for part in parts])
    relations = [graph.relations[etype] for etype in etypes]
    is_lent = any([relation.lends_csr(DST) for relation in relations])  # a joined copy would miss a write
    if is_lent or apart <= copied + _VALUES_AN_EDGE * sum([relation.num_edges for relation in relations]):
        yield from (pass_messages(graph.relations[etype], message, *operands[etype]) for etype in etypes)
        return
    for etype in etypes:
        for operand, name, target in zip(operands[etype], ("lhs", "rhs"), message[1:3], strict=False):
            check_features(name, operand, graph.relations[etype].sizes[target], graph.device)
    yield pass_messages(as_one_relation(graph, etypes), message, *map(graph.cat, columns))


def reduce_all(graph: Graph, message: Message, lhs: PerType, rhs: PerType) -> list[Tensor | None]:
    """The sum, max or min over all relations into each node type. The first relation wins ties."""
    groups: dict[tuple[Any, ...], dict[int, tuple[Tensor, ...]]] = {}
    for etype, pair in enumerate(graph.endpoints):
        if operands := _operands(graph, message, lhs, rhs, etype):
            groups.setdefault((pair[DST], *[(x.dtype, x.shape[1:]) for x in operands]), {})[etype] = operands
    totals: list[Tensor | None] = [None] * len(graph.num_nodes)
    parts = ((kind[0], part) for kind, group in groups.items() for part in _reduce_alike(graph, message, group))
    for node_type, part in parts:
        total = totals[node_type]
        if total is None:
            totals[node_type] = part
        elif (total.shape, total.dtype) != (part.shape, part.dtype):
            raise InputError(
                f"messages into one node type must be alike, "
                f"but are {total.dtype} {tuple(total.shape[1:])} and {part.dtype} {tuple(part.shape[1:])}"
            )
        elif message.reduce == "sum":
            totals[node_type] = total + part
        else:
            totals[node_type] = part.where(part > total if message.reduce == "max" else part < total, total)
    return totals


def softmax_all(graph: Graph, logits: Sequence[Tensor]) -> list[Tensor]:
    """Normalises (nnz, *F) logits across all relations into a node. Those alike share the launches."""
    groups: dict[object, list[int]] = {}
    kind_into: dict[int, object] = {}
    for etype, (relation, values) in enumerate(zip(graph.relations, logits, strict=True)):
        check_features("logits", values, relation.num_edges, relation.device)
        kind = (values.dtype, tuple(values.shape[1:]))
        if (other := kind_into.setdefault(graph.endpoints[etype][DST], kind)) != kind:
            raise InputError(f"logits into one node type must be alike, but are {other} and {kind}")
        groups.setdefault(kind, []).append(etype)
    weights = list(logits)
    for etypes in groups.values():
        parts = [logits[etype] for etype in etypes]
        joint = softmax_by_destination(as_one_relation(graph, tuple(etypes)), torch.cat(parts))
        for etype, part in zip(etypes, split_like(joint, parts), strict=True):
            weights[etype] = part.clone() if len(parts) > 1 else part  # a view could not be changed in place
    return weights
