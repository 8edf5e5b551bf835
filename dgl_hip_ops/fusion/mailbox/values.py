"""What the tensors of a reduce function stand for: real ones with a row for each node, or for each edge."""

import functools
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.mailbox.refusal import require
from dgl_hip_ops.fusion.mailbox.sizes import DEGREE, NODES
from dgl_hip_ops.fusion.messages import pass_messages
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE


class Value:
    """A tensor of the reduce function, whose first axis is the nodes. It is never changed.

    Without an `axis`, `tensor` has a row for each node. With one, that axis is ragged: `tensor` has a row for each
    edge and the length 1 there, so torch's functions take it with the function's own dimensions.
    """

    is_unsaved = False  # it is a new tensor, which its own step of autograd does not need
    is_cleared = False  # the nodes without edges have zeros, and pass no gradient on

    def __init__(self, tensor: Tensor, axis: int | None) -> None:
        self.tensor, self.axis, self.ndim, self.dtype = tensor, axis, tensor.ndim, _real_type(tensor)

    @functools.cached_property
    def totals(self) -> dict[tuple[str, torch.dtype], Tensor]:
        """Its reductions so far, by reducer and type."""
        return {}

    @property
    def target(self) -> int:
        return DST if self.axis is None else EDGE

    @property
    def shape(self) -> list[Any]:
        """The shape that the function is shown."""
        return [NODES if at == 0 else DEGREE if at == self.axis else n for at, n in enumerate(self.tensor.shape)]

    def without(self, axis: int) -> Tensor:
        """The tensor without the ragged axis, or the axis of length 1 that meets it. Operators take this."""
        return self.tensor.squeeze(axis)


class Messages(Value):
    """A ragged value that is kept as operators give it, so that it passes from one to the next without a view."""

    axis: int

    def __init__(self, rows: Tensor, axis: int) -> None:
        self.rows, self.axis, self.ndim, self.dtype = rows, axis, rows.ndim + 1, _real_type(rows)

    @functools.cached_property
    def tensor(self) -> Tensor:  # type: ignore[override]
        return self.rows.unsqueeze(self.axis)

    def without(self, axis: int) -> Tensor:
        return self.rows


class Pending(Messages):
    """A sum, difference or product of two values, of which one is ragged. If it is only summed, it is never stored."""

    def __init__(self, relation: Adjacency, op: str, lhs: Value, rhs: Value, axis: int) -> None:
        self.axis, self.ndim, self.dtype = axis, lhs.ndim, torch.promote_types(lhs.dtype, rhs.dtype)
        self._relation, self._message = relation, Message(op, lhs.target, rhs.target, EDGE)
        self._operands = [lhs.without(axis), rhs.without(axis)]  # until it is stored

    def _passed(self, message: Message, dtype: torch.dtype) -> Tensor:
        return pass_messages(self._relation, message, *[cast(x, dtype) for x in self._operands])

    @functools.cached_property
    def rows(self) -> Tensor:  # type: ignore[override]
        op, lhs_target, rhs_target = self._message[:3]
        is_on_edges = lhs_target == rhs_target  # torch launches sooner
        rows = getattr(torch, op)(*self._operands) if is_on_edges else self._passed(self._message, self.dtype)
        self._operands = []
        return rows

    def summed(self, reducer: str, dtype: torch.dtype) -> Tensor | None:
        """Each node's sum or mean in that type, from the operands. None if that cannot be."""
        can_sum = self._operands and dtype.is_floating_point and reducer in ("sum", "mean")
        return self._passed(self._message._replace(out_target=DST, reduce=reducer), dtype) if can_sum else None

    def dots(self, dtype: torch.dtype) -> Tensor | None:
        """As `summed`, but each edge's sum of a product over the last axis, which stays with the length 1."""
        can_sum = self._message.op == "mul" and len({x.shape[-1] for x in self._operands}) == 1
        return self._passed(self._message._replace(op="dot"), dtype) if can_sum and dtype.is_floating_point else None


def _real_type(tensor: Tensor) -> torch.dtype:
    require(not (dtype := tensor.dtype).is_complex, "has complex numbers")
    return dtype


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As `tensor.to(dtype)`, but quicker where that does nothing."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)
