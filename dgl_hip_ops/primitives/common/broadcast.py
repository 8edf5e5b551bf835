"""Describes to operands.cuh how two operands broadcast, and finds the widest vector that fits them."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.launching import VECTOR_BYTES, widest_vector
from dgl_hip_ops.runtime import Program

Shape = tuple[int, ...]
Operands = tuple[tuple[Shape, Shape], torch.dtype, int]  # their feature shapes, their type, and their misalignment


class Axes(NamedTuple):
    """How an operand is broadcast: column c of a message reads its column c // stride % runs * inner + c % inner."""

    width: int
    stride: int
    runs: int
    inner: int

    @property
    def splat(self) -> bool:
        return self.inner == 1

    @property
    def run_length(self) -> int:
        """How many consecutive columns are neighbours in the operand, or are all the same one."""
        return self.stride if self.splat else self.inner

    def pack(self, program: Program, by_row: bool) -> bytes:
        return program.Axes(**self._asdict(), splat=self.splat, by_row=by_row)


class Broadcast(NamedTuple):
    op: str
    shape: Shape  # of a message; for dot, before it is summed
    width: int
    vector: int
    lhs: Axes
    rhs: Axes
    needs_expanding: bool = False  # Axes cannot describe it, so the operands must be copied out to `shape`

    def pack(self, program: Program, lhs_by_row: bool, rhs_by_row: bool) -> bytes:
        """Packs it as the kernels' struct. An operand is `by_row` if it is on the rows of the CSR."""
        lhs, rhs = self.lhs.pack(program, lhs_by_row), self.rhs.pack(program, rhs_by_row)
        return program.Broadcast(width=self.width, op="mul" if self.op == "dot" else self.op, lhs=lhs, rhs=rhs)

    def expand(self, operand: Tensor) -> Tensor:
        """Copies an operand out from (rows, *F) to (rows, *shape)."""
        aligned = operand.view(len(operand), *[1] * (len(self.shape) + 1 - operand.dim()), *operand.shape[1:])
        return aligned.expand(-1, *self.shape).contiguous()


def operands_of(lhs: Tensor, rhs: Tensor | None) -> Operands:
    """The operands' feature shapes, type and misalignment, which choose the kernel. A copy's operand counts twice."""
    shape = lhs.shape[1:]
    if rhs is None:
        return (shape, shape), lhs.dtype, lhs.data_ptr() % VECTOR_BYTES
    return (shape, rhs.shape[1:]), lhs.dtype, (lhs.data_ptr() | rhs.data_ptr()) % VECTOR_BYTES


def _axes(operand: Shape, message: Shape) -> Axes | None:
    """How an operand's columns map to the message's, or None if it keeps three separate groups of axes."""
    pairs = itertools.zip_longest(reversed(operand), reversed(message), fillvalue=1)
    groups = itertools.groupby((pair for pair in pairs if pair[1] != 1), key=lambda pair: pair[0] != 1)
    sizes = [(kept, math.prod(size for _, size in group)) for kept, group in groups]
    if sizes and not sizes[0][0]:
        sizes.insert(0, (True, 1))
    if len(sizes) > 4:
        return None
    inner, skipped, runs = [size for _, size in sizes[:3]] + [1] * (3 - len(sizes))
    return Axes(math.prod(operand), inner * skipped, runs, inner)


def broadcast_of(op: str, lhs: Shape, rhs: Shape, dtype: torch.dtype, addresses: int) -> Broadcast:
    """Describes how two operands broadcast, from their feature shapes and their addresses ORed together."""
    shape = tuple(torch.broadcast_shapes(lhs, rhs))
    left, right = _axes(lhs, shape), _axes(rhs, shape)
    if left is None or right is None:
        return broadcast_of(op, shape, shape, dtype, addresses)._replace(needs_expanding=True)
    depth = shape[-1] if op == "dot" else 0
    vector = math.gcd(widest_vector(dtype.itemsize, addresses), left.run_length, right.run_length, depth)
    return Broadcast(op, shape, math.prod(shape), vector, left, right)
