"""Makes graphs from GPU tensors."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.named import allowed_formats, checked_relation
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.metagraphs import endpoints_of
from dgl_hip_ops.plugin.registry import handles


@handles("DGLHeteroCreateUnitGraphFromCOO")
def from_coo(
    types: int, num_src: int, num_dst: int, src: Tensor, dst: Tensor, formats: list[str], *sorted_flags: bool
) -> Graph:
    """The flags are not trusted, since the caller can still write to the ids."""
    relation = checked_relation("coo", (src, dst), (num_src, num_dst))
    graph = Graph.single(relation, types == 2, allowed_formats(formats))
    graph.lend(0, "coo")
    return graph


@handles("DGLHeteroCreateUnitGraphFromCSR")
def from_csr(
    types: int,
    num_src: int,
    num_dst: int,
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor,
    formats: list[str],
    transpose: bool,
) -> Graph:
    relation = checked_relation("csc" if transpose else "csr", (indptr, indices, edge_ids), (num_src, num_dst))
    return Graph.single(relation, types == 2, allowed_formats(formats))


@handles("DGLHeteroCreateHeteroGraph", "DGLHeteroCreateHeteroGraphWithNumNodes")
def from_relations(meta: Any, parts: list[Graph], node_counts: Tensor | None = None) -> Graph:
    endpoints, relations = endpoints_of(meta), [part.relations[0] for part in parts]
    known = dict(enumerate([] if node_counts is None else node_counts.tolist()))
    for relation, pair in zip(relations, endpoints, strict=True):
        if relation.device != relations[0].device:
            raise InputError(f"every relation must be on {relations[0].device}, but one is on {relation.device}")
        if relation.id_dtype is not relations[0].id_dtype:
            raise InputError(
                f"relations must have one id type, but have {relations[0].id_dtype} and {relation.id_dtype}"
            )
        for side, node_type in enumerate(pair):
            if known.setdefault(node_type, relation.num_nodes(side)) != relation.num_nodes(side):
                raise InputError(
                    f"node type {node_type} has {known[node_type]} nodes, but {relation.num_nodes(side)} in a relation"
                )
    allowed = allowed_formats({name for part in parts for name in part.allowed})
    return Graph(endpoints, [known.get(node_type, 0) for node_type in range(meta.num_nodes())], relations, allowed)
