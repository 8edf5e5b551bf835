"""Message passing over all relations at once. Features come in lists, by node or edge type."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph, PerType, split_like
from dgl_hip_ops.graph.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.graph.transforms import as_one_relation
from dgl_hip_ops.operators.common.checks import check_features
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE


def pass_on_each(graph: Graph, message: Message, lhs: PerType, rhs: PerType) -> Iterator[Tensor | None]:
    """Each relation's (rows, *F) result; None for one that has no edges and lacks an operand."""
    for etype, (relation, pair) in enumerate(zip(graph.relations, graph.endpoints, strict=True)):
        left = lhs[etype if message.lhs_target == EDGE else pair[message.lhs_target]]
        right = left if message.op == "copy" else rhs[etype if message.rhs_target == EDGE else pair[message.rhs_target]]
        if left is not None and right is not None:
            yield pass_messages(relation, message, left, right)
        elif relation.num_edges:
            raise InputError(f"an operand is missing for relation {etype}")
        else:
            yield None


def reduce_all(graph: Graph, message: Message, lhs: PerType, rhs: PerType) -> list[Tensor | None]:
    """The sum, max or min over all relations into each node type. The first relation wins ties."""
    totals: list[Tensor | None] = [None] * len(graph.num_nodes)
    for (_, node_type), part in zip(graph.endpoints, pass_on_each(graph, message, lhs, rhs), strict=True):
        total = totals[node_type]
        if total is None or part is None:
            totals[node_type] = total if part is None else part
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
            weights[etype] = part
    return weights
