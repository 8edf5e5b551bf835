"""Rows of a table in pinned host memory, or on the device."""

import math
from collections.abc import Iterator

from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import NODES, features, skewed_ids
from dgl_hip_ops.primitives.common.launching import C_TYPES, VECTOR_BYTES, ceil_div
from dgl_hip_ops.primitives.common.library import register

ON_DEVICE, PINNED, IN_BACKGROUND = "on the device", "pinned", "pinned, in the background"  # the ways to read

_LINE_BYTES = 128  # what the bus moves at a time


def _new_result(table: Tensor, rows: Tensor, _: str = "") -> Tensor:
    return table.new_empty((rows.shape[0], *table.shape[1:]))


def _reference(table: Tensor, rows: Tensor, _: str) -> Tensor:
    return table.index_select(0, rows)


def _launch(table: Tensor, rows: Tensor, way: str) -> Tensor:
    out = _new_result(table, rows)
    if not out.numel():
        return out
    driver, count = runtime.driver(rows.device), rows.shape[0]
    row_bytes = out.nbytes // count
    alignment = math.gcd(row_bytes, table.data_ptr(), _LINE_BYTES)
    unit = min(alignment, VECTOR_BYTES)
    threads_a_row = ceil_div(row_bytes + _LINE_BYTES - alignment, _LINE_BYTES) * _LINE_BYTES // unit
    out_rows = None
    if way != ON_DEVICE and out.nbytes >= driver.tuning.sorted_gather_from_bytes:
        rows, out_rows = rows.sort()
    threads, block, tuning = count * threads_a_row, 0, driver.tuning
    if way == IN_BACKGROUND:
        threads, block = min(threads, tuning.background_gather_bytes // unit), tuning.background_gather_block
    program = driver.program("gather_rows", block, index_t=C_TYPES[rows.dtype], UNIT=unit)
    args = program.GatherArgs(
        table=table,
        table_rows=table.shape[0],
        width=row_bytes // unit,
        threads_a_row=threads_a_row,
        rows=rows,
        out_rows=out_rows,
        count=count,
        out=out,
    )
    program.launch("gather_rows", program.blocks_for(threads), args)
    return out


def _examples() -> Iterator[tuple[Tensor, Tensor, str]]:
    yield features(NODES, 100), skewed_ids(500), PINNED


@register(fake=_new_result, examples=_examples)
def gather_rows(table: Tensor, rows: Tensor, way: str, /) -> Tensor:
    """table[rows], for a contiguous (N, *F) table on the device or mapped to it, and (n,) rows that are in range.

    In the background it takes only as many threads as keep the bus busy.
    """
    return backend(rows.device, _launch, _reference)(table, rows, way)
