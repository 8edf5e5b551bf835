"""Building a graph, and the queries that layers make at every step."""

from typing import Any

import dgl
from dgl.base import is_all
from torch import Tensor

from dgl_hip_ops.formats.checked import checked_coo
from dgl_hip_ops.graph import queries, transforms
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.checks import ID_DTYPES, as_ids, narrow_ids
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.validate import id_stats
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.arrays import handed_out
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides, traceable


@overrides("dgl.heterograph:DGLGraph.all_edges")
@traceable
def all_edges(stock: Any, g: Any, form: str, order: str | None, etype: Any) -> Any:
    """DGL's makes the edge ids, only for `g.edges()` to drop them."""
    if form == "uv" and order == "eid" and (graph := device_graph(g)) is not None:
        return tuple(map(handed_out, graph.arrays(g.get_etype_id(etype), "coo")))
    return stock(g, form, order, etype)


@overrides("dgl.heterograph:DGLGraph.in_degrees")
@traceable
def in_degrees(stock: Any, g: Any, v: Any, etype: Any) -> Any:
    """For all nodes, DGL's passes a range of ids, and checking those would wait for the GPU."""
    if is_all(v) and (graph := device_graph(g)) is not None:
        return queries.degrees(graph, g.get_etype_id(etype), DST, None)
    return stock(g, v, etype)


@overrides("dgl.heterograph:DGLGraph.out_degrees")
@traceable
def out_degrees(stock: Any, g: Any, u: Any, etype: Any) -> Any:
    """For all nodes, DGL's passes a range of ids, and checking those would wait for the GPU."""
    if is_all(u) and (graph := device_graph(g)) is not None:
        return queries.degrees(graph, g.get_etype_id(etype), SRC, None)
    return stock(g, u, etype)


@overrides("dgl.convert:graph")
def graph_from_data(stock: Any, data: Any, *, num_nodes: Any, idtype: Any, device: Any, **flags: bool) -> Any:
    """DGL's waits twice to count the nodes. For a pair of GPU tensors, the pass that checks the ids counts them."""
    is_pair = type(data) is tuple and len(data) == 2 and all(isinstance(ids, Tensor) and not ids.is_cpu for ids in data)
    if not is_pair or (idtype or data[0].dtype) not in ID_DTYPES:
        return stock(data, num_nodes=num_nodes, idtype=idtype, device=device, **flags)
    src = as_ids("src", narrow_ids("src", data[0], idtype) if idtype else data[0])
    dst = as_ids("dst", narrow_ids("dst", data[1], idtype) if idtype else data[1], src.dtype, src.device)
    stats = id_stats([src, dst], count_repeats=True)
    if num_nodes is None:
        num_nodes = max(stats[SRC].extreme, stats[DST].extreme, 0) + 1 if src.shape[0] else 0
    relation = checked_coo(src.data, dst.data, (int(num_nodes), int(num_nodes)), stats=stats)
    return dgl.DGLGraph(DeviceIndex(Graph.single(relation, False))).to(device)


@overrides("dgl.transforms.functional:line_graph")
def line_graph(stock: Any, g: Any, backtracking: bool, shared: bool) -> Any:
    """DGL's goes through the CPU."""
    if (graph := device_graph(g)) is None or not g.is_homogeneous:
        return stock(g, backtracking, shared)
    index = DeviceIndex(transforms.line_graph(graph, backtracking))
    return dgl.DGLGraph(index, node_frames=[g._edge_frames[0].clone()] if shared else None)
