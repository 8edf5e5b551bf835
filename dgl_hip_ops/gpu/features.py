"""Describes operands' features to operands.cuh: their broadcasting, and the widest vector that fits."""

import functools
import itertools
import math
import struct
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.layouts import VECTOR_BYTES, Operand

Shape = tuple[int, ...]

_OPERATORS = {"copy": 0, "add": 1, "sub": 2, "mul": 3, "div": 4, "dot": 3}


class Axes(NamedTuple):
    """Column c of a message reads column c // stride % runs * inner + c % inner."""

    width: int
    stride: int
    runs: int
    inner: int

    @property
    def splat(self) -> bool:
        return self.inner == 1

    @property
    def run(self) -> int:
        """How many columns in a row are neighbours in the operand, or are all the same."""
        return self.stride if self.splat else self.inner


class Features(NamedTuple):
    shape: Shape  # of a message; for dot, before it is summed
    width: int
    vector: int
    lhs: Axes
    rhs: Axes
    packed: bytes
    expanded: bool = False  # the operands must be, since their broadcast is too intricate to describe


def _axes(operand: Shape, message: Shape) -> Axes | None:
    """None if the operand keeps three separate groups of axes, which Axes cannot describe."""
    pairs = itertools.zip_longest(reversed(operand), reversed(message), fillvalue=1)
    groups = itertools.groupby((pair for pair in pairs if pair[1] != 1), key=lambda pair: pair[0] != 1)
    sizes = [(kept, math.prod(size for _, size in group)) for kept, group in groups]
    if sizes and not sizes[0][0]:
        sizes.insert(0, (True, 1))
    if len(sizes) > 4:
        return None
    inner, skipped, runs = [size for _, size in sizes[:3]] + [1] * (3 - len(sizes))
    return Axes(math.prod(operand), inner * skipped, runs, inner)


@functools.lru_cache(maxsize=1024)
def _describe(
    op: str, lhs: Shape, rhs: Shape, lhs_by_row: bool, rhs_by_row: bool, dtype: torch.dtype, offset: int
) -> Features:
    shape = tuple(torch.broadcast_shapes(lhs, rhs))
    left, right = _axes(lhs, shape), _axes(rhs, shape)
    if left is None or right is None:
        return _describe(op, shape, shape, lhs_by_row, rhs_by_row, dtype, offset)._replace(expanded=True)
    width = math.prod(shape)
    most = widest_vector(dtype.itemsize, offset)
    vector = math.gcd(most, left.run, right.run, shape[-1] if op == "dot" else 0)
    words = (width, _OPERATORS[op], *left, left.splat, lhs_by_row, *right, right.splat, rhs_by_row)
    return Features(shape, width, vector, left, right, struct.pack(f"{len(words)}q", *words))


def widest_vector(itemsize: int, addresses: int) -> int:
    """`addresses` is all base addresses ORed together: a view may start anywhere."""
    return math.gcd(addresses, VECTOR_BYTES) // itemsize


def describe(op: str, lhs: Operand, rhs: Operand | None, addresses: int = 0) -> Features:
    left, _, left_by_row = lhs
    right_shape = left_shape = left.shape[1:]
    right_by_row, addresses = left_by_row, addresses | left.data_ptr()
    if rhs is not None:
        right_shape, right_by_row, addresses = rhs.data.shape[1:], rhs.by_row, addresses | rhs.data.data_ptr()
    return _describe(op, left_shape, right_shape, left_by_row, right_by_row, left.dtype, addresses % VECTOR_BYTES)


def expand(data: Tensor, shape: Shape) -> Tensor:
    aligned = data.view(len(data), *[1] * (len(shape) + 1 - data.dim()), *data.shape[1:])
    return aligned.expand(-1, *shape).contiguous()
