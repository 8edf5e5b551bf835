"""A graph's relations: making them from arrays, their formats and id type, and joining them into one."""

from types import SimpleNamespace
from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import transforms
from dgl_hip_ops.graph.formats.named import FORMAT_SIDES, FORMATS, allowed_formats, checked_relation, create_format
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge.arrays import DeviceArray, lent
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.metagraphs import endpoints_of
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.sparse import DST


@handles("DGLHeteroCreateUnitGraphFromCOO")
def from_coo(
    types: int, num_src: int, num_dst: int, src: Tensor, dst: Tensor, formats: list[str], *sorted_flags: bool
) -> Graph:
    """Makes a relation from its endpoints. The flags are not trusted, since the caller can still write to the ids."""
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
    """Makes a relation from a CSR or a CSC."""
    relation = checked_relation("csc" if transpose else "csr", (indptr, indices, edge_ids), (num_src, num_dst))
    return Graph.single(relation, types == 2, allowed_formats(formats))


@handles("DGLHeteroCreateHeteroGraph", "DGLHeteroCreateHeteroGraphWithNumNodes")
def from_relations(meta: Any, parts: list[Graph], node_counts: Tensor | None = None) -> Graph:
    """Joins relations into one graph, if they agree in device, id type and node counts."""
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


@handles("DGLHeteroGetCreatedFormats")
def created(graph: Graph) -> list[str]:
    """Lists the formats that are built."""
    return list(graph.created())


@handles("DGLHeteroGetFormatGraph")
def with_formats(graph: Graph, formats: list[str]) -> Graph:
    """Restricts a graph to some formats."""
    return graph.with_formats(formats)


@handles("DGLHeteroReverse")
def reverse(graph: Graph) -> Graph:
    """Reverses every edge. The two graphs share their formats."""
    return graph.reverse()


@handles("DGLHeteroAsNumBits")
def with_id_bits(graph: Graph, bits: int) -> Graph:
    """Converts a graph's ids to 32 or 64 bits."""
    return graph.as_dtype(torch.int32 if bits == 32 else torch.int64)


@handles("DGLHeteroGetAllowedFormats")
def allowed(graph: Graph) -> list[str]:
    """Lists the formats that a graph may build."""
    return list(graph.allowed)


@handles("DGLHeteroCreateFormat")
def create_formats(graph: Graph) -> None:
    """Builds every allowed format."""
    for relation in graph.relations:
        for name in graph.allowed:
            create_format(relation, name)
    if len(graph.relations) == 1 and graph.allowed != ("csr",):
        graph.relations[0].has_zero_degree(DST)  # layers ask, and this is the time to wait


@handles("DGLHeteroGetAdj")
def adjacency(graph: Graph, etype: int, transpose: bool, kind: str) -> Any:
    """Hands out a relation's arrays in one format."""
    name = "csc" if kind == "csr" and transpose else kind
    if name not in FORMATS:
        raise InputError(f"the format must be 'coo' or 'csr', but is {kind!r}")
    graph.require("this adjacency matrix", name)
    if name == "coo":
        ends = graph.arrays(etype, name)
        arrays = [torch.cat(ends[::-1] if transpose else ends)]
    else:
        arrays = lent(graph, etype, name)
        if graph.relations[etype].omits_edge_ids(FORMAT_SIDES[name]):
            arrays[2] = graph.no_ids()
    return lambda position: DeviceArray(arrays[position])


@handles("DGLCOOIsSorted")
def sortedness(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> int:
    """Tells whether edges are unsorted (0), sorted by source (1), or by source and then destination (2)."""
    steps = src.diff()
    return 0 if bool((steps < 0).any()) else 1 + bool(((steps > 0) | (dst.diff() >= 0)).all())


@handles("DGLHeteroGetFlattenedGraph")
def flatten(graph: Graph, etypes: list[int]) -> SimpleNamespace:
    """Joins several relations into one, and tells where each node and edge came from."""
    flat, *origins = transforms.flatten(graph, etypes)
    fields: dict[str, Any] = {"graph": DeviceIndex(flat)}
    for name, found in zip(("src", "dst", "e"), origins, strict=True):
        fields[f"induced_{name}type_set"] = dgl.ndarray.array(found.types)
        dtype = graph.id_dtype if name == "e" else torch.int64  # as in DGL
        fields[f"induced_{name}type"] = DeviceArray(found.type_of_each.to(dtype))
        fields[f"induced_{name}id"] = DeviceArray(found.id_of_each.to(dtype))
    return SimpleNamespace(**fields)
