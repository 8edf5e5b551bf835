"""One hop of layer-neighbour sampling (LABOR)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Edges, Graph, PerType
from dgl_hip_ops.primitives.common.checks import as_fanout
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.sample_labor import sample_labor
from dgl_hip_ops.primitives.select_edges import unlisted_keys
from dgl_hip_ops.sampling.neighbors import Rule, seeded_rows


def sample_labors(
    graph: Graph, seeds: PerType, fanouts: Sequence[int], rule: Rule, rounds: int, noise: Noise, by_position: bool
) -> tuple[list[Edges], list[Tensor]]:
    """Samples by LABOR from each type's (n,) seeds: each relation's edges and importances, empty if all are alike.

    The edges are in the order of the seeds. With `by_position`, a seed is given as its position among them.
    """
    edges, importances = [], []
    for etype, (csr, rows) in enumerate(seeded_rows(graph, seeds, rule.side)):
        fanout, weights, excluded = as_fanout("fanout", fanouts[etype]), rule.weights[etype], rule.excluded[etype]
        dtype = weights.dtype if weights is not None and weights.is_floating_point() else torch.float32
        if csr is None or not fanout:
            picks = [graph.no_ids()] * 4
        else:
            num_cols, fanout = graph.relations[etype].num_nodes(1 - rule.side), fanout if fanout > 0 else csr.nnz + 1
            picks = list(sample_labor(csr, rows, weights, num_cols, fanout, int(rounds), noise))
            if excluded is not None:
                kept = unlisted_keys(picks[2].long(), excluded.long())
                picks = [values.index_select(0, kept) if values.shape[0] else values for values in picks]
        ends = picks[0] if by_position else rows.index_select(0, picks[0])
        edges.append(queries.oriented(rule.side, ends, picks[1], picks[2]))
        importances.append(picks[3].to(dtype))
    return edges, importances
