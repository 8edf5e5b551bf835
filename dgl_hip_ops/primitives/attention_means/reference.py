"""Additive attention in torch, with a tensor for each step. Edges are in the order of the CSC."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from dgl_hip_ops.primitives.attention_means.arguments import Attended, Gradients, Scored
from dgl_hip_ops.primitives.common import real_rows as padded
from dgl_hip_ops.primitives.common.sparse import DST, Formats, csr_by
from dgl_hip_ops.primitives.spmm.reference import reduce_rows


class _Edges:
    def __init__(self, scored: Scored, graph: Formats) -> None:
        self.indptr, indices, edge_ids, nnz, _ = csr_by(graph, DST)
        self.rows = torch.repeat_interleave(self.indptr.diff(), output_size=nnz)
        self.ids = torch.arange(nnz, device=indices.device) if edge_ids is None else edge_ids.long()
        ends = torch.stack([scored.sources[indices], scored.destinations[self.rows]], 1)
        self.ends = ends.to(scored.scorers.dtype)  # (nnz, 2, width)
        self.factors = 1 if scored.factors is None else scored.factors[self.ids, :, 0]

    def summed(self, values: Tensor) -> Tensor:
        return reduce_rows(values.flatten(1), self.indptr, "sum", 0).unflatten(1, values.shape[1:]).clone()

    def by_id(self, values: Tensor) -> Tensor:
        return values.index_copy(0, self.ids, values).contiguous()


def attention_means(scored: Scored, graph: Formats) -> Attended:
    edges = _Edges(scored, graph)
    logits = (edges.ends[:, None] * scored.scorers).sum((2, 3))
    scores = leaky_relu(logits, scored.slope)
    top = reduce_rows(scores, edges.indptr, "max", torch.finfo(scores.dtype).min)
    weights = (scores - top[edges.rows]).exp()
    total = edges.summed(weights).masked_fill(edges.indptr.diff()[:, None] == 0, 1)
    sums = edges.summed((weights * edges.factors)[:, :, None] * edges.ends[:, :1])
    return Attended(sums / total[:, :, None], edges.by_id(logits), torch.stack([top, total], 2))


def attention_gradients(
    gradient: Tensor, scored: Scored, attended: Attended, graph: Formats, to_features: bool, real_rows: Tensor | None
) -> Gradients:
    edges = _Edges(scored, graph)
    logits, given, (top, total) = attended.logits[edges.ids], gradient[edges.rows], attended.normalizers.unbind(2)
    attention = (leaky_relu(logits, scored.slope) - top[edges.rows]).exp() / total[edges.rows]
    agreement, centre = (given * edges.ends[:, :1]).sum(2), (gradient * attended.means).sum(2)[edges.rows]
    of_scores = (attention < 1) * attention * (agreement * edges.factors - centre)
    of_logits = torch.where(logits > 0, of_scores, of_scores * scored.slope)[:, :, None, None]

    of_scorers = of_logits * edges.ends[:, None]
    if real_rows is not None:
        of_scorers = of_scorers.where(padded.real_rows(attended.means[..., None], real_rows)[edges.rows], 0)
    of_ends = (of_logits * scored.scorers).sum(1)
    of_sources = of_ends[:, 0] + ((attention * edges.factors)[:, :, None] * given).sum(1)
    features = [x if to_features else x[:0].clone() for x in (edges.by_id(of_sources), edges.summed(of_ends[:, 1]))]
    return Gradients(features[0], features[1], of_scorers.sum(0), edges.by_id((attention * agreement)[:, :, None]))
