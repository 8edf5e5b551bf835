"""Moves a graph between stock DGL on the host and a device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from dgl import heterograph_index, utils
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.formats.named import FORMATS, allowed_formats, checked_relation, merged
from dgl_hip_ops.graph.graph import Endpoints, Graph
from dgl_hip_ops.plugin.bridge.metagraphs import endpoints_of, metagraph
from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.validate import IdStats, check_extreme, id_stats
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import to_device
from dgl_hip_ops.torch_compat import from_capsule

Arrays = dict[str, tuple[Tensor, ...]]  # of one relation, by format

_UNSIGNED: dict[int, np.dtype[Any]] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}
_PROBED = 16  # ids, which nearly always show that an array is not sorted


class _HostGraph(NamedTuple):
    """The parts of a stock graph, laid out as in a Graph, but unchecked and in libdgl's own memory."""

    endpoints: Endpoints
    num_nodes: list[int]
    relations: list[Arrays]
    allowed: tuple[str, ...]


def _coo(relation: Any) -> tuple[Tensor, ...]:
    """The two endpoints of each edge. Pickling hands them out as they are; `relation.edges` first makes edge ids."""
    arrays = heterograph_index._CAPI_DGLHeteroPickleStatesGetArrays(heterograph_index._CAPI_DGLHeteroPickle(relation))
    return from_capsule(arrays(0).to_dlpack()), from_capsule(arrays(1).to_dlpack())


def _names(listed: Any) -> tuple[str, ...]:
    """The format names in one of libdgl's lists. `index.formats` searches them so often that it outlasts an upload."""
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


def _read(index: Any) -> _HostGraph:
    meta = index.metagraph
    node_types, edge_types = meta.num_nodes(), meta.num_edges()
    if not edge_types:
        raise InputError("a graph on a GPU must have at least one edge type")
    return _HostGraph(
        ((0, 0),) * edge_types if node_types == 1 else endpoints_of(meta),
        list(map(index.num_nodes, range(node_types))),
        host_arrays(index, edge_types),
        _names(heterograph_index._CAPI_DGLHeteroGetAllowedFormats(index)),
    )


def _moved(host: _HostGraph, move: Callable[[Tensor], Tensor], copies: bool) -> Graph:
    """Makes a Graph by applying `move`, which `copies` or not, to each array. One wait checks all COOs."""
    moved = [{name: list(map(move, arrays)) for name, arrays in formats.items()} for formats in host.relations]
    ends = [ids for formats in moved for ids in formats.get("coo", ())]
    stats = iter(id_stats(ends, count_repeats=True) if ends else ())

    def checked(name: str, arrays: list[Tensor], shape: tuple[int, int]) -> Adjacency:
        if name == "coo":
            return checked_coo(arrays[SRC], arrays[DST], shape, stats=[next(stats), next(stats)], is_private=copies)
        # Watching a pinned matrix for writes would read all of it over the bus.
        return checked_relation(name, arrays, shape, is_private=True)

    relations = [
        merged([checked(*item, (host.num_nodes[source], host.num_nodes[destination])) for item in formats.items()])
        for formats, (source, destination) in zip(moved, host.endpoints, strict=True)
    ]
    return Graph(host.endpoints, host.num_nodes, relations, host.allowed)


def from_host(index: Any, move: Callable[[Tensor], Tensor]) -> Graph:
    """The Graph of a stock index, with `move` applied to each array. They are checked, since DGL accepts bad ids."""
    return _moved(_read(index), move, copies=False)


def _check_on_host(name: str, ids: np.ndarray, relation: Adjacency, side: int) -> None:
    """Checks one side's (nnz,) ids. What it learns saves launches and waits later."""
    if len(ids):
        extreme = ids.item(ids.view(_UNSIGNED[ids.itemsize]).argmax())  # a negative id outranks all others
        check_extreme(name, IdStats(extreme, False), len(ids), relation.sizes[side])
        degrees, first = np.bincount(ids), ids[:_PROBED].tolist()
        relation.learn(
            side,
            is_sorted=first == sorted(first) and not np.count_nonzero(ids[1:] < ids[:-1]),
            max_degree=degrees.item(degrees.argmax()),
            has_zero_degree=len(degrees) < relation.sizes[side] or not degrees.item(degrees.argmin()),
        )


def _uploaded(host: _HostGraph, device: torch.device) -> Graph:
    ends = [ids.numpy() for formats in host.relations if formats.keys() == {"coo"} for ids in formats["coo"]]
    size = max(sum(map(len, ends[::2])), *host.num_nodes)
    if len(ends) < 2 * len(host.relations) or size > tuning_of(device).check_on_host_up_to:
        # The copies are asynchronous, because checking the ids waits anyway.
        return _moved(host, lambda ids: to_device(ids, device), copies=True)
    joined = torch.from_numpy(np.concatenate(ends))  # pageable and private, so it is read before the copy returns
    parts = to_device(joined, device).split_with_sizes(list(map(len, ends)))
    graph = Graph.from_coos(host.endpoints, host.num_nodes, zip(parts[::2], parts[1::2], strict=True), host.allowed)
    for relation, src, dst in zip(graph.relations, ends[::2], ends[1::2], strict=True):
        _check_on_host("src", src, relation, SRC)
        _check_on_host("dst", dst, relation, DST)
    return graph


def upload(index: Any, device: torch.device) -> Graph:
    """Copies a stock index to `device`. A small graph takes one copy and is checked on the host, so needs no wait."""
    return build_to_keep(lambda: _uploaded(_read(index), device))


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
