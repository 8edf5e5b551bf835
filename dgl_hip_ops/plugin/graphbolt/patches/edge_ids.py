"""Gives the edges of a graph without original edge ids their places in its CSC as ids, as later releases do.

Stock gives them no ids, and then fetches none of their features.
"""

from collections import OrderedDict
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from dgl_hip_ops.graph.formats.watching import are_equal, copies_of
from dgl_hip_ops.patching import CORRECTION, replaces


def _give_places(subgraph: Any, by_type: Any, num_edges: int) -> None:
    """Sets a subgraph's edge ids, marked as places among that many edges. A plain dict takes no mark."""
    subgraph.original_edge_ids = OrderedDict(by_type)
    subgraph.original_edge_ids._places_among = num_edges


@replaces(CORRECTION, "dgl.graphbolt:FusedCSCSamplingGraph._convert_to_sampled_subgraph")
def as_subgraph(stock: Any, graph: Any, sample: Any) -> Any:
    """Converts a sample, and splits its edges' places in the CSC by type. Stock splits only original edge ids."""
    subgraph = stock(graph, sample)
    if isinstance(cscs := subgraph.sampled_csc, dict) and isinstance(places := subgraph.original_edge_ids, Tensor):
        etypes = sorted(cscs, key=graph.edge_type_to_id.get)
        by_type = places[sample.type_per_edge.argsort(stable=True)].split([len(cscs[name].indices) for name in etypes])
        _give_places(subgraph, zip(etypes, by_type, strict=True), graph.total_num_edges)
    return subgraph


@replaces(CORRECTION, "dgl.graphbolt:SampledSubgraph.exclude_edges", "dgl.graphbolt:SampledSubgraph.to")
def keep_places(stock: Any, subgraph: Any, *args: Any, **options: Any) -> Any:
    """Passes on that a subgraph's edge ids are places. Stock has no such ids."""
    num_edges = getattr(subgraph.original_edge_ids, "_places_among", None)
    result = stock(subgraph, *args, **options)
    if num_edges is not None:
        _give_places(result, result.original_edge_ids, num_edges)
    return result


@replaces(CORRECTION, "dgl.graphbolt:FetchInsubgraphData._fetch_per_layer_impl")
def pass_graph_on(stock: Any, stage: Any, batch: Any, stream: Any) -> Any:
    """Lets the next stage sample the graph where it lies. Stock copies a part of it, whose edges have other places."""
    batch.sampled_subgraphs.insert(0, stage.graph)
    batch._subgraph_seed_nodes = batch._seed_nodes
    if stage.stream is not None:
        batch.wait = lambda: None
    return batch


def _row_count(store: Any, etype: str, name: str) -> int:
    try:
        return int(store.count("edge", etype, name))
    except (AttributeError, NotImplementedError):
        raise RuntimeError(
            f"the edge feature {name!r} of {etype} needs a count(), to tell whether it has a row for the "
            "edges of all types. Or make the graph with include_original_edge_id=True"
        ) from None


class _StoreByPlace:
    """Reads a store for a typed graph. Places count over all types, but a table may have only its own type's rows."""

    def __init__(self, store: Any, graph: Any) -> None:
        self.store, self.graph, self.places = store, graph, dict[str, Tensor]()
        self.types: list[Tensor] = []  # a copy of those that the places were found in

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("store"), name)

    def catch_up(self) -> None:
        """Forgets the places after any write to the types. An edge's row depends on the types of all before it."""
        if self.places and not are_equal([self.graph.type_per_edge], self.types):
            self.places.clear()

    def _places_of(self, type_name: str, like: Tensor) -> Tensor:
        if not self.places:
            self.types = copies_of([self.graph.type_per_edge])
        if type_name not in self.places:
            of_type = self.graph.type_per_edge == self.graph.edge_type_to_id[type_name]
            self.places[type_name] = of_type.nonzero().flatten().to(like)
        return self.places[type_name]

    def read(self, domain: str, type_name: str, name: str, ids: Tensor | None = None) -> Any:
        graph = self.graph
        if domain == "edge" and ids is not None and gb.ORIGINAL_EDGE_ID not in (graph.edge_attributes or ()):
            rows = _row_count(self.store, type_name, name)
            if rows != graph.total_num_edges:
                places = self._places_of(type_name, ids)
                if rows != len(places):
                    raise RuntimeError(
                        f"the edge feature {name!r} has {rows} rows, but {type_name} has {len(places)} edges, "
                        f"and the graph {graph.total_num_edges}"
                    )
                ids = torch.searchsorted(places, ids)
        return self.store.read(domain, type_name, name, ids)


def _sampled_graph(datapipe: Any) -> Any:
    """The graph that the last sampler in `datapipe` holds, itself or through one of its methods. None if none does."""
    for stage in get_all_graph_pipes(traverse_dps(datapipe)):
        for value in vars(stage).values() if isinstance(stage, gb.SubgraphSampler) else ():
            if isinstance(graph := getattr(value, "__self__", value), gb.FusedCSCSamplingGraph):
                return graph
    return None


@replaces(CORRECTION, "dgl.graphbolt:FeatureFetcher.__init__")
def make_fetcher(stock: Any, fetcher: Any, *args: Any, **options: Any) -> None:
    """Has the fetcher read typed edges' features by their places in the CSC, if they have no ids. Stock reads none."""
    stock(fetcher, *args, **options)
    graph = _sampled_graph(fetcher) if isinstance(fetcher.edge_feature_keys, dict) else None
    if graph is not None and gb.ORIGINAL_EDGE_ID not in (graph.edge_attributes or ()):
        fetcher.feature_store = _StoreByPlace(fetcher.feature_store, graph)


def _check_places(fetcher: Any, ids: Any) -> None:
    """Raises if the ids are places, and a table has one type's rows: only their graph could lead to those."""
    for etype, names in fetcher.edge_feature_keys.items() if hasattr(ids, "_places_among") else ():
        for name in names:
            if etype in ids and _row_count(fetcher.feature_store, etype, name) != ids._places_among:
                raise RuntimeError(
                    f"the edge feature {name!r} of {etype} needs edge ids: make the graph with "
                    "include_original_edge_id=True, or sample in a SubgraphSampler that has the graph as an attribute"
                )


@replaces(CORRECTION, "dgl.graphbolt:FeatureFetcher._read_data")
def read_features(stock: Any, fetcher: Any, batch: Any, stream: Any) -> Any:
    """Reads a batch's features, and raises if a user's sampler dropped the edge ids. Stock omits the edge features."""
    if fetcher.edge_feature_keys and any(layer.original_edge_ids is None for layer in batch.sampled_subgraphs or ()):
        raise RuntimeError("edge features need the subgraphs' original_edge_ids, which their sampler did not pass on")
    if isinstance(fetcher.feature_store, _StoreByPlace):
        fetcher.feature_store.catch_up()
    elif isinstance(fetcher.edge_feature_keys, dict) and batch.sampled_subgraphs:
        _check_places(fetcher, batch.sampled_subgraphs[0].original_edge_ids)
    return stock(fetcher, batch, stream)
