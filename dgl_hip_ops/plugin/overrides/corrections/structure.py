"""Merging parallel edges, and ids that do not fit in int32."""

from typing import Any

import dgl
import torch
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.graph import transforms
from dgl_hip_ops.graph.messages import pass_messages
from dgl_hip_ops.operators.common.checks import check_choice, narrow_ids
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE
from dgl_hip_ops.plugin.arguments import device_graph
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import overrides
from dgl_hip_ops.plugin.results import subframes


def _merged_edge_frames(g: Any, simple: transforms.Simplified, aggregator: str) -> list[Any]:
    """The features of the merged edges: those of the first of each, or their sum or mean."""
    check_choice("aggregator", aggregator, ("arbitrary", "sum", "mean"))
    merges = [
        Adjacency.grouping(ids, len(sizes)) for ids, sizes in zip(simple.new_ids, simple.multiplicities, strict=True)
    ]
    if aggregator == "arbitrary":
        matrices = [merge.csr(DST) for merge in merges]
        firsts = [simple.graph.edge_ids_of(matrix)[matrix.indptr[:-1]].long() for matrix in matrices]
        return subframes(g, g._edge_frames, firsts, dgl.EID)
    message = Message("copy", EDGE, reduce=aggregator)
    return [
        Frame(
            {name: pass_messages(merge, message, values, None) for name, values in frame.items()}, merge.num_nodes(DST)
        )
        for frame, merge in zip(g._edge_frames, merges, strict=True)
    ]


@overrides("dgl.transforms.functional:to_simple")
def to_simple(
    stock: Any, g: Any, return_counts: Any, writeback_mapping: bool, copy_ndata: bool, copy_edata: bool, aggregator: str
) -> Any:
    """DGL's refuses a GPU graph."""
    if (graph := device_graph(g)) is None:
        return stock(g, return_counts, writeback_mapping, copy_ndata, copy_edata, aggregator)
    if g.is_block:
        raise InputError("a block cannot be made a simple graph")
    simple = transforms.to_simple(graph)
    node_frames = [frame.clone() for frame in g._node_frames] if copy_ndata else None
    edge_frames = _merged_edge_frames(g, simple, aggregator) if copy_edata else None
    result = dgl.DGLGraph(DeviceIndex(simple.graph), g.ntypes, g.etypes, node_frames, edge_frames)
    if return_counts is not None:
        for frame, sizes in zip(result._edge_frames, simple.multiplicities, strict=True):
            frame[return_counts] = sizes
    if not writeback_mapping:
        return result
    return result, simple.new_ids[0] if len(g.etypes) == 1 else dict(
        zip(g.canonical_etypes, simple.new_ids, strict=True)
    )


@overrides("dgl.utils.data:graphdata2tensors")
def narrow_edges(stock: Any, data: Any, idtype: Any, *args: Any, **options: Any) -> Any:
    """DGL's constructors cast ids to int32 without looking, so a large one wraps."""
    if idtype is torch.int32 and isinstance(data, tuple):
        for ids in data[1] if isinstance(data[0], str) else data:
            narrow_ids("an id array", torch.as_tensor(ids), idtype)
    return stock(data, idtype, *args, **options)


@overrides("dgl.utils.checks:prepare_tensor")
def prepare_tensor(stock: Any, g: Any, data: Any, name: str) -> Any:
    """DGL's casts a list of ids to int32 without looking, so a large one wraps."""
    if not isinstance(data, Tensor) and (graph := device_graph(g)) is not None:
        return graph.as_ids(name, data)
    return stock(g, data, name)
