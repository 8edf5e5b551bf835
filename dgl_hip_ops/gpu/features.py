"""Describes operands' features to operands.cuh: their broadcasting, and the widest vector that fits."""

import functools
import itertools
import math
import struct
from typing import NamedTuple

import torch

from dgl_hip_ops.layouts import Operand

Shape = tuple[int, ...]

VECTOR_BYTES = 16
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
) -> Features | None:
    shape = tuple(torch.broadcast_shapes(lhs, rhs))
    left, right = _axes(lhs, shape), _axes(rhs, shape)
    if left is None or right is None:
        return None
    width = math.prod(shape)
    most = widest_vector(dtype.itemsize, offset)
    vector = math.gcd(most, left.run, right.run, shape[-1] if op == "dot" else 0)
    words = (width, _OPERATORS[op], *left, left.splat, lhs_by_row, *right, right.splat, rhs_by_row)
    return Features(shape, width, vector, left, right, struct.pack(f"{len(words)}q", *words))


def widest_vector(itemsize: int, addresses: int) -> int:
    """`addresses` is all base addresses ORed together: a view may start anywhere."""
    return math.gcd(addresses, VECTOR_BYTES) // itemsize


def describe(
    op: str, lhs: Operand, rhs: Operand | None, addresses: int = 0
) -> tuple[Features, Operand, Operand | None]:
    """Also returns the operands, expanded if their broadcast was too intricate to describe."""
    left, _, left_by_row = lhs
    right_shape = left_shape = left.shape[1:]
    right_by_row, addresses = left_by_row, addresses | left.data_ptr()
    if rhs is not None:
        right_shape, right_by_row, addresses = rhs.data.shape[1:], rhs.by_row, addresses | rhs.data.data_ptr()
    features = _describe(op, left_shape, right_shape, left_by_row, right_by_row, left.dtype, addresses % VECTOR_BYTES)
    if features is not None:
        return features, lhs, rhs
    shape = torch.broadcast_shapes(left_shape, right_shape)
    return describe(op, _expanded(lhs, shape), rhs and _expanded(rhs, shape), addresses)


def _expanded(operand: Operand, shape: Shape) -> Operand:
    data = operand.data
    aligned = data.view(len(data), *[1] * (len(shape) + 1 - data.dim()), *data.shape[1:])
    return operand._replace(data=aligned.expand(-1, *shape).contiguous())
