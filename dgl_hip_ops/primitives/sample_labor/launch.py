"""Launches sample_labor.cu."""

import functools

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives import offsets
from dgl_hip_ops.primitives.common.compaction import Compaction
from dgl_hip_ops.primitives.common.launching import C_TYPES
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.sample_labor.definitions import LaborPicks, run_rounds


def sample_labor(
    csr: Csr, rows: Tensor, weights: Tensor | None, num_cols: int, fanout: int, rounds: int, noise: Noise
) -> LaborPicks:
    """Launches LABOR's rounds and picks. The package's `sample_labor` describes the arguments."""
    driver, count = runtime.driver(rows.device), rows.shape[0]
    starts = offsets.launch(rows, csr.indptr.shape[0] - 1, csr.indptr, -1)
    # Only a hashed table needs its size, and so a wait.
    listed = min(max(int(starts[-1]), 0), num_cols) if rounds and num_cols > driver.tuning.direct_table_slots else 0
    weight_t = "float" if weights is None else C_TYPES[weights.dtype]
    new_compaction = functools.partial(
        Compaction, "sample_labor", rows, listed, num_cols if rounds else 0, weight_t=weight_t
    )
    compaction = new_compaction()
    program = compaction.program
    scales = rows.new_empty(count, dtype=torch.float64) if rounds or weights is not None else None
    neighborhoods = functools.partial(
        program.Neighborhoods,
        indptr=csr.indptr,
        indices=csr.indices,
        edge_ids=csr.edge_ids,
        rows=rows,
        weights=weights,
        offsets=starts,
        count=count,
        fanout=fanout,
        scales=scales,
        noise=program.Noise(**noise.fields()),
    )
    near, block_a_seed = neighborhoods(compaction=compaction.packed), program.blocks_for(count * program.block)

    def one_round() -> Tensor:
        nonlocal compaction, near
        following = new_compaction()
        program.launch("raise_priorities", following.parts, program.RoundArgs(near=near, next=following.packed))
        compaction, near = following, neighborhoods(has_table=True, compaction=following.packed)
        program.launch("fit_scales", block_a_seed, near)
        return compaction.labels().bitwise_not().view(torch.float32)

    if scales is not None:
        program.launch("fit_scales", block_a_seed, near)
        run_rounds(rounds, one_round)
    positions, cols, ids = compaction.keep(near, 3)
    importances = rows.new_empty(0 if scales is None else ids.shape[0], dtype=torch.float64)
    if importances.shape[0]:
        kept = program.Kept(src=positions, dst=cols, ids=ids, size=ids.shape[0])
        args = program.WeighArgs(near=near, kept=kept, importances=importances)
        program.launch("weigh_picks", program.blocks_for(count * driver.properties.wave), args)
    return LaborPicks(positions, cols, ids, importances)
