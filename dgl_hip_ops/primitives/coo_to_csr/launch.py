"""Launches coo_to_csr.cu. See the package for what each function computes."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_div, ceil_log2
from dgl_hip_ops.primitives.common.sparse import Csr

MAX_NARROW_COUNT = 2**32 - 1  # up to it, ids are carried between passes in 32 bits


def _program(ids: Tensor, is_narrow: bool = True) -> runtime.Program:
    driver = runtime.driver(ids.device)
    return driver.program(
        "coo_to_csr",
        index_t=C_TYPES[ids.dtype],
        carry_t="u32" if is_narrow else "u64",
        ITEMS=driver.tuning.sort_items,
        MAX_DIGIT_BITS=driver.tuning.sort_digit_bits,
    )


def _is_small(rows: Tensor, num_rows: int) -> bool:
    return not rows.shape[0] or max(rows.shape[0], num_rows) <= runtime.driver(rows.device).tuning.small_sort_size


def _sort_small(
    rows: Tensor, cols: Tensor, edge_ids: Tensor | None, num_rows: int, num_cols: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts a small COO into a CSR in one launch. Given `num_cols`, `cols` is the indptr of a CSR to transpose."""
    driver, program, nnz = runtime.driver(rows.device), _program(rows), rows.shape[0]
    if not nnz:
        return rows.new_zeros(num_rows + 1), rows.new_empty(0), rows.new_empty(0)
    blocks = driver.properties.resident_threads // driver.tuning.threads_a_small_sort_block + 1
    bits = min((num_rows // blocks).bit_length(), driver.tuning.sort_digit_bits)
    indptr, indices, order = rows.new_empty(num_rows + 1), torch.empty_like(rows), torch.empty_like(rows)
    args = program.SmallArgs(
        rows=rows,
        cols=cols,
        edge_ids=edge_ids,
        nnz=nnz,
        num_rows=num_rows,
        num_cols=num_cols,
        bits=bits,
        indptr=indptr,
        sorted_cols=indices,
        sorted_edge_ids=order,
    )
    program.launch("sort_small", (num_rows >> bits) + 1, args)
    return indptr, indices, order


def _compress(program: runtime.Program, rows: Tensor, is_index: bool, indptr: Tensor) -> Tensor:
    count = indptr.shape[0]
    args = program.CompressArgs(rows=rows, is_index=is_index, nnz=rows.shape[0], num_rows=count - 1, indptr=indptr)
    program.launch("compress_rows", program.blocks_for(count), args)
    return indptr


def coo_to_csr(
    rows: Tensor, cols: Tensor, edge_ids: Tensor | None, num_rows: int, num_cols: int
) -> tuple[Tensor, Tensor, Tensor]:
    if _is_small(rows, num_rows):
        return _sort_small(rows, cols, edge_ids, num_rows)
    tuning, nnz, id_dtype = runtime.driver(rows.device).tuning, rows.shape[0], rows.dtype
    is_narrow = max(nnz, num_rows, num_cols) <= MAX_NARROW_COUNT
    program, carry = _program(rows, is_narrow), torch.int32 if is_narrow else torch.int64
    tiles = ceil_div(nnz, program.block * tuning.sort_items)
    key_bits = max(ceil_log2(num_rows), 1)
    passes = ceil_div(key_bits, tuning.sort_digit_bits)
    bits = ceil_div(key_bits, passes)
    counts = rows.new_empty((tiles + 1) << bits, dtype=carry)

    for number in range(passes):
        dtype = id_dtype if number == passes - 1 else carry
        sorted_rows, sorted_cols, order = [torch.empty_like(rows, dtype=kind) for kind in (carry, dtype, dtype)]
        args = program.PassArgs(
            rows=rows,
            cols=cols,
            edge_ids=edge_ids,
            nnz=nnz,
            first_pass=number == 0,
            last_pass=number == passes - 1,
            shift=number * bits,
            bits=bits,
            tiles=tiles,
            counts=counts,
            sorted_rows=sorted_rows,
            sorted_cols=sorted_cols,
            sorted_edge_ids=order,
        )
        program.launch("count_digits", tiles, args)
        program.launch("scan_counts", 1 << bits, args)
        program.launch("scatter", tiles, args)
        rows, cols, edge_ids = sorted_rows, sorted_cols, order
    return _compress(program, rows, False, cols.new_empty(num_rows + 1)), cols, order


def csr_transpose(csr: Csr, num_cols: int) -> tuple[Tensor, Tensor, Tensor]:
    num_rows = csr.indptr.shape[0] - 1
    if _is_small(csr.indices, num_cols):
        return _sort_small(csr.indices, csr.indptr, csr.edge_ids, num_cols, num_rows)
    return coo_to_csr(csr.indices, expand_rows(csr.indptr, csr.nnz), csr.edge_ids, num_cols, num_rows)


def compress_rows(rows: Tensor, num_rows: int) -> Tensor:
    return _compress(_program(rows), rows, True, rows.new_empty(num_rows + 1))


def expand_rows(indptr: Tensor, nnz: int) -> Tensor:
    program, rows = _program(indptr), indptr.new_empty(nnz)
    args = program.ExpandArgs(indptr=indptr, num_rows=indptr.shape[0] - 1, nnz=nnz, rows=rows)
    program.launch("expand_rows", program.blocks_for(nnz), args)
    return rows
