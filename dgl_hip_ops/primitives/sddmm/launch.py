"""Launches sddmm.cu."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common import lane_groups
from dgl_hip_ops.primitives.common.broadcast import Broadcast, Operands, Shape, broadcast_of, operands_of
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_log2
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Formats, csr_by, index_of


class _Plan(NamedTuple):
    """The program and launch shape of an SDDMM, which follow from the operands' shapes and types."""

    program: runtime.Program
    broadcast: Broadcast
    packed_broadcast: bytes
    out_shape: Shape
    in_flight: int
    columns: int
    depth: int
    dot_bits: int


@functools.lru_cache(maxsize=1024)
def _plan(
    driver: runtime.Driver,
    message: Message,
    side: int | None,
    operands: Operands,
    id_dtype: torch.dtype,
    is_masked: bool,
) -> _Plan:
    (shapes, dtype, misalignment), wave, tuning = operands, driver.properties.wave, driver.tuning
    broadcast = broadcast_of(message.op, *shapes, dtype, misalignment)
    shape, vector = broadcast.shape, broadcast.vector
    form, columns, depth, dot_bits = "ARGMAX_ONLY" if is_masked else "ANY_MESSAGE", broadcast.width // vector, 1, 0
    if message.op == "dot":
        depth, shape = shape[-1], (*shape[:-1], 1)
        form = "DOT_WITH_ROW" if message.rhs_target == side and depth <= vector * wave else "DOT"
        dot_bits = ceil_log2(min(depth // vector, wave))
        columns = broadcast.width // depth << dot_bits
    in_flight = tuning.sddmm_row_dot_in_flight if form == "DOT_WITH_ROW" else tuning.sddmm_in_flight
    program = driver.program(
        "sddmm",
        tuning.sddmm_block,
        index_t=C_TYPES[id_dtype],
        scalar_t=C_TYPES[dtype],
        VEC=vector,
        FORM=form,
        IN_FLIGHT=in_flight,
    )
    packed = broadcast.pack(program, message.lhs_target == side, message.rhs_target == side)
    return _Plan(program, broadcast, packed, shape, in_flight, columns, depth, dot_bits)


@functools.lru_cache(maxsize=1024)
def _wide_sides(operands: Operands, message: Message, from_bytes: int) -> list[int]:
    """The sides whose operand has at least `from_bytes` a row, if the message gathers twice. Otherwise none."""
    (shapes, dtype, _), sides = operands, (message.lhs_target, message.rhs_target)
    if message.op == "copy" or EDGE in sides:
        return []
    return [side for side, shape in zip(sides, shapes, strict=True) if math.prod(shape) * dtype.itemsize >= from_bytes]


def _side_to_follow(operands: Operands, graph: Formats, message: Message, from_bytes: int) -> int | None:
    """The side whose CSR to go through row by row, or None for the COO."""
    wide_sides = _wide_sides(operands, message, from_bytes)
    if graph.dst is not None and not wide_sides:
        return None
    for side, csr in ((DST, graph.csc), (SRC, graph.csr)):
        if csr is not None and (side in wide_sides or (graph.dst is None and csr.edge_ids is None)):
            return side
    return None


def sddmm(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None) -> Tensor:
    """Launches an SDDMM, along a CSR or the COO. The package's `sddmm` describes the arguments."""
    driver, operands = runtime.driver(lhs.device), operands_of(lhs, rhs)
    side = _side_to_follow(operands, graph, message, driver.tuning.row_order_from_bytes)
    if message.op == "dot" and message.lhs_target == side and rhs is not None:  # the kernel keeps rhs in registers
        lhs, rhs, message = rhs, lhs, Message("dot", message.rhs_target, message.lhs_target, EDGE)
        operands = operands_of(lhs, rhs)
    csr = None if side is None else csr_by(graph, side)
    ids = graph.dst if csr is None else csr.indptr
    assert ids is not None, "the format was not resolved before the call"
    plan = _plan(driver, message, side, operands, ids.dtype, mask is not None)
    program, broadcast, packed_broadcast, out_shape, in_flight, columns, depth, dot_bits = plan
    if rhs is not None and broadcast.needs_expanding:
        lhs, rhs = broadcast.expand(lhs), broadcast.expand(rhs)

    index: tuple[Tensor | None, ...]  # by target
    if side is None or csr is None:
        layout = lane_groups.over_edges(driver, program, graph.nnz, columns, in_flight)
        indptr, index = None, (graph.src, graph.dst, None)
    else:
        layout = lane_groups.over_rows(driver, program, csr, columns, in_flight, True)
        indptr, index = csr.indptr, (index_of(csr, side, SRC), index_of(csr, side, DST), index_of(csr, side, EDGE))
    out = lhs.new_empty(graph.nnz, *out_shape)
    args = program.SddmmArgs(
        indptr=indptr,
        edge_ids=index[EDGE],
        layout=layout.packed,
        columns=columns,
        broadcast=packed_broadcast,
        depth=depth,
        dot_bits=dot_bits,
        lhs=lhs,
        rhs=rhs,
        lhs_index=index[message.lhs_target],
        rhs_index=None if rhs is None else index[message.rhs_target],
        mask=mask,
        mask_index=None if mask is None else index[DST],
        out=out,
    )
    program.launch_in_parts("sddmm", layout.threads, args)
    return out
