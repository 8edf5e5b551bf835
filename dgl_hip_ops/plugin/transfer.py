"""Moves a graph between stock DGL on the host and a device."""

from collections.abc import Callable
from typing import Any

import torch
from dgl import backend, heterograph_index, utils
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.named import allowed_formats, checked_relation, merged
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.library import build_to_keep
from dgl_hip_ops.plugin.metagraphs import endpoints_of, metagraph


def _coo(relation: Any) -> tuple[Tensor, ...]:
    """The two endpoints of each edge. `relation.edges` spends longer inspecting them than a small upload takes."""
    arrays = heterograph_index._CAPI_DGLHeteroEdges(relation, 0, "eid")
    convert = (lambda array: torch.from_dlpack(array.to_dlpack())) if relation.num_edges(0) else backend.from_dgl_nd
    return convert(arrays(0)), convert(arrays(1))


def _created_arrays(relation: Any, formats: dict[str, list[str]]) -> dict[str, tuple[Tensor, ...]]:
    return {
        name: _coo(relation) if name == "coo" else relation.adjacency_matrix_tensors(0, name == "csc", "csr")[2:]
        for name in formats["created"]
    }


def host_arrays(index: Any) -> list[dict[str, tuple[Tensor, ...]]]:
    """Each relation's created formats, as Graph.arrays gives them, in libdgl's own memory."""
    relations = map(index.get_relation_graph, range(index.number_of_etypes()))
    return [_created_arrays(relation, relation.formats()) for relation in relations]


def from_host(index: Any, move: Callable[[Tensor], Tensor]) -> Graph:
    """A stock index with `move` applied to each array. They are checked, since DGL accepts ids out of range."""
    meta = index.metagraph
    endpoints = endpoints_of(meta)
    if not endpoints:
        raise InputError("a graph on a GPU must have at least one edge type")
    counts, formats = [index.num_nodes(node_type) for node_type in range(meta.num_nodes())], index.formats()
    on_host = [_created_arrays(index, formats)] if len(endpoints) == 1 else host_arrays(index)
    relations = [
        merged([checked_relation(name, list(map(move, arrays)), (counts[s], counts[d])) for name, arrays in of.items()])
        for (s, d), of in zip(endpoints, on_host, strict=True)
    ]
    return Graph(endpoints, counts, relations, allowed_formats(formats["created"] + formats["not created"]))


def upload(index: Any, device: torch.device) -> Graph:
    """A stock index on `device`. The copies are asynchronous, because checking the ids waits anyway."""
    return build_to_keep(from_host, index, lambda ids: ids.to(device, non_blocking=True))


def to_host(graph: Graph) -> Any:
    """A stock index with a copy of one format of each relation."""
    relations = []
    for etype, (source, destination) in enumerate(graph.endpoints):
        name = graph.original_format(etype)
        shape = (1 if source == destination else 2, graph.num_nodes[source], graph.num_nodes[destination])
        arrays = [ids.cpu() for ids in graph.arrays(etype, name)]
        if name == "coo":
            relations.append(heterograph_index.create_unitgraph_from_coo(*shape, *arrays, list(graph.allowed)))
        else:
            relations.append(
                heterograph_index.create_unitgraph_from_csr(*shape, *arrays, list(graph.allowed), name == "csc")
            )
    meta = metagraph(graph.endpoints, len(graph.num_nodes))
    return heterograph_index.create_heterograph_from_relations(meta, relations, utils.toindex(list(graph.num_nodes)))
