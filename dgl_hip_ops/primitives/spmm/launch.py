"""Launches spmm.cu."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common import lane_groups
from dgl_hip_ops.primitives.common.broadcast import Broadcast, Operands, Shape, broadcast_of, operands_of
from dgl_hip_ops.primitives.common.launching import C_TYPES, VECTOR_BYTES, ceil_div
from dgl_hip_ops.primitives.common.message import KEEPS_NAN, Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Csr, Formats, csr_by, index_of

_REDUCERS = {"sum": "Sum", "mean": "Sum", "prod": "Product", "max": "Max", "min": "Max"}
_WEIGHTED_SUM_GRADIENT = Message("mul", DST, EDGE, SRC)


class Plan(NamedTuple):
    """The program and launch shape of an SpMM, which follow from the operands' shapes and types."""

    driver: runtime.Driver
    program: runtime.Program
    message: Message
    is_swapped: bool  # the kernel's lhs is the caller's rhs, and `message` is the kernel's
    broadcast: Broadcast
    packed_broadcast: bytes
    lane_entries: int  # of a row of mean degree
    columns: int  # in vectors
    gathered_bytes: int  # of a column; 0 unless it copies the neighbours' rows, which alone gains from sweeps
    ints_a_chunk: int  # of its states


def _form(broadcast: Broadcast, reducer: str) -> str:
    if broadcast.op == "copy" and reducer != "Product":
        return "COPY_LHS"
    has_whole_vectors = broadcast.vector == 1 or not broadcast.lhs.splat
    if broadcast.op == "mul" and reducer == "Sum" and has_whole_vectors and broadcast.rhs.splat:
        return "WEIGHTED"
    return "ANY_MESSAGE"


def in_flight_for(form: str, tuning: runtime.Tuning) -> int:
    """The entries that a lane of that form of the kernel loads at once."""
    special = {"COPY_LHS": tuning.spmm_copy_in_flight, "COPY_ARGMAX": tuning.spmm_argmax_in_flight}
    return special.get(form, tuning.spmm_in_flight)


def wide_vector_for(itemsize: int, tuning: runtime.Tuning) -> int:
    """The columns that a lane takes of a sum that is bound by its instructions. They take several loads."""
    return tuning.wide_vector // max(itemsize // 4, 1)


def _can_widen(broadcast: Broadcast, vector: int) -> bool:
    """Whether one weight serves each vector of that many columns. The last may overlap, if there is one an edge."""
    by_head = broadcast.rhs.stride % vector == broadcast.lhs.inner % vector == 0
    return broadcast.op == "copy" or broadcast.rhs.width == 1 or by_head


@functools.lru_cache(maxsize=1024)
def _plan(
    driver: runtime.Driver,
    message: Message,
    operands: Operands,
    id_dtype: torch.dtype,
    form: str,
    reducer: str,
    has_short_rows: bool,
) -> Plan:
    (shapes, dtype, misalignment), tuning = operands, driver.tuning
    is_swapped = message.op == "mul" and math.prod(shapes[0]) < math.prod(shapes[1])  # the weights go on the right
    if is_swapped:
        shapes, message = (shapes[1], shapes[0]), message._replace(lhs_target=message[2], rhs_target=message[1])
    broadcast = broadcast_of(message.op, *shapes, dtype, misalignment)
    reducer = reducer or _REDUCERS[message.reduce]
    form = form or _form(broadcast, reducer)
    vector, in_flight, wide = broadcast.vector, in_flight_for(form, tuning), wide_vector_for(dtype.itemsize, tuning)
    is_broad = broadcast.width >= tuning.unaligned_from_width
    is_bound_by_instructions = form == "WEIGHTED" or (form == "COPY_LHS" and reducer == "Sum" and has_short_rows)
    if is_widened := is_broad and is_bound_by_instructions and _can_widen(broadcast, wide):
        vector, in_flight = wide, tuning.wide_in_flight
    elif is_broad and vector == 1 and form == "COPY_LHS" and reducer != "Softmax":
        vector = tuning.unaligned_vector
    program = driver.program(
        "spmm",
        tuning.spmm_block,
        index_t=C_TYPES[id_dtype],
        scalar_t=C_TYPES[dtype],
        VEC=vector,
        ALIGN=broadcast.vector,
        Reducer=reducer,
        FORM=form,
        IN_FLIGHT=in_flight,
    )
    side, columns = message.out_target, ceil_div(broadcast.width, vector)
    packed = broadcast.pack(program, message.lhs_target == side, message.rhs_target == side)
    ints_a_state = (2 if dtype is torch.float64 else 1) * (2 if reducer in ("ArgMax", "ArgMaxOrNan", "Softmax") else 1)
    ints_a_chunk = columns * vector * ints_a_state + 1
    copies_nodes = form in ("COPY_LHS", "COPY_ARGMAX") and message.lhs_target == 1 - side
    is_light = copies_nodes and form == "COPY_LHS" and columns >= tuning.spmm_batches_from_columns
    entries = in_flight * (tuning.spmm_batches if is_light or is_widened else 1)
    gathered = vector * dtype.itemsize if copies_nodes else 0
    return Plan(driver, program, message, is_swapped, broadcast, packed, entries, columns, gathered, ints_a_chunk)


