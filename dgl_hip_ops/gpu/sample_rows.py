"""Launches sample_rows.cu and sample_weighted.cu."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.gpu.common import C_TYPES, ceil_div
from dgl_hip_ops.gpu.offsets import scan
from dgl_hip_ops.layouts import Compressed, Picks
from dgl_hip_ops.runtime import NULL, Address

# A wave reads a weighted row once for each wave's worth of picks. Beyond this, sorting is cheaper.
MAX_WEIGHTED_FANOUT = 256
WEIGHTED_BLOCK = 64


class _Sample:
    """The arguments that a sample's launches have in common."""

    def __init__(self, matrix: Compressed, rows: Tensor, fanout: int, replace: bool, key: int) -> None:
        self.driver = runtime.driver(rows.device)
        share = self.driver.share
        self.rows, self.limit = rows, matrix.indptr.shape[0] - 1
        self.indptr, self.indices, self.edge_ids = share(matrix.indptr), share(matrix.indices), share(matrix.edge_ids)
        self.shared_rows = share(rows)
        self.draws = (fanout, int(replace), key)

    def gather(self, offsets: Tensor, shared_offsets: Address, given: Address) -> Picks:
        share, rows = self.driver.share, self.rows
        program = self.driver.program("sample_rows", Id=C_TYPES[rows.dtype])
        total = int(offsets[-1])
        if total < 0:
            raise BadValuesError
        out = rows.new_empty((3, total))
        program.launch(
            "sample_rows",
            program.blocks_for(total),
            *(self.indptr, self.indices, self.edge_ids, self.shared_rows, rows.shape[0], shared_offsets, total),
            *(*self.draws, given, share(out)),
        )
        return Picks(offsets, *out.unbind())


def sample_uniform(matrix: Compressed, rows: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    sample = _Sample(matrix, rows, fanout, replace, key)
    lengths = (sample.indptr, sample.limit, fanout, int(replace))
    return sample.gather(*scan(rows, sample.shared_rows, lengths), NULL)


def sample_weighted(matrix: Compressed, rows: Tensor, fanout: int, replace: bool, key: int, weights: Tensor) -> Picks:
    """For a fanout of 1 to MAX_WEIGHTED_FANOUT."""
    sample = _Sample(matrix, rows, fanout, replace, key)
    driver, count, wave = sample.driver, rows.shape[0], sample.driver.properties.wave
    program = driver.program("sample_weighted", WEIGHTED_BLOCK, Id=C_TYPES[rows.dtype], Weight=C_TYPES[weights.dtype])
    counts = torch.empty_like(rows)
    places, shared_counts = driver.share(rows.new_empty(count * fanout, dtype=torch.int32)), driver.share(counts)
    program.launch(
        "sample_weighted",
        program.blocks_for((count + ceil_div(count, wave)) * wave),
        *(sample.indptr, sample.limit, sample.edge_ids, driver.share(weights), sample.shared_rows, count),
        *(*sample.draws, places, shared_counts),
    )
    return sample.gather(*scan(counts, shared_counts, (NULL, fanout + 1, 0, 0)), places)
