"""Chooses the shape of teams.cuh's teams from the data's shape and the device's properties."""

import functools
from typing import NamedTuple

from dgl_hip_ops.gpu.common import ceil_div, ceil_log2
from dgl_hip_ops.layouts import Compressed
from dgl_hip_ops.runtime import Properties

# Rows differ in length, and a new block waits until there is room for all its waves. On an H200,
# blocks of 256 threads were up to 45% slower than these on log-normal degrees.
BLOCK = 64

# Below this, finding a piece's row costs more than reducing it. Streamed entries go faster.
_SHORTEST_PIECE_BITS = {True: 7, False: 9}  # by whether the entries gather
# Enough to even out the load. On an H200, 4 cost up to 12% and 64 gained nothing.
_PIECES_A_WAVE = 16
_TOO_FEW_TO_CUT = 1024  # one team gets through these entries sooner than a second launch would
_UNLIMITED_BITS = 48
# One wave merges a group of pieces. With few pieces in all, a second launch would cost more than it saves.
_GROUP_BITS, _FEW_PIECES = 7, 1024


class Teams(NamedTuple):
    lane_bits: int
    slice_bits: int
    piece_bits: int
    pieces: int  # none if no row is cut
    threads: int


class Merge(NamedTuple):
    threads: int
    lane_bits: int
    slice_bits: int
    step_bits: int
    group_bits: int


@functools.lru_cache(maxsize=1024)
def _across(wave: int, columns: int) -> tuple[int, int, int]:
    """Lane bits, the bits of a wave that are left, and tiles."""
    wave_bits = wave.bit_length() - 1
    lane_bits = min(ceil_log2(columns), wave_bits)
    return lane_bits, wave_bits - lane_bits, ceil_div(columns, 1 << lane_bits)


def over_rows(gpu: Properties, matrix: Compressed, columns: int, in_flight: int, gathers: bool) -> Teams:
    """As wide as the features, and deep enough to take a row of mean length in one batch."""
    entries, rows, longest = matrix.entries, matrix.indptr.shape[0] - 1, matrix.longest or matrix.entries
    lane_bits, spare_bits, tiles = _across(gpu.wave, columns)
    slice_bits = spare_bits and min(ceil_log2(entries // (rows * in_flight)), spare_bits)
    piece_bits, pieces = _UNLIMITED_BITS, 0
    if entries > _TOO_FEW_TO_CUT and longest > 1 << _SHORTEST_PIECE_BITS[gathers]:
        even_share = entries * tiles * gpu.wave // (_PIECES_A_WAVE * gpu.resident_threads)
        bits = max(_SHORTEST_PIECE_BITS[gathers], slice_bits + 5, ceil_log2(even_share))
        if longest > 1 << bits:
            piece_bits, pieces = bits, ceil_div(entries, 1 << bits)
    return Teams(lane_bits, slice_bits, piece_bits, pieces, (pieces + rows) * tiles << lane_bits + slice_bits)


def over_edges(gpu: Properties, entries: int, columns: int, in_flight: int) -> Teams:
    """A wave for each run of a COO. A run is one batch, and counts as a piece."""
    lane_bits, spare_bits, tiles = _across(gpu.wave, columns)
    run_bits = spare_bits + in_flight.bit_length() - 1
    runs = (entries - 1 >> run_bits) + 1
    return Teams(lane_bits, spare_bits, run_bits, runs, runs * tiles * gpu.wave)


def spread_bits(pieces: int, rows: int) -> int:
    """So that the pieces start within the first half of the launch."""
    return max((rows // pieces + 1).bit_length() - 2, 0) if pieces else 0


def over_partials(gpu: Properties, matrix: Compressed, columns: int, first: Teams) -> list[Merge]:
    """The launches that merge the pieces. A team is a whole wave."""
    lane_bits, spare_bits, tiles = _across(gpu.wave, columns)
    each = Merge(first.pieces * tiles * gpu.wave, lane_bits, spare_bits, 0, _UNLIMITED_BITS)
    # The longest row may be learnt late. It can save a launch, but must not change the order of the sums.
    if first.pieces <= _FEW_PIECES or (matrix.longest or matrix.entries) <= 1 << first.piece_bits + _GROUP_BITS:
        return [each]
    threads = ceil_div(first.pieces, 1 << _GROUP_BITS) * tiles * gpu.wave
    return [each._replace(group_bits=_GROUP_BITS), each._replace(threads=threads, step_bits=_GROUP_BITS)]
