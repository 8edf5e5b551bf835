"""Random walks."""

from collections.abc import Sequence

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.operators.common.checks import check_weights
from dgl_hip_ops.operators.common.keys import next_key
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.coo_to_csr import expand_rows
from dgl_hip_ops.operators.pick.pickers import cumulative_weights
from dgl_hip_ops.operators.random_walk import Steps, random_walk
from dgl_hip_ops.operators.validate import check_ranges


def node_types_along(graph: Graph, metapath: Sequence[int]) -> list[int]:
    """The type of each node that a walk visits, the start included."""
    types = [graph.endpoints[metapath[0]][SRC] if metapath else 0]
    for step, etype in enumerate(metapath):
        if graph.endpoints[etype][SRC] != types[-1]:
            raise InputError(f"step {step} of the metapath does not start at the node type where the one before ends")
        types.append(graph.endpoints[etype][DST])
    return types


def random_walks(
    graph: Graph, starts: Tensor, metapath: Sequence[int], weights: PerType, stops: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """(n, steps + 1) nodes and (n, steps) edges, padded with -1. Step i stops a walk with chance stops[i]."""
    if len(stops) < len(metapath):
        raise InputError(f"restart_prob must have a value for each of {len(metapath)} steps, but has {len(stops)}")
    check_ranges([("nodes", starts, graph.num_nodes[node_types_along(graph, metapath)[0]])])
    cumulative = {}
    for etype in set(metapath):
        if (given := weights[etype]) is not None:
            check_weights("a weight", given)
            csr = graph.relations[etype].csr(SRC)
            by_entry = given if csr.edge_ids is None else given[csr.edge_ids]
            cumulative[etype] = cumulative_weights(by_entry, expand_rows(csr.indptr, csr.nnz), len(csr.indptr) - 1)
    csrs = [graph.relations[etype].csr(SRC) for etype in metapath]
    steps = Steps(
        [csr.indptr for csr in csrs],
        [csr.indices for csr in csrs],
        [csr.edge_ids for csr in csrs],
        [cumulative.get(etype) for etype in metapath],
        list(stops[: len(metapath)]),
    )
    return random_walk(steps, starts, next_key())
