"""Sampling one hop with LABOR."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.graph import subgraphs
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import CORRECTION, edits, replaces
from dgl_hip_ops.plugin.bridge import arguments
from dgl_hip_ops.plugin.bridge.pinned import graph_for
from dgl_hip_ops.plugin.bridge.router import handles
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.sampling import labor


@handles("DGLSampleLabors")
def sample_labors(
    graph: Graph,
    nodes: list[Tensor],
    fanouts: Tensor,
    edge_dir: str,
    weights: list[Tensor],
    excluded: list[Tensor],
    rounds: int,
    seeds: Tensor,
    blend: float,
    _: object,
) -> list[Any]:
    """Samples one hop with LABOR, and gives each edge's importance."""
    given = seeds.flatten().tolist() or [next_key()]
    noise = Noise(given[0], given[-1], blend)
    rule = arguments.rule_of_arrays(graph, edge_dir, False, weights, excluded)
    edges, importances = labor.sample_labors(
        graph, arguments.present(nodes, "nodes", graph, 0), fanouts.tolist(), rule, rounds, noise, by_position=False
    )
    return [subgraphs.of_edges(graph, edges), *importances]


@replaces(CORRECTION, "dgl.sampling.labor:_sample_labors")
def with_known_prob(stock: Any, g: Any, nodes: Any, fanout: Any, edge_dir: str, prob: Any, *options: Any) -> Any:
    """Refuses a `prob` that names no feature. DGL then samples uniformly."""
    if isinstance(prob, str | Tensor) and graph_for(g, nodes) is not None:
        arguments.check_has_feature(g, prob)
    return stock(g, nodes, fanout, edge_dir, prob, *options)


edits(
    CORRECTION,
    "dgl.sampling.labor:sample_labors",
    "Excludes edges while it samples. DGL's way for GPU graphs refuses lists of them, and leaves their importances in.",
    {'F.device_type(g.device) == "cpu" and not g.is_pinned()': "True"},
)
