"""Numbers the ends of some edges by first appearance: edge subgraphs and compaction within one node type."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.compaction import Compaction
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_ids
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.lookup import find_endpoints
from dgl_hip_ops.primitives.relabel import number_ids
from dgl_hip_ops.primitives.validate import check_ranges


def _reference(src: Tensor, dst: Tensor, ids: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    src, dst = (src, dst) if ids is None else find_endpoints(src, dst, ids, True)
    labels = number_ids(src[:0], torch.cat([src, dst]), num_nodes, "nodes")
    return labels.nodes, labels.ids[: len(src)].clone(), labels.ids[len(src) :].clone()


def _launch(src: Tensor, dst: Tensor, ids: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    count = (src if ids is None else ids).shape[0]
    compaction = Compaction("number_endpoints", src, 2 * count, num_nodes)
    program, local_src, local_dst = compaction.program, src.new_empty(count), src.new_empty(count)
    ends = program.Ends(
        src=src,
        dst=dst,
        ids=ids,
        nnz=src.shape[0],
        count=count,
        local_src=local_src,
        local_dst=local_dst,
        compaction=compaction.packed,
    )
    program.launch("claim_ends", program.blocks_for(2 * count), ends)
    nodes = src.new_empty(size := compaction.count(ends))
    program.launch("number_nodes", compaction.parts, program.NumberArgs(ends=ends, nodes=nodes, num_nodes=size))
    program.launch("read_numbers", program.blocks_for(2 * count), ends)
    return nodes, local_src, local_dst


def _fake(src: Tensor, dst: Tensor, ids: Tensor | None, _: int) -> tuple[Tensor, Tensor, Tensor]:
    edges = src if ids is None else ids
    return src.new_empty(unknown_size()), torch.empty_like(edges), torch.empty_like(edges)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield skewed_ids(), skewed_ids(), None, NODES
    yield skewed_ids() << 20, skewed_ids() << 20, torch.randint(EDGES, (700,)), NODES << 20  # a hashed table


@register(fake=_fake, examples=_examples, replayable=False)
def number_endpoints(src: Tensor, dst: Tensor, ids: Tensor | None, num_nodes: int, /) -> tuple[Tensor, Tensor, Tensor]:
    """Renumbers the ends of (n,) `ids` of the (nnz,) edges, or of all. Returns nodes and new ends, with one wait."""
    try:
        return backend(src.device, _launch, _reference)(src, dst, ids, num_nodes)
    except BadValuesError:
        check_ranges([] if ids is None else [("the edge id array", ids, src.shape[0])])
        raise
