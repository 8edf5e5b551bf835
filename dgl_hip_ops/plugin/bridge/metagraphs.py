"""DGL's graph of node and edge types. It stays on the host."""

import functools
from typing import Any

from dgl import graph_index

from dgl_hip_ops.graph.graph import Endpoints


@functools.lru_cache(maxsize=256)
def metagraph(endpoints: Endpoints, types: int) -> Any:
    """DGL's metagraph for those endpoints, but answering from Python what a layer asks many times a step."""
    meta = graph_index.from_coo(
        types, [source for source, _ in endpoints], [destination for _, destination in endpoints], True
    )
    meta.find_edge = lambda etype: endpoints[etype]
    meta.num_nodes = meta.number_of_nodes = lambda: types
    meta.num_edges = meta.number_of_edges = lambda: len(endpoints)
    meta.edges = functools.cache(meta.edges)
    return meta


def endpoints_of(meta: Any) -> Endpoints:
    """The source and destination node type of each edge type."""
    return tuple(tuple(meta.find_edge(etype)) for etype in range(meta.num_edges()))
