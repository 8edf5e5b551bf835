"""Drawing pairs of nodes that are no edges."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import queries
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import CORRECTION, replaces
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.sample_non_edges import Draws, sample_non_edges


@handles("DGLGlobalUniformNegativeSampling")
def negative_pairs(
    graph: Graph, etype: int, count: int, trials: int, exclude_self_loops: bool, replace: bool, redundancy: float
) -> tuple[Tensor, Tensor]:
    """Draws pairs of nodes that are no edges."""
    if count < 0:
        raise InputError(f"num_samples must not be negative, but is {count}")
    sizes = graph.relations[etype].sizes
    tries = max(int(count * (1 + redundancy)), count) * trials if sizes[SRC] * sizes[DST] else 0
    draws = Draws(tries, count, not exclude_self_loops, bool(replace), next_key())
    return sample_non_edges(queries.ascending_csr(graph, etype), sizes[DST], draws)


@replaces(CORRECTION, "dgl.dataloading.negative_sampler:GlobalUniform._generate")
def non_edges_for_batch(stock: Any, sampler: Any, g: Any, eids: Tensor, canonical_etype: Any) -> Any:
    """Draws a batch's negative pairs onto its device. For a pinned graph DGL leaves them on the host."""
    return tuple(ids.to(eids.device) for ids in stock(sampler, g, eids, canonical_etype))
