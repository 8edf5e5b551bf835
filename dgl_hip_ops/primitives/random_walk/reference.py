"""The walks in torch, step by step. They draw the kernels' numbers, so only rounding can make a pick differ."""

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.random import below, derive, unit
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.offsets import running_sum
from dgl_hip_ops.primitives.pick import ragged
from dgl_hip_ops.primitives.pick.pickers import cumulative_weights
from dgl_hip_ops.primitives.random_walk.arguments import Relations, Traces, Walks, new_traces


def _pick_by_sums(sums: Tensor, begins: Tensor, ends: Tensor, bits: Tensor) -> Tensor:
    """A position in each range, or -1 where it has no weight. `sums` is from `cumulative_weights`."""
    low, high = sums[begins], sums[ends]
    return (torch.searchsorted(sums, low + below(bits, high - low), right=True) - 1).where(low < high, -1)


class _Relation:
    def __init__(self, indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, weights: Tensor | None) -> None:
        self.indptr, self.indices, self.num_rows = indptr.long(), indices.long(), len(indptr) - 1
        self.rows = expand_rows(indptr, len(indices)).long()
        self.edge_ids = torch.arange(len(indices), device=indices.device) if edge_ids is None else edge_ids.long()
        self.weights = torch.ones_like(self.rows).double() if weights is None else weights[self.edge_ids].double()
        marked = self.weights.where(self.weights >= 0, torch.nan)
        self.is_bad = ~marked.new_zeros(self.num_rows).index_add_(0, self.rows, marked).isfinite()
        self.weights = self.weights.masked_fill(self.is_bad[self.rows], 0)
        is_uniform = weights is None
        self.sums = (
            running_sum(self.weights.long())
            if is_uniform
            else cumulative_weights(self.weights, self.rows, self.num_rows)
        )

    def pick(self, nodes: Tensor, bits: Tensor, traces: Traces) -> Tensor:
        traces.failed.masked_fill_(self.is_bad[nodes].any(), 1)
        return _pick_by_sums(self.sums, self.indptr[nodes], self.indptr[nodes + 1], bits)

    def take(self, going: Tensor, step: int, entries: Tensor, traces: Traces) -> Tensor:
        """Stores the step of the walks numbered `going`, and returns those that have not ended."""
        going, entries = going[entries >= 0], entries[entries >= 0]
        traces.nodes[going, step + 1] = self.indices[entries].to(traces.nodes.dtype)
        if traces.edges.numel():
            traces.edges[going, step] = self.edge_ids[entries].to(traces.edges.dtype)
        return going


def _start(walks: Walks, num_rows: int) -> tuple[Traces, Tensor]:
    """The traces before the first step, and the numbers of the walks that can take it."""
    traces, is_valid = new_traces(walks), (walks.starts >= 0) & (walks.starts < num_rows)
    traces.edges.fill_(-1)
    traces.nodes.fill_(-1)[:, 0] = walks.starts
    traces.failed.masked_fill_(~is_valid.all(), 1)
    return traces, is_valid.nonzero().flatten()


def _bits(keys: Tensor, counter: int) -> Tensor:
    return derive(keys, torch.full_like(keys, counter))


def random_walk(walks: Walks, relations: Relations, metapath: list[int], stops: Tensor | None) -> Traces:
    """Walks along a metapath in torch. The package's `random_walk` describes the arguments."""
    each = [_Relation(*parts) for parts in zip(*relations, strict=True)]
    traces, going = _start(walks, each[0].num_rows)
    for step, number in enumerate(metapath):
        if stops is not None:
            traces.failed.masked_fill_(~((stops[step] >= 0) & (stops[step] <= 1)), 1)
            going = going[unit(_bits(derive(walks.key, going), 2 * step + 1)) >= stops[step]]
        entries = each[number].pick(traces.nodes[going, step], _bits(derive(walks.key, going), 2 * step), traces)
        going = each[number].take(going, step, entries, traces)
    return traces


def node2vec_walk(walks: Walks, relation: Relations, biases: list[float]) -> Traces:
    """Takes node2vec's walks in torch. The package's `node2vec_walk` describes the arguments."""
    (edges,) = (_Relation(*parts) for parts in zip(*relation, strict=True))
    traces, going = _start(walks, edges.num_rows)
    pairs = edges.rows * edges.num_rows + edges.indices
    by_distance = torch.tensor(biases, dtype=torch.float64, device=pairs.device)

    def bias(entries: Tensor, previous: Tensor) -> Tensor:
        nodes = edges.indices[entries]
        wanted = nodes * edges.num_rows + previous
        is_near = torch.searchsorted(pairs, wanted, right=True) > torch.searchsorted(pairs, wanted)
        return by_distance[(2 - is_near.long()) * (nodes != previous)]

    for step in range(walks.length):
        nodes, previous = traces.nodes[going, step], traces.nodes[going, step - 1]
        keys, begins = _bits(derive(walks.key, going), step), edges.indptr[nodes]
        degrees, entries = edges.indptr[nodes + 1] - begins, torch.full_like(going, -1)
        is_open, tried = degrees > 0, 0
        while len(trying := (is_open & (degrees > tried)).nonzero().flatten()):
            entries[trying] = picked = edges.pick(nodes[trying], _bits(keys[trying], 2 * tried + 1), traces)
            is_rejected = unit(_bits(keys[trying], 2 * tried + 2)) >= bias(picked, previous[trying])
            is_open[trying], tried = is_rejected & (picked >= 0) & (step > 0), tried + 1
        offsets, groups, places = ragged(degrees[is_open])
        listed = begins[is_open][groups] + places
        sums = cumulative_weights(edges.weights[listed] * bias(listed, previous[is_open][groups]), groups, len(offsets))
        entries[is_open] = listed[_pick_by_sums(sums, offsets[:-1], offsets[1:], _bits(keys[is_open], 0))]
        going = edges.take(going, step, entries, traces)
    return traces
