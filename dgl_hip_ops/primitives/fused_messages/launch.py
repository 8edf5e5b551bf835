"""Launches fused_messages.cu."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common import lane_groups
from dgl_hip_ops.primitives.common.launching import C_TYPES, aligned
from dgl_hip_ops.primitives.common.sparse import EDGE, Formats, csr_by, rows_at
from dgl_hip_ops.primitives.fused_messages import source
from dgl_hip_ops.primitives.fused_messages.passes import Pass


class Plan(NamedTuple):
    program: runtime.Program
    columns: int
    in_flight: int
    gathered_bytes: int  # of a column
    ints_a_chunk: int  # of its states; 0 if nothing is reduced


def _gathered_bytes(work: Pass) -> int:
    """What one head reads from a neighbour's rows, or 0 if the pass touches edge values, which rules sweeps out."""
    tables = [(term.detail, term.depth) for term in work.reads if term.detail.dtype is not torch.int64]  # not the noise
    if EDGE in [table.target for table, _ in tables] + [result.target for result in work.results]:
        return 0
    gathered = [(table, depth) for table, depth in tables if table.target == 1 - work.side and table.heads > 1]
    return sum([depth * table.dtype.itemsize for table, depth in gathered])


@functools.lru_cache(maxsize=1024)
def _plan(driver: runtime.Driver, work: Pass, id_dtype: torch.dtype) -> Plan:
    layout = source.shares_of(work, driver.properties.wave, driver.tuning)
    parameters = source.parameters(work, layout)
    program = driver.program("fused_messages", driver.tuning.fused_block, index_t=C_TYPES[id_dtype], **parameters)
    columns, state = work.heads * layout.head_lanes, source.state_registers(work, layout)
    gathered_bytes = _gathered_bytes(work) // layout.head_lanes
    return Plan(program, columns, layout.in_flight, gathered_bytes, state and columns * state + 1)


def run_pass(work: Pass, graph: Formats, numbers: Sequence[float], tables: Sequence[Tensor]) -> list[Tensor]:
    """Runs a pass in its generated kernel. `fused_messages` describes the arguments and results."""
    csr = csr_by(graph, work.side)
    driver = runtime.driver(csr.indptr.device)
    program, columns, in_flight, gathered_bytes, ints_a_chunk = _plan(driver, work, csr.indptr.dtype)
    neighbors, head_lanes = rows_at(graph, 1 - work.side), columns // work.heads
    sweep = lane_groups.sweep_for(driver, csr, neighbors, columns, gathered_bytes, head_lanes)
    layout = lane_groups.over_rows(driver, program, csr, columns, in_flight, True, sweep)
    inputs = [aligned(tables[term.detail.slot]) for term in work.reads]
    results = [
        csr.indptr.new_empty((rows_at(graph, target), work.heads, term.depth), dtype=dtype)
        for term, target, dtype in work.results
    ]
    ints = layout.num_chunks * ints_a_chunk
    partials = csr.indptr.new_empty(ints, dtype=torch.int32) if ints else None
    args = program.FusedArgs(
        indptr=csr.indptr,
        indices=csr.indices,
        edge_ids=csr.edge_ids,
        layout=layout.packed,
        chunk_states=partials,
        tables=inputs,
        numbers=numbers,
        results=results,
    )
    program.launch_in_parts("fused_messages", layout.threads, args)
    if ints:
        lane_groups.merge_chunks(driver, program, csr, layout, args)
    return results
