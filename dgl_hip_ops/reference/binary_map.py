"""A message for each edge."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.layouts import Compressed, Operand, PreparedMap
from dgl_hip_ops.reference.coo_to_csr import expand_rows

# Messages are made a few columns at a time, so that memory stays near what the kernels need.
CHUNK_VALUES = 1 << 24

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": torch.mul,
}


class Messages:
    """The messages of the entries of a CSR or a COO, in float64, flattened to columns."""

    def __init__(
        self, edges: Compressed | Tensor, op: str, lhs: Operand, rhs: Operand | None, winners: Operand | None
    ) -> None:
        self._op, self._lhs, self._rhs, self._winners = op, lhs, rhs, winners
        self.shape = torch.broadcast_shapes(lhs.data.shape[1:], (rhs or lhs).data.shape[1:])
        self.width = math.prod(self.shape)
        self.entries = len(edges) if isinstance(edges, Tensor) else edges.entries
        self.edge_ids = torch.arange(self.entries, device=lhs.data.device)
        self.rows = self.edge_ids  # no operand of a COO goes by row
        if isinstance(edges, Compressed):
            self.rows = expand_rows(edges.indptr, edges.entries).long()
            if edges.edge_ids is not None:
                self.edge_ids = edges.edge_ids.long()

    def _read(self, operand: Operand, columns: slice) -> Tensor:
        data = operand.data.detach()
        own_columns = torch.arange(math.prod(data.shape[1:]), device=data.device).view(data.shape[1:])
        picked = data.reshape(len(data), own_columns.numel())[:, own_columns.expand(self.shape).flatten()[columns]]
        index = self.rows if operand.by_row else operand.row_index
        return picked if index is None else picked[index]

    def chunks(self, multiple: int = 1) -> Iterator[Tensor]:
        """Groups of columns, each a multiple of `multiple` wide."""
        step = max(CHUNK_VALUES // (max(self.entries, 1) * multiple), 1) * multiple
        for start in range(0, self.width, step):
            columns = slice(start, start + step)
            values = self._read(self._lhs, columns).double()
            if self._rhs is not None:
                values = _OPERATORS[self._op](values, self._read(self._rhs, columns).double())
            if self._winners is not None:
                values = values.where(self._read(self._winners, columns) == self.edge_ids.int()[:, None], 0)
            yield values


def _binary_map(
    edges: Compressed | Tensor, op: str, lhs: Operand, rhs: Operand | None, winners: Operand | None = None
) -> Tensor:
    messages = Messages(edges, op, lhs, rhs, winners)
    shape, dtype = messages.shape, lhs.data.dtype
    if op == "dot":
        parts = [values.unflatten(1, (-1, shape[-1])).sum(2).to(dtype) for values in messages.chunks(shape[-1])]
        shape = (*shape[:-1], 1)
    else:
        parts = [values.to(dtype) for values in messages.chunks()]
    in_entry_order = torch.cat(parts, 1).view(messages.entries, *shape)
    return torch.empty_like(in_entry_order).index_copy_(0, messages.edge_ids, in_entry_order)


def prepare_map(
    edges: Compressed | Tensor, op: str, lhs: Operand, rhs: Operand | None, winners: Operand | None = None
) -> PreparedMap:
    readings = [operand and operand[1:] for operand in (lhs, rhs, winners)]

    def run(*arrays: Any) -> Tensor:
        operands: Any = [reading and Operand(data, *reading) for data, reading in zip(arrays, readings, strict=True)]
        return _binary_map(edges, op, *operands)

    return run
