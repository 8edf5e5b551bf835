"""Moves a graph between stock DGL on the host and a device."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from dgl import heterograph_index, utils
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.formats.checked import checked_coo
from dgl_hip_ops.formats.named import FORMATS, allowed_formats, checked_relation, merged
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.library import build_to_keep
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.validate import IdStats, check_extreme, id_stats
from dgl_hip_ops.plugin.metagraphs import endpoints_of, metagraph
from dgl_hip_ops.runtime import Tuning

Arrays = dict[str, tuple[Tensor, ...]]  # of one relation, by format
Shape = tuple[int, int]

_UNSIGNED = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}
_PROBED = 16  # ids, which nearly always show that an array is not sorted


def _coo(relation: Any) -> tuple[Tensor, ...]:
    """The two endpoints of each edge. Pickling hands them out as they are; `relation.edges` first makes edge ids."""
    arrays = heterograph_index._CAPI_DGLHeteroPickleStatesGetArrays(heterograph_index._CAPI_DGLHeteroPickle(relation))
    return torch._C._from_dlpack(arrays(0).to_dlpack()), torch._C._from_dlpack(arrays(1).to_dlpack())


def _names(listed: Any) -> tuple[str, ...]:
    """Of the formats in one of libdgl's lists. `index.formats` searches them so often that it outlasts an upload."""
    if (count := len(listed)) == 1:
        return (listed[0],)
    return FORMATS if count == len(FORMATS) else allowed_formats(listed)


def _created_arrays(relation: Any) -> Arrays:
    return {
        name: _coo(relation) if name == "coo" else relation.adjacency_matrix_tensors(0, name == "csc", "csr")[2:]
        for name in _names(heterograph_index._CAPI_DGLHeteroGetCreatedFormats(relation))
    }


def host_arrays(index: Any, count: int) -> list[Arrays]:
    """The created formats of each of its `count` relations, as Graph.arrays gives them, in libdgl's own memory."""
    return list(map(_created_arrays, [index] if count == 1 else map(index.get_relation_graph, range(count))))


def _graph_of(index: Any, make_relations: Callable[[list[Arrays], list[Shape]], list[Adjacency]]) -> Graph:
    types = index.metagraph
    on_host, counts = host_arrays(index, types.num_edges()), list(map(index.num_nodes, range(types.num_nodes())))
    if not on_host:
        raise InputError("a graph on a GPU must have at least one edge type")
    endpoints = ((0, 0),) * len(on_host) if len(counts) == 1 else endpoints_of(types)
    relations = make_relations(on_host, [(counts[source], counts[destination]) for source, destination in endpoints])
    return Graph(endpoints, counts, relations, _names(heterograph_index._CAPI_DGLHeteroGetAllowedFormats(index)))


def _moved(move: Callable[[Tensor], Tensor], on_host: list[Arrays], shapes: list[Shape]) -> list[Adjacency]:
    """One wait checks all COOs."""
    moved = [{name: list(map(move, arrays)) for name, arrays in formats.items()} for formats in on_host]
    ends = [ids for formats in moved for ids in formats.get("coo", ())]
    stats = iter(id_stats(ends, count_repeats=True) if ends else ())

    def checked(name: str, arrays: list[Tensor], shape: Shape) -> Adjacency:
        if name == "coo":
            return checked_coo(arrays[SRC], arrays[DST], shape, stats=[next(stats), next(stats)])
        return checked_relation(name, arrays, shape)

    return [merged([checked(*item, shape) for item in of.items()]) for of, shape in zip(moved, shapes, strict=True)]


def from_host(index: Any, move: Callable[[Tensor], Tensor]) -> Graph:
    """A stock index with `move` applied to each array. They are checked, since DGL accepts ids out of range."""
    return _graph_of(index, functools.partial(_moved, move))


def _uploaded(device: torch.device, on_host: list[Arrays], shapes: list[Shape]) -> list[Adjacency]:
    coos = [formats["coo"] for formats in on_host if formats.keys() == {"coo"}]
    size = max(sum([src.shape[0] for src, _ in coos]), *map(max, shapes))
    if len(coos) == len(on_host) and size <= Tuning.check_on_host_up_to:
        return [_checked_on_host(src, dst, shape, device) for (src, dst), shape in zip(coos, shapes, strict=True)]
    # The copies are asynchronous, because checking the ids waits anyway.
    return _moved(lambda ids: ids.to(device, non_blocking=True), on_host, shapes)


def _checked_on_host(src: Tensor, dst: Tensor, shape: Shape, device: torch.device) -> Adjacency:
    """From (nnz,) endpoints, with one copy and no wait. What the check learns saves launches and waits later."""
    ends = np.array([src.numpy(), dst.numpy()])  # pageable and private, so it is read before the copy returns
    src, dst = torch.from_numpy(ends).to(device, non_blocking=True).unbind()
    relation = Adjacency.from_coo(src, dst, *shape)
    for name, ids, known in zip(("src", "dst"), ends, relation.sides, strict=True) if relation.num_edges else ():
        extreme = ids.item(ids.view(_UNSIGNED[ids.itemsize]).argmax())  # a negative id outranks all others
        check_extreme(name, IdStats(extreme, False), relation.num_edges, known.num_nodes)
        degrees, first = np.bincount(ids), ids[:_PROBED].tolist()
        known.is_sorted = first == sorted(first) and not np.count_nonzero(ids[1:] < ids[:-1])
        known.max_degree = degrees.item(degrees.argmax())
        known.has_zero_degree = len(degrees) < known.num_nodes or not degrees.item(degrees.argmin())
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
    if graph.endpoints == ((0, 0),) and len(graph.num_nodes) == 1:
        return relations[0]
    meta = metagraph(graph.endpoints, len(graph.num_nodes))
    return heterograph_index.create_heterograph_from_relations(meta, relations, utils.toindex(list(graph.num_nodes)))
