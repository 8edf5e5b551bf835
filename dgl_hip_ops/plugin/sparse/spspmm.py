"""The product C = A @ B of two sparse matrices, in bounded memory.

C is a sum of terms A[i, j] * B[j, k], of which there can be far more than A, B and C have entries. They are
made a few rows of A at a time, and made again for the gradient instead of being kept.
"""

from collections.abc import Iterator
from typing import Any

import torch
from dgl import _sparse_ops
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.plugin.sparse import operators
from dgl_hip_ops.plugin.sparse.checks import check_alike
from dgl_hip_ops.plugin.sparse.elementwise import check_no_duplicates
from dgl_hip_ops.plugin.sparse.matrix import Matrix, from_diag
from dgl_hip_ops.plugin.sparse.pattern import Pattern, check_keys_fit

# A term takes about 100 bytes while its chunk is merged. A longer row is a chunk of its own, and has
# no more terms than B has entries.
TERMS_PER_CHUNK = 1 << 22
A, B, C = range(3)


def _terms(a: Pattern, b: Pattern) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each chunk of rows, each term's entry of A, entry of B, and key in C."""
    left, right = a.compressed(0), b.compressed(0)
    a_entries = torch.arange(a.nnz, device=a.edges.device) if left.edge_ids is None else left.edge_ids.long()
    row_keys = a.edges.ids(0)[a_entries].long() * b.shape[1]
    counts = right.indptr.diff()[left.indices].long()
    firsts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))  # the first term of each entry of A, in row order
    shifts = right.indptr[left.indices] - firsts[:-1]  # from a term's number to its place in B's rows
    term_bounds, total, done, first = firsts[left.indptr], int(firsts[-1]), 0, 0
    while done < total:
        last, until = a.nnz, total
        if total - done > TERMS_PER_CHUNK:  # take the rows that fit, and at least one that has terms
            past = torch.searchsorted(term_bounds, firsts.new_tensor([done, done + TERMS_PER_CHUNK]), right=True)
            end = torch.maximum(past[:1], past[1:] - 1)
            last, until = torch.cat([left.indptr[end], term_bounds[end]]).tolist()
        terms = torch.arange(done, until, device=counts.device)
        in_a = torch.searchsorted(firsts[first:last], terms, right=True).add_(first - 1)
        in_b = terms.add_(shifts[in_a])
        b_entries = in_b if right.edge_ids is None else right.edge_ids[in_b].long()
        yield a_entries[in_a], b_entries, row_keys[in_a].add_(right.indices[in_b])
        first, done = last, until


def _widened(values: Tensor) -> Tensor:
    """The values in single precision if they are in half, for multiplying and summing terms."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def multiply(a: Matrix, b: Matrix) -> Matrix:
    """The sparse product (n, m) @ (m, p), sorted, and without checks or gradients."""
    shape = (a.pattern.shape[0], b.pattern.shape[1])
    check_keys_fit(shape)
    id_dtype = torch.promote_types(a.pattern.id_dtype, b.pattern.id_dtype)
    left, right = _widened(a.values.detach()), _widened(b.values.detach())
    if a.pattern.id_dtype is b.pattern.id_dtype and all(operators.suits_libdgl(m.pattern, m.values) for m in (a, b)):
        index, values = _sparse_ops._csrmm(a.pattern.host_index, left, b.pattern.host_index, right, 2)
        if index.num_edges(0):
            rows, columns, _ = index.edges(0, "eid")
            keys, order = torch.add(columns, rows.long(), alpha=shape[1]).sort()
            return Matrix(Pattern.from_keys(keys, shape, id_dtype, "csr"), values[order])
    chunks = [(left.new_empty(0, dtype=torch.int64), left[:0])]
    chunks += [operators.sum_by_key(keys, left[i] * right[j]) for i, j, keys in _terms(a.pattern, b.pattern)]
    keys, values = map(torch.cat, zip(*chunks, strict=True))
    del chunks
    return Matrix(Pattern.from_keys(keys, shape, id_dtype, "csr"), values.to(a.values.dtype))


def _contract(patterns: tuple[Pattern, ...], target: int, first: Tensor, second: Tensor) -> Tensor:
    """Sums, for each entry of the `target` matrix, the products of the other two's values over its terms."""
    c_keys, wide = patterns[C].keys(), (_widened(first), _widened(second))
    total = wide[0].new_zeros(patterns[target].nnz)
    for a_entries, b_entries, keys in _terms(patterns[A], patterns[B]):
        entries = [a_entries, b_entries, torch.searchsorted(c_keys, keys)]
        groups = entries.pop(target)
        touched, sums = operators.sum_by_key(groups, wide[0][entries[0]] * wide[1][entries[1]])
        total[touched] += sums
    return total.to(first.dtype)


class _Contraction(torch.autograd.Function):
    """`_contract` with gradients to any order: each is a contraction onto another of the three matrices."""

    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, patterns: tuple[Pattern, ...], target: int, known: list[Tensor]
    ) -> Tensor:
        """Contracts onto the `target` matrix, unless `known` already holds the result."""
        ctx.patterns, ctx.target = patterns, target
        ctx.save_for_backward(first, second)
        return known[0] if known else _contract(patterns, target, first, second)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values = list(ctx.saved_tensors)
        values.insert(ctx.target, gradient)
        sources = [matrix for matrix in (A, B, C) if matrix != ctx.target]
        gradients = [
            _Contraction.apply(*values[:source], *values[source + 1 :], ctx.patterns, source, []) if wanted else None
            for source, wanted in zip(sources, ctx.needs_input_grad, strict=False)
        ]
        return *gradients, None, None, None


def spspmm(a: Matrix, b: Matrix) -> Matrix:
    """Multiplies (n, m) by (m, p), for scalar values. The result is sorted, unless a square diagonal only scales."""
    (n, m), (inner, p) = a.shape(), b.shape()
    if m != inner:
        raise InputError(f"SpSpMM: cannot multiply a {a.shape()} matrix by a {b.shape()} one")
    if a.val().dim() != 1 or b.val().dim() != 1:
        raise InputError(f"SpSpMM needs scalar values, but got {tuple(a.val().shape)} and {tuple(b.val().shape)}")
    check_alike("SpSpMM", a.val(), b.val())
    of_a, of_b = a.positions, b.positions
    a, b = Matrix(a.pattern, a.values), Matrix(b.pattern, b.values)  # so that each is looked at for writes once
    check_no_duplicates("SpSpMM", a, b)
    if a.is_diag() and b.is_diag():
        common = min(n, m, p)
        values = a.values[:common] * b.values[:common]
        return from_diag(torch.nn.functional.pad(values, (0, min(n, p) - common)), (n, p))
    if a.is_diag() and n == m:
        return Matrix(of_b, a.values.index_select(0, b.pattern.edges.ids(0)) * b.values)
    if b.is_diag() and m == p:
        return Matrix(of_a, a.values * b.values.index_select(0, a.pattern.edges.ids(1)))
    c = multiply(a, b)
    return Matrix(c.pattern, _Contraction.apply(a.values, b.values, (a.pattern, b.pattern, c.pattern), C, [c.values]))
