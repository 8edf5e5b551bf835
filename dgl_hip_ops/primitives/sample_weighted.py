"""Picks by weight from rows of a CSR: DGL's CSRRowWiseSampling."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives import offsets
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, skewed_csr
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_div
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.sparse import MAX_COUNT, Csr
from dgl_hip_ops.primitives.pick import Picks, pickers, row_wise_pick
from dgl_hip_ops.primitives.sample_rows import fake_picks, naming_bad_values, sample_rows, write_picks


def kernels_take(weights: Tensor, fanout: int) -> bool:
    """Whether the kernels can pick that many by those (nnz,) weights, on a device that has them."""
    return 0 <= fanout <= runtime.driver(weights.device).tuning.max_weighted_fanout and weights.shape[0] <= MAX_COUNT


def _reference(csr: Csr, rows: Tensor, weights: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    return row_wise_pick(csr, rows, pickers.weighted(weights, fanout, replace), key)


def _launch(csr: Csr, rows: Tensor, weights: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    if not kernels_take(weights, fanout):
        return _reference(csr, rows, weights, fanout, replace, key)
    driver, count = runtime.driver(rows.device), rows.shape[0]
    block, wave = driver.tuning.weighted_block, driver.properties.wave
    program = driver.program("sample_weighted", block, index_t=C_TYPES[rows.dtype], weight_t=C_TYPES[weights.dtype])
    counts, picks = torch.empty_like(rows), rows.new_empty(count * fanout, dtype=torch.int32)
    args = program.WeightedArgs(
        indptr=csr.indptr,
        edge_ids=csr.edge_ids,
        weights=weights,
        rows=rows,
        num_rows=csr.indptr.shape[0] - 1,
        count=count,
        fanout=fanout,
        replace=replace,
        key=key,
        picks=picks,
        counts=counts,
    )
    program.launch("sample_weighted", program.blocks_for((count + ceil_div(count, wave)) * wave), args)
    return write_picks(csr, rows, offsets.launch(counts, fanout + 1), fanout, replace, key, picks)


def _examples() -> Iterator[tuple[Any, ...]]:
    weights = torch.randint(3, (EDGES,)) * 1e-40  # denormal, and must not be flushed to zero
    for fanout, replace in ((5, False), (80, False), (5, True)):
        yield skewed_csr(), torch.arange(100), weights, fanout, replace, 7, "rows"


@register(fake=fake_picks, examples=_examples, replayable=False)
def sample_weighted(
    csr: Csr, rows: Tensor, weights: Tensor, fanout: int, replace: bool, key: int, name: str, /
) -> Picks:
    """Picks from (n,) rows, one entry after another in proportion to (nnz,) weights, and never one of weight zero.

    The fanout may not be 0. It checks the weights that it visits. The rest is as in sample_rows.
    """
    with naming_bad_values(name, csr, rows, weights):
        return backend(rows.device, _launch, _reference)(csr, rows, weights, fanout, replace, key)


def sample(csr: Csr, rows: Tensor, weights: Tensor | None, fanout: int, replace: bool, key: int, name: str) -> Picks:
    """Picks `fanout` entries from each row: by weight, or uniformly if there are no weights."""
    if weights is None or not fanout:
        return sample_rows(csr, rows, fanout, replace, key, name)
    return sample_weighted(csr, rows, weights, fanout, replace, key, name)
