"""A batch's blocks on the GPU. dgl.create_block would wait several times a block, to check what we just sampled."""

import functools
from typing import Any

import dgl
import dgl.graphbolt as gb
import torch
from dgl.frame import Frame
from torch import Tensor

from dgl_hip_ops.graph.graph import Ends, Graph
from dgl_hip_ops.layouts import Compressed
from dgl_hip_ops.ops.adjacency import DST, Adjacency
from dgl_hip_ops.plugin.graphbolt.patches import replaces
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.metagraphs import ends_of

_UNTYPED_NODE, _UNTYPED_EDGE = "_N", "_N:_E:_N"


def known_csc(indptr: Tensor, indices: Tensor, sources: int, max_degree: int) -> Any:
    """A gb.CSCFormatBase that is known to be valid, with indices below `sources`. A `max_degree` of -1 is unknown."""
    csc = gb.CSCFormatBase.__new__(gb.CSCFormatBase)
    # Plain numbers, so that they survive the trip from a worker and the copy to the GPU.
    vars(csc).update(indptr=indptr, indices=indices, _known=[indptr.shape[0], indices.shape[0], sources, max_degree])
    return csc


def _by_type(value: Any, untyped: str) -> dict[str, Any]:
    return value if isinstance(value, dict) else {untyped: value}


@replaces(gb.SampledSubgraph, "exclude_edges")
def exclude_edges(stock: Any, subgraph: Any, *args: Any, **options: Any) -> Any:
    """What is left of a valid subgraph is valid."""
    remaining = stock(subgraph, *args, **options)
    if _is_known(subgraph):
        before, after = (_by_type(part.sampled_csc, _UNTYPED_EDGE) for part in (subgraph, remaining))
        for etype, csc in after.items():
            vars(csc).update(vars(known_csc(csc.indptr, csc.indices, *before[etype]._known[2:])))
    return remaining


def _is_known(subgraph: Any) -> bool:
    """Whether our sampler made it, and its sizes are still the same."""
    sources = _by_type(subgraph.original_row_node_ids, _UNTYPED_NODE)
    destinations = _by_type(subgraph.original_column_node_ids, _UNTYPED_NODE)
    for etype, csc in _by_type(subgraph.sampled_csc, _UNTYPED_EDGE).items():
        source, _, destination = etype.split(":")
        known, rows, columns = getattr(csc, "_known", None), sources.get(source), destinations.get(destination)
        if known is None or rows is None or columns is None or csc.indptr.shape[0] != known[0]:
            return False
        if known[:3] != [columns.shape[0] + 1, csc.indices.shape[0], rows.shape[0]] or max(known[:3]) >= 2**31:
            return False
    return True


@functools.lru_cache(maxsize=256)
def _empty_block(etypes: tuple[str, ...], sources: tuple[str, ...], destinations: tuple[str, ...]) -> tuple[Any, Ends]:
    """The names and maps of a block depend on its types alone, so they are worked out once."""
    edges = {gb.etype_str_to_tuple(etype): ([], []) for etype in etypes}
    block = dgl.create_block(edges, dict.fromkeys(sources, 0), dict.fromkeys(destinations, 0))
    return block, ends_of(block._graph.metagraph)


def _block(subgraph: Any, with_node_ids: bool) -> Any:
    cscs = _by_type(subgraph.sampled_csc, _UNTYPED_EDGE)
    sources = _by_type(subgraph.original_row_node_ids, _UNTYPED_NODE)
    destinations = _by_type(subgraph.original_column_node_ids, _UNTYPED_NODE)
    empty, ends = _empty_block(tuple(cscs), tuple(sources), tuple(destinations))
    source_ids, etypes = [sources[name] for name in empty.srctypes], list(map(":".join, empty.canonical_etypes))
    counts = [ids.shape[0] for ids in source_ids] + [destinations[name].shape[0] for name in empty.dsttypes]
    edge_ids = {} if subgraph.original_edge_ids is None else _by_type(subgraph.original_edge_ids, _UNTYPED_EDGE)

    relations = []
    for etype, (source, destination) in zip(etypes, ends, strict=True):
        csc = cscs[etype]
        # As in stock, blocks have 32-bit ids, and the subgraph keeps the converted arrays.
        csc.indptr, csc.indices = csc.indptr.to(torch.int32).contiguous(), csc.indices.to(torch.int32).contiguous()
        _, entries, _, max_degree = csc._known
        matrix = Compressed(csc.indptr, csc.indices, None, entries, None if max_degree < 0 else max_degree)
        relations.append(Adjacency.from_compressed(DST, matrix, counts[source], counts[destination]))
    node_frames = [Frame(None, count) for count in counts]
    edge_frames = [Frame(None, relation.num_edges) for relation in relations]
    for frame, ids in zip(node_frames, source_ids if with_node_ids else [], strict=False):
        frame[dgl.NID] = ids
    for frame, etype in zip(edge_frames, etypes, strict=True):
        if etype in edge_ids:
            frame[dgl.EID] = edge_ids[etype]

    block = object.__new__(type(empty))
    index = DeviceIndex(Graph(ends, counts, relations))
    vars(block).update(vars(empty), _graph=index, _node_frames=node_frames, _edge_frames=edge_frames)
    return block


def _is_on_gpu(subgraph: Any) -> bool:
    return not any(csc.indptr.is_cpu for csc in _by_type(subgraph.sampled_csc, _UNTYPED_EDGE).values())


@replaces(gb.MiniBatch, "blocks")
def blocks(stock: Any, batch: Any) -> Any:
    subgraphs = batch.sampled_subgraphs
    if subgraphs and all(_is_known(subgraph) and _is_on_gpu(subgraph) for subgraph in subgraphs):
        return [_block(subgraph, with_node_ids=layer == 0) for layer, subgraph in enumerate(subgraphs)]
    return stock(batch)
