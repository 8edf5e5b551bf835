"""Building graphs from GPU tensors. One pass and one wait check the ids of all relations, and count the nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import dgl
import torch
from dgl.heterograph import DGLBlock, combine_frames
from torch import Tensor

from dgl_hip_ops.graph import transforms
from dgl_hip_ops.graph.formats.checked import checked_coo
from dgl_hip_ops.graph.graph import Endpoints, Graph
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, REPAIR, edits, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.round_trip import on_host
from dgl_hip_ops.primitives.common.checks import ID_DTYPES, as_ids, narrow_ids
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.validate import id_stats


def _is_gpu_pair(data: Any, idtype: Any) -> bool:
    is_pair = (
        type(data) is tuple and len(data) == 2 and all([isinstance(ids, Tensor) and not ids.is_cpu for ids in data])
    )
    return is_pair and (idtype or data[0].dtype) in ID_DTYPES


def _as_ids(name: str, ids: Tensor, idtype: Any, first: Tensor) -> Tensor:
    return as_ids(name, narrow_ids(name, ids, idtype) if idtype else ids, idtype or first.dtype, first.device).data


def _index(pairs: Mapping[str, Any], endpoints: Endpoints, counts: Sequence[Any], idtype: Any) -> DeviceIndex:
    """Builds an index from each relation's (src, dst), keyed by its prefix in errors. A node count may be None."""
    names = [f"{prefix}{end}" for prefix in pairs for end in ("src", "dst")]
    given = [ids for pair in pairs.values() for ids in pair]
    arrays = [_as_ids(name, ids, idtype, given[0]) for name, ids in zip(names, given, strict=True)]
    stats, num_nodes = id_stats(arrays, count_repeats=True), [int(count or 0) for count in counts]
    for node_type, ids, found in zip([end for pair in endpoints for end in pair], arrays, stats, strict=True):
        if counts[node_type] is None and ids.shape[0]:
            num_nodes[node_type] = max(num_nodes[node_type], found.extreme + 1, 1)
    relations = [
        checked_coo(
            arrays[at], arrays[at + 1], (num_nodes[s], num_nodes[d]), (names[at], names[at + 1]), stats[at : at + 2]
        )
        for at, (s, d) in zip(range(0, len(arrays), 2), endpoints, strict=True)
    ]
    return DeviceIndex(Graph(endpoints, num_nodes, relations))


@replaces(FAST_PATH, "dgl.convert:graph")
def graph_from_data(stock: Any, data: Any, *, num_nodes: Any, idtype: Any, device: Any, **flags: bool) -> Any:
    """Builds a graph with one wait. DGL waits twice to count the nodes."""
    if not _is_gpu_pair(data, idtype):
        return stock(data, num_nodes=num_nodes, idtype=idtype, device=device, **flags)
    # The whole call costs little more than its wait, so it goes without the lists that several relations need.
    src = _as_ids("src", data[SRC], idtype, data[SRC])
    stats = id_stats([src, dst := _as_ids("dst", data[DST], idtype, src)], count_repeats=True)
    if num_nodes is None:
        num_nodes = max(stats[SRC].extreme, stats[DST].extreme, 0) + 1 if src.shape[0] else 0
    relation = checked_coo(src, dst, (int(num_nodes), int(num_nodes)), stats=stats)
    return dgl.DGLGraph(DeviceIndex(Graph.single(relation, False))).to(device)


def _are_gpu_pairs(data: Any, idtype: Any) -> bool:
    return isinstance(data, dict) and bool(data) and all(_is_gpu_pair(pair, idtype) for pair in data.values())


def _numbered(used: set[str], counts: Mapping[str, Any] | None, first: int = 0) -> dict[str, tuple[int, Any]]:
    """Each node type's number, in DGL's order, and its count or None. A type in use that has no count is a KeyError."""
    names = sorted(used.union(counts or ()))
    return {name: (number, None if counts is None else counts[name]) for number, name in enumerate(names, first)}


def _typed_index(data: Mapping[Any, Any], sources: dict[str, Any], destinations: dict[str, Any], idtype: Any) -> Any:
    relations, counts = sorted(data), dict([*sources.values(), *destinations.values()])
    endpoints = tuple([(sources[source][0], destinations[destination][0]) for source, _, destination in relations])
    return _index({f"in {name}, ": data[name] for name in relations}, endpoints, list(counts.values()), idtype)


