"""Launches sddmm.cu."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.operators.common import lane_groups
from dgl_hip_ops.operators.common.broadcast import Broadcast, Shape, broadcast_of
from dgl_hip_ops.operators.common.launching import C_TYPES, VECTOR_BYTES, ceil_log2
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE, SRC, Formats, csr_by, index_of


class _Plan(NamedTuple):
    """All that follows from the operands' shapes and types."""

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
    shapes: tuple[Shape, Shape],
    dtypes: tuple[torch.dtype, torch.dtype],
    misalignment: int,
    is_masked: bool,
) -> _Plan:
    (id_dtype, dtype), wave, tuning = dtypes, driver.properties.wave, driver.tuning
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


def _side_to_follow(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, from_bytes: int) -> int | None:
    """The side whose CSR to go through row by row, or None for the COO."""
    gathers_twice = rhs is not None and message.lhs_target != EDGE != message.rhs_target
    for side, csr in ((DST, graph.csc), (SRC, graph.csr)):
        if csr is None:
            continue
        if graph.dst is None and csr.edge_ids is None:
            return side
        on_rows = lhs if message.lhs_target == side else rhs if message.rhs_target == side else None
        if gathers_twice and on_rows is not None and on_rows.nbytes >= from_bytes * on_rows.shape[0]:
            return side
    return None


def sddmm(lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None) -> Tensor:
    """See the operator."""
    driver = runtime.driver(lhs.device)
    side = _side_to_follow(lhs, rhs, graph, message, driver.tuning.row_order_from_bytes)
    if message.op == "dot" and message.lhs_target == side and rhs is not None:  # the kernel keeps rhs in registers
        lhs, rhs, message = rhs, lhs, Message("dot", message.rhs_target, message.lhs_target, EDGE)
    csr = None if side is None else csr_by(graph, side)
    ids, other = graph.dst if csr is None else csr.indptr, lhs if rhs is None else rhs
    assert ids is not None, "the format was not resolved before the call"
    misalignment = (lhs.data_ptr() | other.data_ptr()) % VECTOR_BYTES
    shapes = (lhs.shape[1:], other.shape[1:])
    plan = _plan(driver, message, side, shapes, (ids.dtype, lhs.dtype), misalignment, mask is not None)
    if rhs is not None and plan.broadcast.needs_expanding:
        lhs, rhs = plan.broadcast.expand(lhs), plan.broadcast.expand(rhs)

    index: tuple[Tensor | None, ...]  # by target
    if side is None or csr is None:
        groups = lane_groups.over_edges(driver, graph.nnz, plan.columns, plan.in_flight)
        indptr, num_rows, index = None, 0, (graph.src, graph.dst, None)
    else:
        groups = lane_groups.over_rows(driver, csr, plan.columns, plan.in_flight, True)
        indptr, num_rows = csr.indptr, csr.indptr.shape[0] - 1
        index = (index_of(csr, side, SRC), index_of(csr, side, DST), index_of(csr, side, EDGE))
    out = lhs.new_empty((graph.nnz, *plan.out_shape))
    args = plan.program.SddmmArgs(
        indptr=indptr,
        edge_ids=index[EDGE],
        num_rows=num_rows,
        nnz=graph.nnz,
        lane_bits=groups.lane_bits,
        slice_bits=groups.slice_bits,
        chunk_bits=groups.chunk_bits,
        num_chunks=groups.num_chunks,
        columns=plan.columns,
        broadcast=plan.packed_broadcast,
        depth=plan.depth,
        dot_bits=plan.dot_bits,
        lhs=lhs,
        rhs=rhs,
        lhs_index=index[message.lhs_target],
        rhs_index=None if rhs is None else index[message.rhs_target],
        mask=mask,
        mask_index=None if mask is None else index[DST],
        out=out,
    )
    plan.program.launch_in_parts("sddmm", groups.threads, args)
    return out
