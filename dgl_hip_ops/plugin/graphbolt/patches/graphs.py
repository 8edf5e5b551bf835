"""Making and pinning a gb.FusedCSCSamplingGraph."""

import functools
from typing import Any

import dgl
import dgl.graphbolt as gb
import torch

from dgl_hip_ops.patching import CORRECTION, adds, replaces
from dgl_hip_ops.plugin.graphbolt.csc_graph import CscGraph
from dgl_hip_ops.plugin.graphbolt.patches.features import pin_while_alive
from dgl_import_repair import StoredGraph

# Both hold nothing but plain state, so torch.load may build them with weights_only=True.
torch.serialization.add_safe_globals([gb.FusedCSCSamplingGraph, CscGraph])
# torch.load allows one class for a name, and a file that is being read may need both the graph's and its stand-in.
torch.serialization.add_safe_globals([(gb.FusedCSCSamplingGraph, "GraphBolt's graph"), (StoredGraph, "its stand-in")])


@replaces(CORRECTION, "dgl.graphbolt:FusedCSCSamplingGraph.pin_memory_")
def pin_graph(stock: Any, graph: Any) -> Any:
    """Pins a graph. Stock fails on an empty or a strided array, and unpins while a kernel may still be reading."""
    return graph._apply_to_members(functools.partial(pin_while_alive, graph._c_csc_graph))


@replaces(CORRECTION, "dgl.graphbolt:from_dglgraph")
def from_dglgraph(stock: Any, g: Any, is_homogeneous: bool, include_original_edge_id: bool) -> Any:
    """Converts a DGLGraph. Stock sorts the edges but not their attributes, so it samples with other edges' weights."""
    graph = stock(g, is_homogeneous, True)
    attributes = graph.edge_attributes
    edge_ids = attributes.pop(gb.ORIGINAL_EDGE_ID)
    if attributes:
        order = edge_ids
        if len(g.etypes) > 1:  # the ids count within each type, and the attributes run through all types
            order = dgl.to_homogeneous(g).adj_tensors("csc")[2]
        attributes.update({name: values[order] for name, values in attributes.items()})
    if include_original_edge_id:
        attributes[gb.ORIGINAL_EDGE_ID] = edge_ids
    return graph


@adds(CORRECTION, "dgl.graphbolt.impl.legacy_dataset:from_dglgraph")
def of_legacy_dataset(g: Any, is_homogeneous: bool) -> Any:
    """Converts a data set's graph, with its edge ids if it has edge features, since those stay in their old order."""
    return gb.from_dglgraph(g, is_homogeneous, any(g.edges[etype].data for etype in g.canonical_etypes))
