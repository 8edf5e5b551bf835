"""LABOR with an exact fanout, as GraphBolt has it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives import offsets
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.checks import are_weights
from dgl_hip_ops.primitives.common.examples import EDGES, skewed_csr
from dgl_hip_ops.primitives.common.launching import C_TYPES, integers
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import MAX_COUNT, Csr
from dgl_hip_ops.primitives.pick import Picks
from dgl_hip_ops.primitives.sample_rows import fake_picks, naming_bad_values, whole_rows, write_picks


def least_in_groups(groups: Tensor, wanted: Tensor, priorities: Tensor) -> Tensor:
    """The ascending positions of the wanted[g] least finite ones among the (n,) priorities of each group g.

    They are doubles and not negative. They count to 20 bits, and then the earlier wins.
    """
    # Such doubles are ordered as their bits are, so one sort serves.
    keys, order = (groups << 31 | priorities.abs().view(torch.int64) >> 32).sort(stable=True)
    ends = torch.searchsorted(keys >> 31, torch.arange(len(wanted), device=groups.device)) + wanted
    is_among_first = torch.arange(len(keys), device=keys.device) < ends[keys >> 31]
    is_kept = torch.empty_like(is_among_first).scatter_(0, order, is_among_first)
    return (is_kept & priorities.isfinite()).nonzero().flatten()


def _reference(csr: Csr, rows: Tensor, weights: Tensor | None, fanout: int, noise: Noise) -> Picks:
    every = whole_rows(csr, rows, "nodes")
    found = torch.ones_like(every.cols) if weights is None else weights[every.edge_ids].double()
    if not are_weights(found).all():
        raise BadValuesError
    seed_of = torch.repeat_interleave(every.offsets.diff(), output_size=len(found))
    kept = least_in_groups(seed_of, seed_of.new_full(rows.shape, fanout), noise.of(every.cols) / found)
    return Picks(torch.searchsorted(kept, every.offsets), every.rows[kept], every.cols[kept], every.edge_ids[kept])


def _launch(csr: Csr, rows: Tensor, weights: Tensor | None, fanout: int, noise: Noise) -> Picks:
    driver, count = runtime.driver(rows.device), rows.shape[0]
    if fanout > driver.properties.wave or csr.nnz > MAX_COUNT:
        return _reference(csr, rows, weights, fanout, noise)
    weight_t = "float" if weights is None else C_TYPES[weights.dtype]
    program = driver.program("least_noise", index_t=C_TYPES[rows.dtype], weight_t=weight_t)
    counts, picks = torch.empty_like(rows), rows.new_empty(count * fanout, dtype=torch.int32)
    args = program.LeastArgs(
        indptr=csr.indptr,
        indices=integers(program, csr.indices),
        edge_ids=csr.edge_ids,
        rows=rows,
        weights=weights,
        num_rows=csr.indptr.shape[0] - 1,
        count=count,
        fanout=fanout,
        noise=program.Noise(**noise.fields()),
        picks=picks,
        counts=counts,
    )
    program.launch("least_noise", program.blocks_for(count * driver.properties.wave), args)
    return write_picks(csr, rows, offsets.launch(counts, fanout + 1), fanout, False, 0, picks)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield skewed_csr(), torch.arange(100), torch.randint(3, (EDGES,)).float(), 5, Noise(1, 1, 0.0)


@register(fake=fake_picks, examples=_examples, replayable=False)
def least_noise(csr: Csr, rows: Tensor, weights: Tensor | None, fanout: int, noise: Noise, /) -> Picks:
    """Picks from each of (n,) rows the `fanout` (1 or more) entries of least column noise over (nnz,) weight."""
    with naming_bad_values("nodes", csr, rows, weights):
        return backend(rows.device, _launch, _reference)(csr, rows, weights, fanout, noise)
