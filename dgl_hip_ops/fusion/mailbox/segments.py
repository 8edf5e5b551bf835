"""torch's functions along the ragged axis, on (nnz, *F) rows that are in the order of the edge ids."""

import functools

import torch
from torch import Tensor

from dgl_hip_ops.fusion.deferred import real
from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.precision import wide_dtype
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.spmm import spmm_argmax

_SPREAD, _CENTER = Message("copy", DST, EDGE, EDGE), Message("sub", EDGE, DST, EDGE)


def _column(values: Tensor, ndim: int) -> Tensor:
    return values.view(-1, *[1] * (ndim - 1))


class Segments:
    """The edges into each node, during one call. A reduction gives (num_dst, *F), whose empty rows hold anything."""

    def __init__(self, relation: Adjacency) -> None:
        self.relation, self.are_full = relation, relation.is_full(DST)

    @functools.cached_property
    def _degrees(self) -> Tensor:
        return self.relation.degrees(DST)

    @functools.cached_property
    def _is_empty(self) -> Tensor:
        return self._degrees == 0

    def degrees(self, dtype: torch.dtype, ndim: int) -> Tensor:
        """The degrees, as a tensor that broadcasts with one of that many dimensions."""
        return _column(self._degrees.to(dtype), ndim)

    def filled(self, of_nodes: Tensor, value: float | Tensor) -> Tensor:
        """A copy with that value for the nodes without edges. No gradient passes through those rows, not even NaN."""
        if self.are_full:
            return of_nodes.clone(memory_format=torch.contiguous_format)
        is_empty = _column(self._is_empty, of_nodes.ndim)
        return value.where(is_empty, of_nodes) if isinstance(value, Tensor) else of_nodes.masked_fill(is_empty, value)

    def spread(self, of_nodes: Tensor) -> Tensor:
        """Gives each edge its node's row."""
        if of_nodes.is_floating_point():
            return pass_messages(self.relation, _SPREAD, of_nodes, None)
        return of_nodes.index_select(0, self.relation.ids(DST))

    def centered(self, rows: Tensor, of_nodes: Tensor) -> Tensor:
        """Subtracts from each edge its node's row."""
        return pass_messages(self.relation, _CENTER, rows, of_nodes)

    def reduce(self, rows: Tensor, reducer: str) -> Tensor:
        """The sum, mean or prod. Of integers, also the amax or amin."""
        if rows.is_floating_point():
            return pass_messages(self.relation, Message("copy", EDGE, reduce=reducer), rows, None)
        nodes = _column(self.relation.ids(DST).long(), rows.ndim).expand_as(rows)
        zeros = rows.new_zeros(self.relation.sizes[DST], *rows.shape[1:], dtype=torch.int64)
        return zeros.scatter_reduce_(0, nodes, rows.long(), reducer, include_self=False).to(rows.dtype)

    def extreme(self, rows: Tensor, which: str) -> Tensor:
        """The max or min. As in torch NaN wins, and the first of equals gets the gradient. Empty rows get zeros."""
        if not rows.is_floating_point():
            return self.reduce(rows, f"a{which}")
        relation = self.relation
        if (relation.was_given(SRC) or relation.was_given(DST)) and relation.csr(DST).edge_ids is not None:
            relation = self._by_edge_id
        formats, message = relation.formats((DST, EDGE)), Message("copy", EDGE, reduce=f"{which}_or_nan")
        return spmm_argmax(real(rows, which), None, formats, message)[0]

    @functools.cached_property
    def _by_edge_id(self) -> Adjacency:
        """The same edges, with each node's in the order of their ids. A matrix that was given may have another."""
        return Adjacency.grouping(self.relation.ids(DST), self.relation.sizes[DST])

    def shared_extreme(self, rows: Tensor, which: str) -> Tensor:
        """The max or min, of which equals share the gradient, as in torch's amax and amin."""
        best = self.extreme(rows.detach(), which)
        if not (rows.requires_grad and torch.is_grad_enabled()):
            return best
        ties = (rows == self.spread(best)).to(wide_dtype(rows))
        mean_of_ties = (self.reduce(rows * ties, "sum") / self.reduce(ties, "sum")).to(rows.dtype)
        mean_of_ties.detach().copy_(best)  # it had the right derivatives, but not the exact value
        return mean_of_ties

    def variance(self, rows: Tensor, correction: float) -> tuple[Tensor, Tensor]:
        """The variance and the mean, in at least float32."""
        rows = rows.to(wide_dtype(rows))
        mean = self.reduce(rows, "mean")
        # The second step takes out the mean's rounding. Equal values must give exactly 0, where a root has a kink.
        roughly = self.centered(rows, mean.detach())
        deviations = self.centered(roughly, self.reduce(roughly, "mean"))
        squares = pass_messages(self.relation, Message("mul", EDGE, EDGE), deviations, deviations)
        return squares / (self.degrees(rows.dtype, rows.ndim) - correction), mean

    def log_sum_exp(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """In at least float32, each node's largest value, and the logarithm of the sum of exp(rows - that)."""
        rows = rows.to(wide_dtype(rows))
        largest = self.extreme(rows.detach(), "max").nan_to_num(torch.nan, 0, 0)
        return largest, self.reduce(self.centered(rows, largest).exp(), "sum").log()
