"""Launches fused_messages.cu."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.operators.common import lane_groups
from dgl_hip_ops.operators.common.launching import C_TYPES
from dgl_hip_ops.operators.common.sparse import Formats, csr_by, rows_at
from dgl_hip_ops.operators.fused_messages import source
from dgl_hip_ops.operators.fused_messages.passes import Pass

_ALIGNMENT = 64  # in bytes: eight doubles, where they meet a table of 16-bit values


class Plan(NamedTuple):
    program: runtime.Program
    columns: int
    in_flight: int
    ints_a_chunk: int  # of `partials`; 0 if nothing is reduced


@functools.lru_cache(maxsize=1024)
def _plan(driver: runtime.Driver, work: Pass, id_dtype: torch.dtype) -> Plan:
    layout = source.layout_of(work, driver.properties.wave, driver.tuning)
    parameters = source.parameters(work, layout)
    program = driver.program("fused_messages", driver.tuning.fused_block, index_t=C_TYPES[id_dtype], **parameters)
    columns, state = work.heads * layout.head_lanes, source.state_registers(work, layout)
    return Plan(program, columns, layout.in_flight, state and columns * state + 1)


def _aligned(table: Tensor) -> Tensor:
    table = table.contiguous()
    return table.clone() if table.data_ptr() % _ALIGNMENT else table


def run_pass(work: Pass, graph: Formats, numbers: Sequence[float], tables: Sequence[Tensor]) -> list[Tensor]:
    """See the operator."""
    csr = csr_by(graph, work.side)
    driver, num_rows = runtime.driver(csr.indptr.device), rows_at(graph, work.side)
    program, columns, in_flight, ints_a_chunk = _plan(driver, work, csr.indptr.dtype)
    groups = lane_groups.over_rows(driver, csr, columns, in_flight, gathers=True)
    chunks = groups.num_chunks
    inputs = [_aligned(tables[term.detail.slot]) for term in work.reads]
    results = [
        csr.indptr.new_empty((rows_at(graph, target), work.heads, term.depth), dtype=dtype)
        for term, target, dtype in work.results
    ]
    partials = csr.indptr.new_empty(chunks * ints_a_chunk, dtype=torch.int32) if chunks and ints_a_chunk else None
    args = program.FusedArgs(
        indptr=csr.indptr,
        indices=csr.indices,
        edge_ids=csr.edge_ids,
        num_rows=num_rows,
        nnz=csr.nnz,
        lane_bits=groups.lane_bits,
        slice_bits=groups.slice_bits,
        chunk_bits=groups.chunk_bits,
        num_chunks=chunks,
        spread_bits=lane_groups.spread_bits(chunks, num_rows),
        partials=partials,
        tables=inputs,
        numbers=numbers,
        results=results,
    )
    program.launch_in_parts("fused_messages", groups.threads, args)
    if partials is not None:
        for threads, lanes, slices, step, length in lane_groups.over_partials(driver, csr, columns, groups):
            merge = program.MergeArgs(fused=args, lane_bits=lanes, slice_bits=slices, step_bits=step, run_bits=length)
            program.launch_in_parts("merge_states", threads, merge)
    return results
