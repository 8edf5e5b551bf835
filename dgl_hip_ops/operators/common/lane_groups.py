"""Chooses the shape of the lane groups of lane_groups.cuh, from the data's shape and the device's properties."""

import functools
from typing import NamedTuple

from dgl_hip_ops.operators.common.launching import ceil_div, ceil_log2
from dgl_hip_ops.operators.common.sparse import Csr
from dgl_hip_ops.runtime import Driver

_UNLIMITED_BITS = 48


class LaneGroups(NamedTuple):
    lane_bits: int
    slice_bits: int
    chunk_bits: int
    num_chunks: int  # 0 if no row is split
    threads: int


class Merge(NamedTuple):
    """One launch of merge_chunks."""

    threads: int
    lane_bits: int
    slice_bits: int
    step_bits: int
    run_bits: int


@functools.lru_cache(maxsize=1024)
def _across(wave: int, columns: int) -> tuple[int, int, int]:
    """Lane bits, the bits of a wave that are left for slices, and tiles."""
    wave_bits = wave.bit_length() - 1
    lane_bits = min(ceil_log2(columns), wave_bits)
    return lane_bits, wave_bits - lane_bits, ceil_div(columns, 1 << lane_bits)


def over_rows(driver: Driver, csr: Csr, columns: int, in_flight: int, gathers: bool) -> LaneGroups:
    """Groups as wide as `columns` vectors, and deep enough to take a row of mean degree in one batch."""
    gpu, tuning = driver.properties, driver.tuning
    nnz, rows, max_degree = csr.nnz, csr.indptr.shape[0] - 1, csr.max_degree or csr.nnz
    lane_bits, spare_bits, tiles = _across(gpu.wave, columns)
    slice_bits = spare_bits and min(ceil_log2(nnz // (rows * in_flight)), spare_bits)
    chunk_bits, chunks = _UNLIMITED_BITS, 0
    least_bits = tuning.gathered_chunk_bits if gathers else tuning.sequential_chunk_bits
    if nnz >= tuning.split_from_nnz and max_degree > 1 << least_bits:
        even_length = nnz * tiles * gpu.wave // (tuning.chunks_a_wave * gpu.resident_threads)
        bits = max(least_bits, slice_bits + 5, ceil_log2(even_length))
        if max_degree > 1 << bits:
            chunk_bits, chunks = bits, ceil_div(nnz, 1 << bits)
    return LaneGroups(lane_bits, slice_bits, chunk_bits, chunks, (chunks + rows) * tiles << lane_bits + slice_bits)


def over_edges(driver: Driver, nnz: int, columns: int, in_flight: int) -> LaneGroups:
    """A wave for each chunk of a COO, where a chunk is one batch."""
    wave = driver.properties.wave
    lane_bits, spare_bits, tiles = _across(wave, columns)
    chunk_bits = spare_bits + in_flight.bit_length() - 1
    chunks = (nnz - 1 >> chunk_bits) + 1
    return LaneGroups(lane_bits, spare_bits, chunk_bits, chunks, chunks * tiles * wave)


def spread_bits(chunks: int, rows: int) -> int:
    """How far apart to stride the chunks' blocks, so that they all start in the first half of the launch."""
    return max((rows // chunks + 1).bit_length() - 2, 0) if chunks else 0


def over_partials(driver: Driver, csr: Csr, columns: int, groups: LaneGroups) -> list[Merge]:
    """The launches that merge what the chunks of `groups` left. A lane group is a whole wave."""
    wave, run_bits = driver.properties.wave, driver.tuning.merge_run_bits
    lane_bits, spare_bits, tiles = _across(wave, columns)
    whole = Merge(groups.num_chunks * tiles * wave, lane_bits, spare_bits, 0, _UNLIMITED_BITS)
    # The maximum degree may be learnt late. It can save a launch, but must not change the order of the sums.
    has_one_run = (csr.max_degree or csr.nnz) <= 1 << groups.chunk_bits + run_bits
    if has_one_run or groups.num_chunks < driver.tuning.second_merge_from_chunks:
        return [whole]
    threads = ceil_div(groups.num_chunks, 1 << run_bits) * tiles * wave
    return [whole._replace(run_bits=run_bits), whole._replace(threads=threads, step_bits=run_bits)]
