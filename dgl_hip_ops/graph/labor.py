"""Layer-neighbour sampling (LABOR; Balin and Catalyurek, NeurIPS 2023), in torch.

All seeds share one random number for each neighbour, so they tend to pick the same ones. Seed s
keeps its edge from t with probability min(1, c[s] * pi[t]), where c[s] is set so that the variance
is that of sampling `fanout` neighbours, and importance sampling tunes pi to keep fewer nodes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.graph.neighbors import Rule, frontier, no_picks, seeded_rows
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.operators.common.checks import as_fanout, check_weights
from dgl_hip_ops.operators.common.keys import derive_key
from dgl_hip_ops.operators.common.random import derive, unit
from dgl_hip_ops.operators.coo_to_csr import expand_rows
from dgl_hip_ops.operators.pick import Picks
from dgl_hip_ops.operators.sample_rows import whole_rows
from dgl_hip_ops.operators.segment_reduce import segment_reduce

_TOLERANCE = 1e-4
_MAX_STEPS = 200  # bounds both fixed-point iterations


class Noise(NamedTuple):
    """Moves smoothly from the first seed's numbers to the last one's as `blend` goes from 0 to 1."""

    seeds: Sequence[int]
    blend: float

    def of(self, nodes: Tensor) -> Tensor:
        first, last = self.seeds[0], self.seeds[-1]
        draws = [unit(derive(derive_key(seed, 0), nodes.long())) for seed in dict.fromkeys((first, last))]
        if first == last:
            return draws[0]
        angle = math.pi / 2 * self.blend
        normal = math.cos(angle) * torch.special.ndtri(draws[0]) + math.sin(angle) * torch.special.ndtri(draws[1])
        blended: Tensor = torch.special.ndtr(normal)
        return blended


class _Neighborhood:
    """Every edge of the seeds."""

    def __init__(self, picks: Picks, weights: Tensor) -> None:
        self.picks, self.weights = picks, weights
        self.degrees = picks.offsets.diff()
        self.seed_of = expand_rows(picks.offsets, len(weights))
        self.totals = self.sum(weights)

    def sum(self, values: Tensor) -> Tensor:
        return segment_reduce(values, self.degrees, "sum")[0]

    def fit_scales(self, scales: Tensor, pi: Tensor, fanout: int) -> Tensor:
        squares, degrees = self.weights.square(), self.degrees.clamp(min=1).double()
        target = self.totals.square() * (1 / degrees.clamp(max=fanout) - 1 / degrees) + self.sum(squares)
        # A seed that keeps all its edges would only creep up on the scale that does so.
        keeps_all = segment_reduce((1 / pi).where(squares > 0, 0), self.degrees, "max")[0]
        scales = scales.where(degrees > fanout, scales.maximum(keeps_all))
        for _ in range(_MAX_STEPS):
            variance = self.sum((squares / (scales[self.seed_of] * pi).clamp(max=1)).where(squares > 0, 0))
            ratio = (variance / target).where(target > 0, 1)
            scales = scales * ratio
            if bool(((ratio - 1).abs() < _TOLERANCE).all()):
                break
        return scales

    def probabilities(self, fanout: int, rounds: int, weighted: bool) -> Tensor:
        """A negative number of rounds means until the expected number of nodes stops falling."""
        scales, pi = fanout / self.totals.where(self.totals > 0, 1), self.weights
        if weighted:
            scales = self.fit_scales(scales, pi, fanout)
        if rounds:
            nodes, node_of = self.picks.cols.unique(return_inverse=True)
            expected = math.inf
            for _ in itertools.islice(range(_MAX_STEPS), rounds if rounds > 0 else None):
                by_node = pi.new_zeros(len(nodes)).scatter_reduce_(0, node_of, scales[self.seed_of] * pi, "amax")
                pi = by_node[node_of]
                scales = self.fit_scales(scales, pi, fanout)
                previous, expected = expected, float(by_node.clamp(max=1).sum())
                if expected >= previous * (1 - _TOLERANCE):
                    break
        return (scales[self.seed_of] * pi).clamp(max=1).where(self.weights > 0, 0)


def sample_labors(
    graph: Graph, seeds: PerType, fanouts: Sequence[int], rule: Rule, rounds: int, noise: Noise
) -> tuple[Subgraph, list[Tensor]]:
    """Also returns each edge's importance, scaled to a mean of 1 a seed; empty if all are alike."""
    found, importances = [], []
    for etype, (csr, rows) in enumerate(seeded_rows(graph, seeds, rule.side)):
        fanout, given, excluded = as_fanout("fanout", fanouts[etype]), rule.weights[etype], rule.excluded[etype]
        dtype = given.dtype if given is not None and given.is_floating_point() else torch.float32
        importances.append(rows.new_empty(0, dtype=dtype))
        if csr is None or not fanout:
            found.append(no_picks(graph.no_ids()))
            continue
        every = whole_rows(csr, rows, "nodes")
        weights = torch.ones_like(every.cols, dtype=torch.float64) if given is None else given[every.edge_ids].double()
        if given is not None and not bool(((weights >= 0) & weights.isfinite()).all()):
            check_weights("a weight", given)
        near = _Neighborhood(every, weights)
        chances = near.probabilities(fanout if fanout > 0 else max(csr.nnz, 1), rounds, given is not None)
        kept = noise.of(every.cols) < chances
        if rounds or given is not None:
            raw = (weights / chances).where(kept, 0)
            importances[-1] = (raw * (near.sum(kept.double()) / near.sum(raw))[near.seed_of]).to(dtype)
        if excluded is not None:
            kept &= torch.isin(every.edge_ids, excluded, invert=True)
        at = kept.nonzero().flatten()
        found.append(every._replace(rows=every.rows[at], cols=every.cols[at], edge_ids=every.edge_ids[at]))
        importances[-1] = importances[-1][at] if len(importances[-1]) else importances[-1]
    return frontier(graph, rule.side, found), importances