def plan_for(lhs: Tensor, rhs: Tensor | None, csr: Csr, message: Message, form: str = "", reducer: str = "") -> Plan:
    """Plans an SpMM of contiguous, non-empty operands. The kernel's `form` and `reducer` default to the message's."""
    driver, indptr = runtime.driver(lhs.device), csr.indptr
    has_short_rows = csr.nnz < driver.tuning.wide_copy_below_degree * indptr.shape[0]
    return _plan(driver, message, operands_of(lhs, rhs), indptr.dtype, form, reducer, has_short_rows)


def run(plan: Plan, lhs: Tensor, rhs: Tensor | None, csr: Csr, **fields: Tensor | None) -> None:
    """Launches the reduction and its merges. `fields` are further ones of SpmmArgs, `out` among them."""
    driver, program = plan.driver, plan.program
    _, lhs_target, rhs_target, side, reduce, empty, finite = plan.message
    if rhs is not None and plan.is_swapped:
        lhs, rhs = rhs, lhs
    if rhs is not None and plan.broadcast.needs_expanding:
        lhs, rhs = plan.broadcast.expand(lhs), plan.broadcast.expand(rhs)
    lhs_index = index_of(csr, side, lhs_target)
    sweep = lane_groups.sweep_for(driver, csr, lhs.shape[0], plan.columns, plan.gathered_bytes)
    layout = lane_groups.over_rows(driver, program, csr, plan.columns, plan.lane_entries, lhs_index is not None, sweep)
    chunks = layout.num_chunks
    partials = lhs.new_empty(chunks * plan.ints_a_chunk, dtype=torch.int32) if chunks else None
    args = program.SpmmArgs(
        indptr=csr.indptr,
        edge_ids=csr.edge_ids,
        layout=layout.packed,
        broadcast=plan.packed_broadcast,
        lhs=lhs,
        rhs=rhs,
        lhs_index=lhs_index,
        rhs_index=None if rhs is None else index_of(csr, side, rhs_target),
        reduce=reduce,
        empty=empty,
        finite=finite,
        chunk_states=partials,
        **fields,
    )
    program.launch_in_parts("spmm", layout.threads, args)
    if chunks:
        lane_groups.merge_chunks(driver, program, csr, layout, args)


def spmm(
    lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None, argmax: Tensor | None
) -> Tensor:
    """Launches an SpMM, and fills `argmax` if it is given. The package's `spmm` describes the rest."""
    csr, form = csr_by(graph, message.out_target), ""
    if mask is not None:
        form = "COPY_ARGMAX" if message.op == "copy" and message.lhs_target == DST else "ARGMAX_ONLY"
    reducer = "" if argmax is None else "ArgMaxOrNan" if message.reduce in KEEPS_NAN else "ArgMax"
    plan = plan_for(lhs, rhs, csr, message, form, reducer)
    out = lhs.new_empty(csr.indptr.shape[0] - 1, *plan.broadcast.shape)
    mask_index = None if mask is None else index_of(csr, message.out_target, DST)
    run(plan, lhs, rhs, csr, out=out, argmax=argmax, mask=mask, mask_index=mask_index)
    return out


def weighted_sum_gradients(gradient: Tensor, values: Tensor, weights: Tensor, csr: Csr) -> tuple[Tensor, Tensor] | None:
    """Both gradients of sum(values[u] * weights[e]) from one gather, or None if the shapes rule that out.

    gradient: (num_dst, *F). values: (num_src, *F). weights: (nnz, *W). All are contiguous, and none is empty.
    """
    addresses = gradient.data_ptr() | values.data_ptr() | weights.data_ptr()
    if values.shape[1:] != gradient.shape[1:] or addresses % VECTOR_BYTES:
        return None
    if not _has_a_weight_a_head(gradient.shape[1:], weights.shape[1:], values.dtype, runtime.driver(values.device)):
        return None
    plan = plan_for(gradient, weights, csr, _WEIGHTED_SUM_GRADIENT, "WEIGHTED_AND_DOTS")
    of_values, of_weights = torch.empty_like(values), torch.empty_like(weights)
    run(plan, gradient, weights, csr, out=of_values, weight_gradients=of_weights, row_features=values)
    return of_values, of_weights


@functools.lru_cache(maxsize=256)
def _has_a_weight_a_head(values: Shape, weights: Shape, dtype: torch.dtype, driver: runtime.Driver) -> bool:
    """Whether each weight serves consecutive columns, which a power of two of lanes in one wave hold."""
    broadcast = broadcast_of("mul", values, weights, dtype, 0)
    heads, lanes = broadcast.rhs, broadcast.rhs.stride // broadcast.vector
    is_by_head = not broadcast.needs_expanding and heads.splat and heads.runs * heads.stride == broadcast.width
    return is_by_head and not lanes & lanes - 1 and lanes <= driver.properties.wave
