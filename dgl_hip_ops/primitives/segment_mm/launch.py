"""Launches segment_mm.cu. See the package for what each function computes."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_div
from dgl_hip_ops.runtime.streams import to_device

_TILE, _BLOCK = 64, 256  # as in the kernel


def _program(rows: Tensor, order: Tensor | None) -> runtime.Program:
    index_t = "i64" if order is None else C_TYPES[order.dtype]
    return runtime.driver(rows.device).program("segment_mm", _BLOCK, index_t=index_t, scalar_t=C_TYPES[rows.dtype])


def segment_product(
    rows: Tensor, matrices: Tensor, offsets: Tensor, order: Tensor | None, out: Tensor | None = None
) -> Tensor:
    """Launches the product of each segment with its matrix. Rows of a given `out` in no segment stay as they are."""
    program, count, (segments, inner, outer) = _program(rows, order), rows.shape[0], matrices.shape
    rows, matrices, offsets = rows.contiguous(), matrices.contiguous(), to_device(offsets, rows.device)
    out = rows.new_empty((count, outer)) if out is None else out
    args = program.ProductArgs(
        rows=rows,
        matrices=matrices,
        offsets=offsets,
        order=order,
        num_rows=count,
        segments=segments,
        inner=inner,
        outer=outer,
        out=out,
    )
    program.launch("multiply", (count // _TILE + segments) * ceil_div(outer, _TILE), args)
    return out


def segment_outer(rows: Tensor, others: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    driver, program, (count, inner), outer = (
        runtime.driver(rows.device),
        _program(rows, order),
        rows.shape,
        others.shape[1],
    )
    rows, others, offsets = rows.contiguous(), others.contiguous(), to_device(offsets, rows.device)
    segments, tiles = offsets.shape[0] - 1, ceil_div(inner, _TILE) * ceil_div(outer, _TILE)
    chunk = _TILE * max(
        ceil_div(count * tiles * _BLOCK, driver.properties.resident_threads * _TILE), 1
    )  # fills the GPU
    chunks, accumulator = count // chunk + segments, torch.promote_types(rows.dtype, torch.float32)
    partials, out = rows.new_empty((chunks, inner, outer), dtype=accumulator), rows.new_empty((segments, inner, outer))
    args = program.ProductArgs(
        rows=rows,
        others=others,
        offsets=offsets,
        order=order,
        num_rows=count,
        segments=segments,
        inner=inner,
        outer=outer,
        chunk=chunk,
        partials=partials,
        out=out,
    )
    program.launch("outer_products", chunks * tiles, args)
    program.launch("sum_chunks", program.blocks_for(out.numel()), args)
    return out
