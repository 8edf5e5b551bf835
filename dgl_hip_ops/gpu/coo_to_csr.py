"""Launches coo_to_csr.cu."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.gpu.common import C_TYPES, ceil_div, ceil_log2
from dgl_hip_ops.layouts import Compressed
from dgl_hip_ops.runtime import NULL

ITEMS = 16
# Nine bits sort up to 262,144 rows in two passes. With more, a tile's runs get too short to write well.
MAX_DIGIT_BITS = 9
# Up to these, one launch in which every block reads every entry costs less than the radix sort's seven.
SMALL_ENTRIES, _SMALL_ROWS = 1 << 17, 1 << 17
_THREADS_A_SMALL_BLOCK = 2048  # of those resident: about a block for each compute unit


def _program(ids: Tensor, narrow: bool = True) -> runtime.Program:
    return runtime.driver(ids.device).program(
        "coo_to_csr",
        Id=C_TYPES[ids.dtype],
        Carry="u32" if narrow else "u64",
        ITEMS=ITEMS,
        MAX_DIGIT_BITS=MAX_DIGIT_BITS,
    )


def fits_32_bits(*counts: int) -> bool:
    return max(counts) < 2**32


def _is_small(entries: int, num_rows: int) -> bool:
    return 0 < entries <= SMALL_ENTRIES and num_rows <= _SMALL_ROWS


def _sort_small(rows: Tensor, cols: Tensor, col_count: int, edge_ids: Tensor | None, num_rows: int) -> Compressed:
    driver, entries = runtime.driver(rows.device), rows.shape[0]
    share, wanted_blocks = driver.share, driver.properties.resident_threads // _THREADS_A_SMALL_BLOCK + 1
    bits = min((num_rows // wanted_blocks).bit_length(), MAX_DIGIT_BITS)
    out = rows.new_empty(num_rows + 1 + 2 * entries)
    arrays = (share(rows), share(cols), col_count, share(edge_ids))
    _program(rows).launch("sort_small", (num_rows >> bits) + 1, *arrays, entries, num_rows, bits, share(out))
    indptr, indices, order = out.split_with_sizes((num_rows + 1, entries, entries))
    return Compressed(indptr, indices, order, entries)


def transpose(matrix: Compressed, num_cols: int) -> Compressed:
    indptr, indices, edge_ids, entries, _ = matrix
    if _is_small(entries, num_cols):
        return _sort_small(indices, indptr, indptr.shape[0] - 1, edge_ids, num_cols)
    return coo_to_csr(indices, expand_rows(indptr, entries), edge_ids, num_cols, indptr.shape[0] - 1)


def coo_to_csr(rows: Tensor, cols: Tensor, edge_ids: Tensor | None, num_rows: int, num_cols: int) -> Compressed:
    """Stable. `edge_ids` is a permutation, or None for 0, 1, 2..."""
    entries = rows.shape[0]
    if not entries:
        return Compressed(rows.new_zeros(num_rows + 1), cols, None, 0, 0)
    if _is_small(entries, num_rows):
        return _sort_small(rows, cols, 0, edge_ids, num_rows)
    share = runtime.driver(rows.device).share
    narrow = fits_32_bits(entries, num_rows, num_cols)
    program, carry = _program(rows, narrow), torch.int32 if narrow else torch.int64
    tiles = ceil_div(entries, program.block * ITEMS)
    key_bits = max(ceil_log2(num_rows), 1)
    passes = ceil_div(key_bits, MAX_DIGIT_BITS)
    bits = ceil_div(key_bits, passes)
    counts = share(rows.new_empty((tiles + 1) << bits, dtype=carry))

    arrays = (share(rows), share(cols), share(edge_ids))
    for number in range(passes):
        first, last, shift = int(number == 0), int(number == passes - 1), number * bits
        program.launch("count_digits", tiles, arrays[0], first, entries, shift, bits, counts)
        program.launch("scan_counts", 1 << bits, counts, tiles)
        pairs = rows.new_empty((2, entries), dtype=rows.dtype if last else carry)
        moved = (share(rows.new_empty(entries, dtype=carry)), share(pairs))
        program.launch("scatter", tiles, *arrays, first, last, entries, shift, bits, counts, *moved)
        arrays = (*moved, NULL)
    indptr = rows.new_empty(num_rows + 1)
    blocks = program.blocks_for(num_rows + 1)
    program.launch("compress_rows", blocks, arrays[0], 0, entries, num_rows, share(indptr))
    indices, order = pairs.unbind()
    return Compressed(indptr, indices, order, entries)


def compress_rows(rows: Tensor, num_rows: int) -> Tensor:
    """The indptr of ascending row ids."""
    share, program = runtime.driver(rows.device).share, _program(rows)
    indptr = rows.new_empty(num_rows + 1)
    blocks = program.blocks_for(num_rows + 1)
    program.launch("compress_rows", blocks, share(rows), 1, rows.shape[0], num_rows, share(indptr))
    return indptr


def expand_rows(indptr: Tensor, entries: int) -> Tensor:
    """The row of each entry."""
    share, program = runtime.driver(indptr.device).share, _program(indptr)
    rows = indptr.new_empty(entries)
    program.launch("expand_rows", program.blocks_for(entries), share(indptr), indptr.shape[0] - 1, entries, share(rows))
    return rows
