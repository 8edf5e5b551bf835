"""Launches kernels/batch_norm.cu: twice for the forward pass, and twice for the backward pass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_div, ceil_log2, widest_vector

MAX_LANES = 32  # as in the kernel
# Eight 16-bit values would fit in a load, but each channel of a lane takes several registers.
VECTORS = {torch.float16: 4, torch.bfloat16: 4, torch.float32: 4, torch.float64: 2}


class _Plan(NamedTuple):
    program: runtime.Program
    tiles: int
    parts: int
    batch: bytes
    totals: Tensor  # `batch` holds only its address


def _plan(values: Tensor, count: Tensor, statistics: Tensor, eps: float, addresses: int) -> _Plan:
    """Deals the channels into tiles and the samples into parts. `addresses` is those of all inputs with rows, ORed."""
    driver, (capacity, channels), inner = runtime.driver(values.device), values.shape[:2], values.shape[2:].numel()
    tuning, vector = driver.tuning, VECTORS[values.dtype]
    if inner != 1 or channels % vector or widest_vector(values.itemsize, addresses) < vector:
        vector = 1
    program = driver.program(
        "batch_norm",
        scalar_t=C_TYPES[values.dtype],
        VEC=vector,
        IN_FLIGHT=tuning.batch_norm_in_flight,
        HAS_INNER=int(inner != 1),
    )
    # Where a channel has several values in a row, the slices read those side by side, so fewer lanes fill a tile.
    lanes = ceil_div(tuning.batch_norm_tile_bytes, vector * max(inner, 1) * values.itemsize)
    lane_bits = ceil_log2(min(lanes, channels // vector, MAX_LANES))
    tiles = ceil_div(channels, vector << lane_bits)
    blocks = driver.properties.resident_threads // tuning.threads_a_batch_norm_block
    parts = max(min(blocks // max(tiles, 1), math.isqrt(capacity * inner // tuning.samples_a_merged_part)), 1)
    totals = statistics.new_empty((parts, 2, channels))
    batch = program.Batch(
        values=values,
        count=count,
        capacity=capacity,
        channels=channels,
        inner=inner,
        lane_bits=lane_bits,
        tiles=tiles,
        parts=parts,
        totals=totals,
        statistics=statistics,
        eps=eps,
    )
    return _Plan(program, tiles, parts, batch, totals)


def _parameter(program: runtime.Program, tensor: Tensor | None) -> bytes:
    if tensor is None:
        return b""
    start = tensor if tensor.is_contiguous() else tensor[:1]
    return program.Parameter(data=start, stride=tensor.stride(0), is_narrow=tensor.itemsize == 2)


def forward(
    values: Tensor,
    count: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """Launches the forward pass, and returns the result and the statistics. Strided values cost a copy."""
    values = values.contiguous()
    out = values.new_empty(values.shape)
    statistics = values.new_empty((2, values.shape[1]), dtype=torch.promote_types(values.dtype, torch.float32))
    plan = _plan(values, count, statistics, eps, values.data_ptr())
    program = plan.program
    args = program.ForwardArgs(
        batch=plan.batch,
        running_mean=_parameter(program, running_mean),
        running_var=_parameter(program, running_var),
        weight=_parameter(program, weight),
        bias=_parameter(program, bias),
        momentum=momentum,
        out=out,
    )
    program.launch("batch_norm_moments", plan.tiles * plan.parts, args)
    program.launch("batch_norm_apply", plan.tiles * plan.parts, args)
    return out, statistics


def backward(
    gradient: Tensor,
    values: Tensor,
    count: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    eps: float,
    wants_values: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of the values, the weight and the bias."""
    gradient, values = gradient.contiguous(), values.contiguous()
    out = values.new_empty(values.shape) if wants_values else None
    like = statistics if weight is None else weight
    of_weight, of_bias = like.new_empty(values.shape[1]), like.new_empty(values.shape[1])
    plan = _plan(values, count, statistics, eps, values.data_ptr() | gradient.data_ptr())
    program = plan.program
    args = program.BackwardArgs(
        batch=plan.batch,
        gradient=gradient,
        weight=_parameter(program, weight),
        weight_gradient=_parameter(program, of_weight),
        bias_gradient=_parameter(program, of_bias),
        out=out,
    )
    program.launch("batch_norm_sums", plan.tiles * plan.parts, args)
    program.launch("batch_norm_gradient", plan.tiles * (plan.parts if wants_values else 1), args)
    return out, of_weight, of_bias
