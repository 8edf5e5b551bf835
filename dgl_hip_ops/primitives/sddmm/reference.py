"""SDDMM in torch. SpMM's reference reduces the same messages."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats, csr_by
from dgl_hip_ops.primitives.coo_to_csr.reference import expand_rows

# Messages are made a few columns at a time, so that memory stays near what the kernels need.
TILE_VALUES = 1 << 24

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": torch.mul,
}


class Messages:
    """The messages in float64, flattened to columns, in the order of one side's CSR, or for None of the COO."""

    def __init__(
        self, lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None, side: int | None
    ) -> None:
        self._lhs, self._rhs, self._message, self._mask = lhs, rhs, message, mask
        self.shape = torch.broadcast_shapes(lhs.shape[1:], (lhs if rhs is None else rhs).shape[1:])
        self.edge_ids = torch.arange(graph.nnz, device=lhs.device)
        self.ids = {SRC: graph.src, DST: graph.dst, EDGE: self.edge_ids}  # what each entry reads of each target
        if side is not None:
            csr = csr_by(graph, side)
            self.edge_ids = self.edge_ids if csr.edge_ids is None else csr.edge_ids.long()
            self.ids = {side: expand_rows(csr.indptr, csr.nnz), 1 - side: csr.indices, EDGE: self.edge_ids}

    def _read(self, operand: Tensor, target: int, columns: slice) -> Tensor:
        own = torch.arange(math.prod(operand.shape[1:]), device=operand.device).view(operand.shape[1:])
        table = operand.detach().reshape(len(operand), own.numel())[:, own.expand(self.shape).flatten()[columns]]
        return table[self.ids[target]]

    def tiles(self, multiple: int = 1) -> Iterator[Tensor]:
        """Yields the messages as (nnz, some columns) at a time, each a multiple of `multiple` wide."""
        op, lhs_target, rhs_target, *_ = self._message
        step = max(TILE_VALUES // (len(self.edge_ids) * multiple), 1) * multiple
        for start in range(0, math.prod(self.shape), step):
            columns = slice(start, start + step)
            values = self._read(self._lhs, lhs_target, columns).double()
            if self._rhs is not None:
                values = _OPERATORS[op](values, self._read(self._rhs, rhs_target, columns).double())
            if self._mask is not None:
                values = values.where(self._read(self._mask, DST, columns) == self.edge_ids.int()[:, None], 0)
            yield values


def sddmm(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None) -> Tensor:
    """Computes an SDDMM in torch. The package's `sddmm` describes the arguments."""
    side = None if graph.dst is not None else DST if graph.csc is not None else SRC
    messages = Messages(lhs, rhs, graph, message, mask, side)
    shape = tuple(messages.shape)
    if message.op == "dot":
        parts = [values.unflatten(1, (-1, shape[-1])).sum(2).to(lhs.dtype) for values in messages.tiles(shape[-1])]
        shape = (*shape[:-1], 1)
    else:
        parts = [values.to(lhs.dtype) for values in messages.tiles()]
    by_entry = torch.cat(parts, 1).view(graph.nnz, *shape)
    return torch.empty_like(by_entry).index_copy_(0, messages.edge_ids, by_entry)
