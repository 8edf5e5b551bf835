"""Moves a graph between stock DGL on the host and a device."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from dgl import backend, heterograph_index, utils
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.formats.named import FORMATS, allowed_formats, checked_relation, merged
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.library import build_to_keep
from dgl_hip_ops.operators.common.sparse import SRC
from dgl_hip_ops.operators.validate import IdStats, check_extreme
from dgl_hip_ops.plugin.metagraphs import endpoints_of, metagraph
from dgl_hip_ops.runtime import Tuning

Arrays = dict[str, tuple[Tensor, ...]]  # of one relation, by format


def _coo(relation: Any) -> tuple[Tensor, ...]:
    """The two endpoints of each edge. `relation.edges` spends longer inspecting them than a small upload takes."""
    arrays = heterograph_index._CAPI_DGLHeteroEdges(relation, 0, "eid")
    convert = (lambda array: torch.from_dlpack(array.to_dlpack())) if relation.num_edges(0) else backend.from_dgl_nd
    return convert(arrays(0)), convert(arrays(1))


def _names(listed: Any) -> tuple[str, ...]:
    """Of the formats in one of libdgl's lists. `index.formats` searches them so often that it outlasts an upload."""
    return FORMATS if (count := len(listed)) == len(FORMATS) else allowed_formats([listed[at] for at in range(count)])


def _created_arrays(relation: Any) -> Arrays:
    return {
        name: _coo(relation) if name == "coo" else relation.adjacency_matrix_tensors(0, name == "csc", "csr")[2:]
        for name in _names(heterograph_index._CAPI_DGLHeteroGetCreatedFormats(relation))
    }


def host_arrays(index: Any) -> list[Arrays]:
    """Each relation's created formats, as Graph.arrays gives them, in libdgl's own memory."""
    count = index.number_of_etypes()
    return list(map(_created_arrays, [index] if count == 1 else map(index.get_relation_graph, range(count))))


def _graph_of(index: Any, make_relation: Callable[[Arrays, tuple[int, int]], Adjacency]) -> Graph:
    on_host, counts = host_arrays(index), list(map(index.num_nodes, range(index.number_of_ntypes())))
    if not on_host:
        raise InputError("a graph on a GPU must have at least one edge type")
    endpoints = ((0, 0),) * len(on_host) if len(counts) == 1 else endpoints_of(index.metagraph)
    relations = [make_relation(of, (counts[s], counts[d])) for (s, d), of in zip(endpoints, on_host, strict=True)]
    return Graph(endpoints, counts, relations, _names(heterograph_index._CAPI_DGLHeteroGetAllowedFormats(index)))


def _moved(move: Callable[[Tensor], Tensor], formats: Arrays, shape: tuple[int, int]) -> Adjacency:
    return merged([checked_relation(name, list(map(move, arrays)), shape) for name, arrays in formats.items()])


def from_host(index: Any, move: Callable[[Tensor], Tensor]) -> Graph:
    """A stock index with `move` applied to each array. They are checked, since DGL accepts ids out of range."""
    return _graph_of(index, functools.partial(_moved, move))


def _uploaded(device: torch.device, formats: Arrays, shape: tuple[int, int]) -> Adjacency:
    if formats.keys() == {"coo"} and max(formats["coo"][SRC].shape[0], *shape) <= Tuning.check_on_host_up_to:
        return _checked_on_host(np.stack([ids.numpy() for ids in formats["coo"]]), shape, device)
    # The copies are asynchronous, because checking the ids waits anyway.
    return _moved(lambda ids: ids.to(device, non_blocking=True), formats, shape)


def _checked_on_host(ends: np.ndarray, shape: tuple[int, int], device: torch.device) -> Adjacency:
    """From (2, nnz) endpoints, with one copy and no wait. What the check learns saves launches and waits later."""
    src, dst = torch.from_numpy(ends).to(device, non_blocking=True).unbind()
    relation = Adjacency.from_coo(src, dst, *shape)
    extremes = ends.view(f"u{ends.itemsize}").max(1, initial=0).view(ends.dtype).tolist()  # a negative id outranks all
    descents = np.logical_or.reduce(ends[:, 1:] < ends[:, :-1], 1).tolist()
    for side, known in enumerate(relation.sides):
        check_extreme(("src", "dst")[side], IdStats(extremes[side], False), relation.num_edges, known.num_nodes)
        degrees = np.bincount(ends[side])
        known.is_sorted, known.max_degree = not descents[side], int(degrees.max(initial=0))
        known.has_zero_degree = int(np.count_nonzero(degrees)) < known.num_nodes
    return relation


def upload(index: Any, device: torch.device) -> Graph:
    """A stock index on `device`. A small graph is checked on the host, so that it goes without a wait."""
    return build_to_keep(_graph_of, index, functools.partial(_uploaded, device))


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
