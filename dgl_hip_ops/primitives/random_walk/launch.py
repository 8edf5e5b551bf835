"""Launches kernels/random_walk.cu."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.launching import C_TYPES, upload
from dgl_hip_ops.primitives.random_walk.arguments import Relations, Traces, Walks, new_traces


def _program(driver: runtime.Driver, walks: Walks) -> runtime.Program:
    return driver.program("random_walk", driver.tuning.walk_block, index_t=C_TYPES[walks.starts.dtype])


def _pack_walks(program: runtime.Program, walks: Walks, indptr: Tensor, traces: Traces) -> bytes:
    return program.Walks(
        starts=walks.starts,
        count=walks.starts.shape[0],
        length=walks.length,
        num_rows=indptr.shape[0] - 1,
        key=walks.key,
        nodes=traces.nodes,
        edges=traces.edges if walks.with_edges else None,
        failed=traces.failed,
    )


def _pack_relations(
    driver: runtime.Driver, program: runtime.Program, relations: Relations, stores_sums: bool
) -> tuple[list[bytes], list[Tensor | None]]:
    """Each relation's struct, and the running sums that it points to, which the caller must keep."""
    packed, all_sums = [], []
    for indptr, indices, edge_ids, weights in zip(*relations, strict=True):
        sums = torch.empty_like(weights, dtype=torch.float64) if stores_sums and weights is not None else None
        kind = "float" if weights is None else C_TYPES[weights.dtype]
        relation = program.Relation(
            indptr=indptr, indices=indices, edge_ids=edge_ids, weights=weights, weight_type=kind, sums=sums
        )
        if sums is not None:
            rows = indptr.shape[0] - 1
            blocks = program.blocks_for(min(rows * driver.properties.wave, driver.properties.resident_threads))
            program.launch("sum_rows", blocks, program.SumArgs(relation=relation, num_rows=rows))
        packed.append(relation)
        all_sums.append(sums)
    return packed, all_sums


def random_walk(walks: Walks, relations: Relations, metapath: list[int], stops: Tensor | None) -> Traces:
    """Launches the walks along a metapath. The package's `random_walk` describes the arguments."""
    device, count = walks.starts.device, walks.starts.shape[0]
    driver = runtime.driver(device)
    program, traces = _program(driver, walks), new_traces(walks)
    weighted_rows = sum([x.shape[0] for x, w in zip(relations.indptr, relations.weights, strict=True) if w is not None])
    stores_sums = weighted_rows <= count * walks.length * driver.tuning.summed_rows_a_step
    packed, _sums = _pack_relations(driver, program, relations, stores_sums)
    table = upload([packed[number] for number in metapath], device) if len(packed) > 1 else None
    args = program.WalkArgs(
        walks=_pack_walks(program, walks, relations.indptr[0], traces), first=packed[0], metapath=table, stops=stops
    )
    kernel, lanes = ("random_walk", 1) if stores_sums else ("walk_and_sum", driver.properties.wave)
    program.launch(kernel, program.blocks_for(count * lanes), args)
    return traces


def node2vec_walk(walks: Walks, relation: Relations, biases: list[float]) -> Traces:
    """Launches node2vec's walks. A step may pick many times from one row, so the sums are always stored."""
    driver, (back, near, far) = runtime.driver(walks.starts.device), biases
    program, traces = _program(driver, walks), new_traces(walks)
    (packed,), _sums = _pack_relations(driver, program, relation, True)
    args = program.Node2vecArgs(
        walks=_pack_walks(program, walks, relation.indptr[0], traces), relation=packed, back=back, near=near, far=far
    )
    program.launch("node2vec_walk", program.blocks_for(walks.starts.shape[0]), args)
    return traces
