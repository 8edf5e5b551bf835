"""Message passing over all relations at once. Features come in lists, by node or edge type."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph, split_like
from dgl_hip_ops.graph.transforms import flatten
from dgl_hip_ops.ops.adjacency import DST, Adjacency
from dgl_hip_ops.ops.checks import check_features
from dgl_hip_ops.ops.delivery import EDGE, Message
from dgl_hip_ops.ops.edge_softmax import softmax_by_destination
from dgl_hip_ops.ops.messages import check_and_send

PerType = Sequence[Tensor | None]


def send_each(graph: Graph, message: Message, lhs: PerType, rhs: PerType) -> Iterator[Tensor | None]:
    """Each relation's result; None for one that has no edges and lacks an operand."""
    for etype, (relation, pair) in enumerate(zip(graph.relations, graph.ends, strict=True)):
        left = lhs[etype if message.lhs_at == EDGE else pair[message.lhs_at]]
        right = left if message.op == "copy" else rhs[etype if message.rhs_at == EDGE else pair[message.rhs_at]]
        if left is not None and right is not None:
            yield check_and_send(relation, message, left, right)
        elif relation.num_edges:
            raise InputError(f"an operand is missing for relation {etype}")
        else:
            yield None


def reduce_all(graph: Graph, message: Message, lhs: PerType, rhs: PerType) -> list[Tensor | None]:
    """The sum, max or min over all relations into each node type. The first relation wins ties."""
    totals: list[Tensor | None] = [None] * len(graph.counts)
    for (_, node_type), part in zip(graph.ends, send_each(graph, message, lhs, rhs), strict=True):
        total = totals[node_type]
        if total is None or part is None:
            totals[node_type] = total if part is None else part
        elif (total.shape, total.dtype) != (part.shape, part.dtype):
            raise InputError(
                f"messages into one node type must be alike, "
                f"but are {total.dtype} {tuple(total.shape[1:])} and {part.dtype} {tuple(part.shape[1:])}"
            )
        elif message.reducer == "sum":
            totals[node_type] = total + part
        else:
            totals[node_type] = part.where(part > total if message.reducer == "max" else part < total, total)
    return totals


def softmax_all(graph: Graph, logits: Sequence[Tensor]) -> list[Tensor]:
    """Normalises across all relations into a node. Relations with logits alike share the launches."""
    groups: dict[object, list[int]] = {}
    kind_into: dict[int, object] = {}
    for etype, (relation, values) in enumerate(zip(graph.relations, logits, strict=True)):
        check_features("logits", values, relation.num_edges, relation.device)
        kind = (values.dtype, tuple(values.shape[1:]))
        if (other := kind_into.setdefault(graph.ends[etype][DST], kind)) != kind:
            raise InputError(f"logits into one node type must be alike, but are {other} and {kind}")
        groups.setdefault(kind, []).append(etype)
    weights = list(logits)
    for etypes in groups.values():
        parts = [logits[etype] for etype in etypes]
        joint = softmax_by_destination(_as_one(graph, tuple(etypes)), torch.cat(parts))
        for etype, part in zip(etypes, split_like(joint, parts), strict=True):
            weights[etype] = part
    return weights


def _as_one(graph: Graph, etypes: tuple[int, ...]) -> Adjacency:
    return graph.cached(("flat", etypes), lambda: flatten(graph, etypes)[0].relations[0])
