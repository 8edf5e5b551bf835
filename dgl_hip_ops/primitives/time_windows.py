"""The entries of a CSR's rows that are early enough for a temporal sample."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.launching import C_TYPES, integers
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.sparse import Csr


class Timing(NamedTuple):
    """When a CSR's entries happen, and which of them a row may have. Each row's entries must ascend in time."""

    times: Tensor  # for each entry or each column: int64, or narrower if none is negative
    by_column: bool
    inclusive: bool  # an entry at the limit itself is early enough
    most: int  # a window has only the latest so many, or all for -1


def _reference(csr: Csr, rows: Tensor, limits: Tensor, timing: Timing) -> Tensor:
    begins = csr.indptr.index_select(0, rows)
    low, sizes = begins.clone(), csr.indptr.index_select(0, rows + 1) - begins
    for _ in range(int(sizes.max()).bit_length()):
        halves = sizes >> 1
        middles = (low + halves).clamp_(max=csr.nnz - 1)
        times = timing.times.index_select(0, csr.indices.index_select(0, middles) if timing.by_column else middles)
        is_early = (times <= limits if timing.inclusive else times < limits) & (sizes > 0)
        low, sizes = (middles + 1).where(is_early, low), (sizes - halves - 1).where(is_early, halves)
    if 0 <= timing.most < csr.nnz:
        begins = begins.maximum(low - timing.most)
    return torch.stack([begins, low], 1).flatten()


def _launch(csr: Csr, rows: Tensor, limits: Tensor, timing: Timing) -> Tensor:
    program, count = runtime.driver(rows.device).program("time_windows", index_t=C_TYPES[rows.dtype]), rows.shape[0]
    bounds = rows.new_empty(2 * count)
    args = program.WindowArgs(
        indptr=csr.indptr,
        columns=csr.indices if timing.by_column else None,
        times=integers(program, timing.times),
        rows=rows,
        limits=limits,
        count=count,
        inclusive=timing.inclusive,
        most=timing.most,
        bounds=bounds,
    )
    program.launch("time_windows", program.blocks_for(count), args)
    return bounds


def _examples() -> Iterator[tuple[Any, ...]]:
    yield skewed_csr(), skewed_ids(100), skewed_ids(100), Timing(torch.arange(EDGES) // 20, False, True, 9)


@register(fake=lambda csr, rows, *_: rows.new_empty(2 * rows.shape[0]), examples=_examples)
def time_windows(csr: Csr, rows: Tensor, limits: Tensor, timing: Timing, /) -> Tensor:
    """(2n,): where the entries up to each of (n,) int64 `limits` begin and end, in (n,) rows that are in range."""
    if not rows.shape[0]:
        return rows.new_empty(0)
    return backend(rows.device, _launch, _reference)(csr, rows, limits, timing)


def rows_until(csr: Csr, rows: Tensor, limits: Tensor, timing: Timing) -> tuple[Csr, Tensor]:
    """A matrix and (n,) rows of it that hold just those windows, so that any sampler of rows can pick from them.

    It shares the entries of `csr`. Its other rows lie between the windows, and mean nothing.
    """
    evens = torch.arange(0, 2 * rows.shape[0], 2, dtype=rows.dtype, device=rows.device)
    return (csr._replace(indptr=time_windows(csr, rows, limits, timing)) if rows.shape[0] else csr), evens