@replaces(FAST_PATH, "dgl.convert:heterograph")
def heterograph(stock: Any, data: Any, num_nodes_dict: Any, idtype: Any, device: Any) -> Any:
    """Builds a graph of any number of relations with one wait. DGL waits twice for each, and makes a graph of each."""
    if not _are_gpu_pairs(data, idtype):
        return stock(data, num_nodes_dict, idtype, device)
    types = _numbered({name for relation in data for name in relation[::2]}, num_nodes_dict)
    index = _typed_index(data, types, types, idtype)
    return dgl.DGLGraph(index, list(types), [name for _, name, _ in sorted(data)]).to(device)


@replaces(FAST_PATH, "dgl.convert:create_block")
def create_block(stock: Any, data: Any, num_src: Any, num_dst: Any, idtype: Any, device: Any, *more: Any) -> Any:
    """Builds a block with one wait. DGL waits twice for each relation, and makes a graph of each."""
    typed, counts = data, [num_src, num_dst]
    if type(data) is tuple:
        typed, counts = {("_N", "_E", "_N"): data}, [{"_N": n} if type(n) is int else n for n in counts]
    if not _are_gpu_pairs(typed, idtype) or {type(counts[SRC]), type(counts[DST])} not in ({dict}, {type(None)}):
        return stock(data, num_src, num_dst, idtype, device, *more)
    sources = _numbered({relation[0] for relation in typed}, counts[SRC])
    destinations = _numbered({relation[2] for relation in typed}, counts[DST], len(sources))
    index = _typed_index(typed, sources, destinations, idtype)
    return DGLBlock(index, (list(sources), list(destinations)), [name for _, name, _ in sorted(typed)]).to(device)


@replaces(FAST_PATH, "dgl.convert:to_homogeneous")
def to_homogeneous(stock: Any, g: Any, ndata: Any, edata: Any, store_type: bool, return_count: bool) -> Any:
    """Joins all types into one, without a wait. DGL takes five launches a relation, and checks the edges again."""
    if (graph := device_graph(g)) is None or g.is_block:
        return stock(g, ndata, edata, store_type, return_count)
    counts = list(graph.num_nodes), [relation.num_edges for relation in graph.relations]
    edges = transforms.concatenated(graph, range(len(graph.relations)), [range(len(graph.num_nodes))] * 2)
    made = dgl.DGLGraph(DeviceIndex(Graph.single(edges, False)))
    for into, frames, names, sizes, (id_key, type_key) in (
        (made._node_frames[0], g._node_frames, ndata, counts[0], (dgl.NID, dgl.NTYPE)),
        (made._edge_frames[0], g._edge_frames, edata, counts[1], (dgl.EID, dgl.ETYPE)),
    ):
        if names:
            into.update(combine_frames(frames, range(len(frames)), col_names=names) or {})
        origins = transforms.origins(graph, range(len(frames)), sizes)
        into[id_key] = origins.id_of_each.to(graph.id_dtype)
        if store_type:
            into[type_key] = origins.type_of_each
    return (made, *counts) if return_count else made


@replaces(CORRECTION, "dgl.utils.data:graphdata2tensors")
def narrow_edges(stock: Any, data: Any, idtype: Any, *args: Any, **options: Any) -> Any:
    """Refuses ids that do not fit in int32. DGL's constructors cast without looking, so a large one wraps."""
    if idtype is torch.int32 and isinstance(data, tuple):
        for ids in data[1] if isinstance(data[0], str) else data:
            narrow_ids("an id array", torch.as_tensor(ids), idtype)
    return stock(data, idtype, *args, **options)


replaces(CORRECTION, "dgl.convert:to_networkx")(on_host)

_SPARSE_ARRAYS = "Takes SciPy's sparse arrays, which NetworkX now returns. They are no instances of spmatrix."
for _name in ("graphdata2tensors", "infer_num_nodes"):
    edits(
        REPAIR,
        f"dgl.utils.data:{_name}",
        _SPARSE_ARRAYS,
        {"isinstance(data, sp.sparse.spmatrix)": "sp.sparse.issparse(data)"},
    )
for _name in ("graph", "heterograph"):
    edits(REPAIR, f"dgl.convert:{_name}", _SPARSE_ARRAYS, {"isinstance(data, spmatrix)": 'hasattr(data, "tocoo")'})

for _name in ("networkx2tensor", "networkxbipartite2tensors"):
    edits(
        REPAIR,
        f"dgl.utils.data:{_name}",
        "Takes an edge id that is an array of one value, as in DGL's examples. NumPy 2.4 will not make it an int.",
        {"int(attr[edge_id_attr_name])": 'int(eid.item() if hasattr(eid := attr[edge_id_attr_name], "item") else eid)'},
    )


edits(
    CORRECTION,
    "dgl.heterograph:combine_frames",
    "Takes frames that all have no rows, as `to_homogeneous` of a graph without edges gives it. DGL fails on those.",
    {"if len(schemes) == 0": "if not schemes"},
)
