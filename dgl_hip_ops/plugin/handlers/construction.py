"""Making graphs from GPU tensors, and changing their formats and id type."""

from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import FORMAT_SIDES, FORMATS, IDS_OMITTED, Graph, allowed_formats, checked_relation, create
from dgl_hip_ops.ops.adjacency import DST, SRC, Adjacency
from dgl_hip_ops.ops.backend import backend
from dgl_hip_ops.ops.checks import ID_DTYPES, as_ids, check_device, narrow_ids
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.metagraphs import ends_of
from dgl_hip_ops.plugin.registry import handles, overrides


def _is_on_gpu(ids: object) -> bool:
    return isinstance(ids, Tensor) and not ids.is_cpu


def _arrays_in(data: Any) -> list[Any]:
    """The id arrays in the data that one of DGL's constructors takes."""
    if isinstance(data, dict):
        return [ids for part in data.values() for ids in _arrays_in(part)]
    if not isinstance(data, tuple):
        return []
    return list(data[1] if isinstance(data[0], str) else data)


def _check_fit(data: Any, idtype: torch.dtype | None, device: Any) -> None:
    """DGL casts to int32 without looking."""
    if idtype is torch.int32:
        for ids in _arrays_in(data):
            if _is_on_gpu(ids) or (device is not None and torch.device(device).type != "cpu"):
                narrow_ids("an id array", torch.as_tensor(ids), idtype)


@overrides("dgl.convert:heterograph")
def heterograph(stock: Any, data_dict: Any, num_nodes_dict: Any = None, idtype: Any = None, device: Any = None) -> Any:
    _check_fit(data_dict, idtype, device)
    return stock(data_dict, num_nodes_dict, idtype, device)


@overrides("dgl.convert:create_block")
def create_block(
    stock: Any,
    data_dict: Any,
    num_src_nodes: Any = None,
    num_dst_nodes: Any = None,
    idtype: Any = None,
    device: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    _check_fit(data_dict, idtype, device)
    return stock(data_dict, num_src_nodes, num_dst_nodes, idtype, device, *args, **options)


@overrides("dgl.convert:graph")
def graph_from_data(stock: Any, data: Any, *args: Any, **options: Any) -> Any:
    """For a pair of GPU tensors, one pass both counts the nodes and checks the ids."""
    idtype, device, count = options.get("idtype"), options.get("device"), options.get("num_nodes")
    _check_fit(data, idtype, device)
    is_pair = type(data) is tuple and len(data) == 2 and _is_on_gpu(data[0]) and _is_on_gpu(data[1])
    if not is_pair or args or (idtype or data[0].dtype) not in ID_DTYPES:
        return stock(data, *args, **options)
    src = as_ids("src", data[0].to(idtype) if idtype else data[0])
    dst = as_ids("dst", data[1].to(idtype) if idtype else data[1], src)
    findings = backend(src.device).survey([src, dst], count_repeats=True)
    if count is None:
        count = max(findings[SRC].extreme, findings[DST].extreme, 0) + 1 if src.shape[0] else 0
    relation = Adjacency.checked_coo(src, dst, (int(count), int(count)), findings=findings)
    return dgl.DGLGraph(DeviceIndex(Graph.single(relation, False))).to(device)


@overrides("dgl.utils.checks:prepare_tensor")
def prepare_tensor(stock: Any, g: Any, data: Any, name: str) -> Any:
    """DGL casts a list to int32 without looking."""
    if not isinstance(data, Tensor) and (graph := device_graph(g)) is not None:
        return as_ids(name, data, graph.like)
    return stock(g, data, name)


@handles("DGLHeteroCreateUnitGraphFromCOO")
def from_coo(
    types: int, num_src: int, num_dst: int, src: Tensor, dst: Tensor, formats: list[str], *sorted_flags: bool
) -> Graph:
    """The flags are not trusted: checking the ids shows whether they are sorted."""
    return Graph.single(checked_relation("coo", (src, dst), (num_src, num_dst)), types == 2, allowed_formats(formats))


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
    ends, relations = ends_of(meta), [part.relations[0] for part in parts]
    known = dict(enumerate([] if node_counts is None else node_counts.tolist()))
    for relation, pair in zip(relations, ends, strict=True):
        check_device("every relation", relation.like, relations[0].device)
        if relation.like.dtype is not relations[0].like.dtype:
            raise InputError(
                f"relations must have one id type, but have {relations[0].like.dtype} and {relation.like.dtype}"
            )
        for side, node_type in enumerate(pair):
            if known.setdefault(node_type, relation.count(side)) != relation.count(side):
                raise InputError(
                    f"node type {node_type} has {known[node_type]} nodes, but {relation.count(side)} in a relation"
                )
    allowed = allowed_formats({name for part in parts for name in part.allowed})
    return Graph(ends, [known.get(node_type, 0) for node_type in range(meta.num_nodes())], relations, allowed)


@handles("DGLHeteroAsNumBits")
def with_id_bits(graph: Graph, bits: int) -> Graph:
    return graph.as_dtype(torch.int32 if bits == 32 else torch.int64)


@handles("DGLHeteroGetAllowedFormats")
def allowed(graph: Graph) -> list[str]:
    return list(graph.allowed)


handles("DGLHeteroGetCreatedFormats")(Graph.created)
handles("DGLHeteroGetFormatGraph")(Graph.with_formats)


@handles("DGLHeteroCreateFormat")
def create_formats(graph: Graph) -> None:
    for relation in graph.relations:
        for name in graph.allowed:
            create(relation, name)


@handles("DGLHeteroGetAdj")
def adjacency(graph: Graph, etype: int, transpose: bool, kind: str) -> Any:
    name = "csc" if kind == "csr" and transpose else kind
    if name not in FORMATS:
        raise InputError(f"the format must be 'coo' or 'csr', but is {kind!r}")
    graph.require("this adjacency matrix", name)
    arrays = graph.arrays(etype, name)
    if name == "coo":
        arrays = (torch.cat(arrays[::-1] if transpose else arrays),)
    elif graph.relations[etype].has(FORMAT_SIDES[name], IDS_OMITTED):
        arrays = (*arrays[:2], graph.no_ids())
    return lambda position: dgl.backend.to_dgl_nd(arrays[position])


@handles("DGLCOOIsSorted")
def sortedness(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> int:
    """0 if not sorted, 1 if by source, 2 if by source and then destination."""
    steps = src.diff()
    return 0 if bool((steps < 0).any()) else 1 + bool(((steps > 0) | (dst.diff() >= 0)).all())
