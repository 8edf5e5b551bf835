"""Chooses the shape of the lane groups of lane_groups.cuh, from the data's shape and the device's properties."""

import functools
from typing import NamedTuple

from dgl_hip_ops.primitives.common.launching import ceil_div, ceil_log2
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.runtime import Driver, Program, Properties, Tuning

_UNLIMITED_BITS = 48


class RowGrid(NamedTuple):
    """One launch over the rows or the edges of a matrix."""

    packed: bytes  # a RowLayout
    threads: int
    num_chunks: int  # over rows, 0 if none is split
    lane_bits: int
    tiles: int
    chunk_bits: int


def _across(wave: int, columns: int, sweep: int = 0) -> tuple[int, int, int]:
    """Lays columns across a wave. Returns the lane bits, the bits that are left for slices, and the tiles."""
    wave_bits = wave.bit_length() - 1
    lane_bits = min(ceil_log2(sweep or columns), wave_bits)
    return lane_bits, wave_bits - lane_bits, ceil_div(columns, 1 << lane_bits)


def sweep_for(driver: Driver, csr: Csr, table_rows: int, columns: int, column_bytes: int, together: int = 1) -> int:
    """How many columns a sweep should take, of tables that are gathered from. 0 if one pass over all is faster.

    A sweep never parts each `together` columns, which is a power of two.
    """
    tuning = driver.tuning
    if table_rows * columns * column_bytes <= tuning.sweep_from_bytes:
        return 0
    has_long_rows = csr.nnz >= tuning.half_sweep_from_degree * (csr.indptr.shape[0] - 1)
    sweep = max(1 << ceil_log2(ceil_div(tuning.sweep_bytes >> has_long_rows, column_bytes)), together)
    return sweep if sweep <= min(driver.properties.wave, columns // 2) else 0


def over_rows(
    driver: Driver, program: Program, csr: Csr, columns: int, lane_entries: int, gathers: bool, sweep: int = 0
) -> RowGrid:
    """A launch over rows, in groups `columns` vectors or a `sweep` wide. A lane takes `lane_entries` of a mean row."""
    sizes = csr.indptr.shape[0] - 1, csr.nnz, csr.max_degree or csr.nnz
    return _over_rows(driver.properties, driver.tuning, program, sizes, columns, lane_entries, gathers, sweep)


@functools.lru_cache(maxsize=256)
def _over_rows(
    gpu: Properties,
    tuning: Tuning,
    program: Program,
    sizes: tuple[int, int, int],
    columns: int,
    lane_entries: int,
    gathers: bool,
    sweep: int,
) -> RowGrid:
    (rows, nnz, max_degree), (lane_bits, spare_bits, tiles) = sizes, _across(gpu.wave, columns, sweep)
    slice_bits = spare_bits and min(ceil_log2(nnz // (rows * lane_entries)), spare_bits)
    chunk_bits, chunks = _UNLIMITED_BITS, 0
    least_bits = tuning.gathered_chunk_bits if gathers else tuning.sequential_chunk_bits
    if nnz >= tuning.split_from_nnz and max_degree > 1 << least_bits:
        even_length = nnz * tiles * gpu.wave // (tuning.chunks_a_wave * gpu.resident_threads)
        bits = max(least_bits, slice_bits + 5, ceil_log2(even_length))
        if max_degree > 1 << bits:
            chunk_bits, chunks = bits, ceil_div(nnz, 1 << bits)
    threads = (chunks + rows) << lane_bits + slice_bits  # for each tile
    sweep_blocks = sweep and ceil_div(threads, program.block)
    packed = program.RowLayout(
        num_rows=rows,
        nnz=nnz,
        lane_bits=lane_bits,
        slice_bits=slice_bits,
        chunk_bits=chunk_bits,
        num_chunks=chunks,
        # The chunks' blocks are so far apart that they all start in the first half of the launch.
        spread_bits=chunks and max((rows // chunks + 1).bit_length() - 2, 0),
        sweep_blocks=sweep_blocks,
    )
    return RowGrid(packed, (sweep_blocks * program.block or threads) * tiles, chunks, lane_bits, tiles, chunk_bits)


@functools.lru_cache(maxsize=256)
def over_edges(driver: Driver, program: Program, nnz: int, columns: int, in_flight: int) -> RowGrid:
    """A launch over a COO's edges, with a wave for each chunk. A chunk is one batch."""
    wave = driver.properties.wave
    lane_bits, spare_bits, tiles = _across(wave, columns)
    chunk_bits = spare_bits + in_flight.bit_length() - 1
    chunks = ceil_div(nnz, 1 << chunk_bits)
    packed = program.RowLayout(
        nnz=nnz, lane_bits=lane_bits, slice_bits=spare_bits, chunk_bits=chunk_bits, num_chunks=chunks
    )
    return RowGrid(packed, chunks * tiles * wave, chunks, lane_bits, tiles, chunk_bits)


def merge_chunks(driver: Driver, program: Program, csr: Csr, layout: RowGrid, reduction: bytes) -> None:
    """Merges what a launch with the arguments `reduction` left of its split rows. A lane group is a whole wave."""
    wave, run_bits = driver.properties.wave, driver.tuning.merge_run_bits
    has_one_run = (csr.max_degree or csr.nnz) <= 1 << layout.chunk_bits + run_bits
    needs_one_launch = has_one_run or layout.num_chunks < driver.tuning.second_merge_from_chunks
    for step, run in [(0, _UNLIMITED_BITS)] if needs_one_launch else [(0, run_bits), (run_bits, _UNLIMITED_BITS)]:
        items, slice_bits = ceil_div(layout.num_chunks, 1 << step), wave.bit_length() - 1 - layout.lane_bits
        merge = program.MergeLayout(
            items=items, lane_bits=layout.lane_bits, slice_bits=slice_bits, step_bits=step, run_bits=run
        )
        args = program.MergeArgs(reduction=reduction, layout=merge)
        program.launch_in_parts("merge_chunks", items * layout.tiles * wave, args)
