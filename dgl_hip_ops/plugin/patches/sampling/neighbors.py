"""Sampling one hop of neighbours."""

from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops import ops
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.graph.subgraphs import Subgraph
from dgl_hip_ops.ops.pick import as_type_starts
from dgl_hip_ops.patching import CORRECTION, replaces
from dgl_hip_ops.plugin.bridge import arguments, results
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.pinned import graph_for
from dgl_hip_ops.plugin.bridge.round_trip import on_host_and_back
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES, ID_DTYPES, as_edge_values, as_fanout
from dgl_hip_ops.sampling import neighbors
from dgl_hip_ops.sampling.neighbors import Rule


@replaces(CORRECTION, "dgl.sampling.neighbor:sample_neighbors")
def sample_neighbors(stock: Any, g: Any, nodes: Any, fanout: Any, *options: Any) -> Any:
    """Samples one hop. DGL ignores a misspelt `prob`, sorts the caller's `exclude_edges`, and copies frames twice."""
    if (graph := graph_for(g, nodes)) is None:
        return stock(g, nodes, fanout, *options)
    edge_dir, prob, replace, copy_ndata, copy_edata, _dist_training, exclude_edges, output_device = options
    rule = Rule(
        arguments.side_of(edge_dir),
        bool(replace),
        arguments.weights_by_type(g, graph, prob),
        arguments.exclusions(g, graph, exclude_edges),
    )
    part = neighbors.sample_neighbors(
        graph, arguments.seeds_by_type(g, graph, nodes), arguments.fanouts_by_type(g, "fanout", fanout), rule
    )
    return results.frontier(g, part, copy_ndata, copy_edata, _dist_training, output_device)


@handles("DGLSampleNeighbors")
def sample_from_arrays(
    graph: Graph,
    nodes: list[Tensor],
    fanouts: Tensor,
    edge_dir: str,
    weights: list[Tensor],
    excluded: list[Tensor],
    replace: bool,
) -> Subgraph:
    """Samples neighbours, for a program that imported `sample_neighbors` before the plugin was on."""
    return neighbors.sample_neighbors(
        graph,
        arguments.present(nodes, "nodes", graph, 0),
        fanouts.tolist(),
        arguments.rule_of_arrays(graph, edge_dir, replace, weights, excluded),
    )


def _joined_weights(graph: Graph, starts: list[int], prob: Any) -> Tensor | None:
    """The (num_edges,) weights of a graph whose edges are grouped by type, from a tensor or None for each type."""
    if prob is None:
        return None
    bounds = [*starts, graph.relations[0].num_edges]
    sizes = [end - start for start, end in zip(starts, bounds[1:], strict=True)]
    if not isinstance(prob, list) or any(sizes[len(prob) :]):
        raise InputError("prob must be a list with a tensor or None for each edge type")
    tensors = (dgl.backend.from_dgl_nd(part) if isinstance(part, dgl.ndarray.NDArray) else part for part in prob)
    parts = [
        torch.ones(size) if part is None or not len(part) else as_edge_values("prob", part, size)
        for part, size in zip(tensors, sizes, strict=False)
    ]
    return torch.cat([part.to(graph.device, torch.float64) for part in parts])


@replaces(CORRECTION, "dgl.sampling.neighbor:sample_etype_neighbors")
def sample_etype_neighbors(
    stock: Any, g: Any, nodes: Any, etype_offset: Any, fanout: Tensor, edge_dir: str, prob: Any, *options: Any
) -> Any:
    """Samples with a fanout for each type of edge. DGL refuses a GPU graph."""
    if (graph := device_graph(g)) is None:
        return stock(g, nodes, etype_offset, fanout, edge_dir, prob, *options)
    *exclude_edges, replace, copy_ndata, copy_edata, etype_sorted, _dist_training, output_device = options
    if any(ids is not None for ids in exclude_edges):  # only DGL 2.3 has this parameter
        raise InputError("sample_etype_neighbors cannot exclude edges")
    if not g.is_homogeneous:
        raise InputError("sample_etype_neighbors needs a homogeneous graph")
    if not isinstance(fanout, Tensor) or fanout.dtype is not torch.int64 or fanout.dim() != 1:
        raise InputError(f"fanout must be a one-dimensional int64 tensor, but is {fanout!r}")
    if isinstance(nodes, dict) and len(nodes) == 1:
        (nodes,) = nodes.values()
    seeds, starts = graph.as_ids("nodes", nodes), as_type_starts("etype_offset", etype_offset, graph.device)
    fanouts = [as_fanout("fanout", value, replace, len(seeds)) for value in fanout.tolist()]
    weights = _joined_weights(graph, starts.tolist(), prob)
    picker = ops.per_type_picker(fanouts, replace, weights)
    part = neighbors.sample_by_type(graph, seeds, arguments.side_of(edge_dir), starts, picker, weights, etype_sorted)
    return results.frontier(g, part, copy_ndata, copy_edata, _dist_training, output_device)


@replaces(CORRECTION, "dgl.sampling.neighbor:select_topk")
def select_topk(stock: Any, g: Any, k: Any, weight: str, nodes: Any, edge_dir: str, *options: Any) -> Any:
    """Picks each node's k best edges. DGL refuses a GPU graph."""
    if (graph := device_graph(g)) is None:
        return stock(g, k, weight, nodes, edge_dir, *options)
    ascending, copy_ndata, copy_edata, output_device = options
    values = []
    for etype, frame in zip(g.canonical_etypes, g._edge_frames, strict=True):
        if weight not in frame:
            raise InputError(f"weight is {weight!r}, but {etype} has no such feature")
        values.append(as_edge_values("weight", frame[weight], frame.num_rows, FEATURE_DTYPES + ID_DTYPES))
    seeds = list(map(graph.arange, graph.num_nodes)) if nodes is None else arguments.seeds_by_type(g, graph, nodes)
    part = neighbors.select_top(
        graph, seeds, arguments.fanouts_by_type(g, "k", k), arguments.side_of(edge_dir), values, ascending
    )
    return results.frontier(g, part, copy_ndata, copy_edata, False, output_device)


replaces(CORRECTION, "dgl.sampling.neighbor:sample_neighbors_fused")(on_host_and_back)
