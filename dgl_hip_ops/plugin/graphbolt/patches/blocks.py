"""A batch's blocks on the GPU. dgl.create_block would wait several times a block, to check what we just sampled."""

import functools
from typing import Any, NamedTuple

import dgl
import dgl.graphbolt as gb
import torch
from dgl.frame import Frame
from dgl.heterograph import DGLBlock
from torch import Tensor

from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Endpoints, Graph
from dgl_hip_ops.operators.common.sparse import DST, Csr
from dgl_hip_ops.plugin.graphbolt.patches import replaces
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.metagraphs import endpoints_of

_UNTYPED_NODE, _UNTYPED_EDGE = "_N", "_N:_E:_N"


def known_csc(indptr: Tensor, indices: Tensor, sources: int, max_degree: int) -> Any:
    """A gb.CSCFormatBase that is known to be valid, with indices below `sources`. A `max_degree` of -1 is unknown."""
    csc = gb.CSCFormatBase.__new__(gb.CSCFormatBase)
    csc.indptr, csc.indices = indptr, indices
    # Plain numbers, so that they survive the trip from a worker and the copy to the GPU.
    csc._known = [indptr.numel(), indices.numel(), sources, max_degree]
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
    """Whether our sampler made it, its sizes are still the same, and they fit in 32 bits."""
    sources = _by_type(subgraph.original_row_node_ids, _UNTYPED_NODE)
    destinations = _by_type(subgraph.original_column_node_ids, _UNTYPED_NODE)
    for etype, csc in _by_type(subgraph.sampled_csc, _UNTYPED_EDGE).items():
        source, _, destination = etype.split(":")
        rows, columns = sources.get(source), destinations.get(destination)
        if rows is None or columns is None or not hasattr(csc, "_known"):
            return False
        sizes = [csc.indptr.numel(), csc.indices.numel(), rows.numel()]
        if sizes != csc._known[:3] or sizes[0] != columns.numel() + 1 or max(sizes) >= 2**31:
            return False
    return True


class _Template(NamedTuple):
    """What a block has that depends on its types alone. The types are in the block's order."""

    attributes: dict[str, Any]
    source_types: list[str]
    destination_types: list[str]
    edge_types: list[str]
    endpoints: Endpoints


@functools.lru_cache(maxsize=256)
def _template(etypes: tuple[str, ...], sources: tuple[str, ...], destinations: tuple[str, ...]) -> _Template:
    edges: dict[Any, Any] = {gb.etype_str_to_tuple(etype): ([], []) for etype in etypes}
    empty = dgl.create_block(edges, dict.fromkeys(sources, 0), dict.fromkeys(destinations, 0))
    edge_types = list(map(gb.etype_tuple_to_str, empty.canonical_etypes))
    return _Template(vars(empty), empty.srctypes, empty.dsttypes, edge_types, endpoints_of(empty._graph.metagraph))


def _narrow(cscs: list[Any]) -> None:
    """As in stock, blocks have 32-bit ids and the subgraphs keep the converted arrays. They are converted together."""
    arrays = [ids for csc in cscs for ids in (csc.indptr, csc.indices)]
    if not all(ids.dtype is torch.int32 and ids.is_contiguous() for ids in arrays):
        narrowed = torch.cat(arrays).to(torch.int32).split_with_sizes([ids.numel() for ids in arrays])
        for csc, indptr, indices in zip(cscs, narrowed[::2], narrowed[1::2], strict=True):
            csc.indptr, csc.indices = indptr, indices


def _block(subgraph: Any, with_node_ids: bool) -> Any:
    cscs = _by_type(subgraph.sampled_csc, _UNTYPED_EDGE)
    sources = _by_type(subgraph.original_row_node_ids, _UNTYPED_NODE)
    destinations = _by_type(subgraph.original_column_node_ids, _UNTYPED_NODE)
    edge_ids = _by_type(subgraph.original_edge_ids, _UNTYPED_EDGE)
    template = _template(tuple(cscs), tuple(sources), tuple(destinations))
    counts = [sources[name].numel() for name in template.source_types]
    counts += [destinations[name].numel() for name in template.destination_types]

    node_frames, edge_frames, relations = [Frame(None, count) for count in counts], [], []
    if with_node_ids:
        for frame, name in zip(node_frames, template.source_types, strict=False):
            frame[dgl.NID] = sources[name]
    for etype, (source, destination) in zip(template.edge_types, template.endpoints, strict=True):
        csc = cscs[etype]
        _, entries, _, max_degree = csc._known
        matrix = Csr(csc.indptr, csc.indices, None, entries, None if max_degree < 0 else max_degree)
        relations.append(Adjacency.from_csr(DST, matrix, counts[source], counts[destination]))
        edge_frames.append(Frame(None, entries))
        if edge_ids.get(etype) is not None:
            edge_frames[-1][dgl.EID] = edge_ids[etype]

    block, index = DGLBlock.__new__(DGLBlock), DeviceIndex(Graph(template.endpoints, counts, relations))
    vars(block).update(template.attributes, _graph=index, _node_frames=node_frames, _edge_frames=edge_frames)
    return block


@replaces(gb.MiniBatch, "blocks")
def blocks(stock: Any, batch: Any) -> Any:
    subgraphs = batch.sampled_subgraphs
    if not subgraphs or not all(map(_is_known, subgraphs)):
        return stock(batch)
    cscs = [csc for subgraph in subgraphs for csc in _by_type(subgraph.sampled_csc, _UNTYPED_EDGE).values()]
    if any(csc.indptr.is_cpu or csc.indices.is_cpu for csc in cscs):
        return stock(batch)
    _narrow(cscs)
    return [_block(subgraph, with_node_ids=layer == 0) for layer, subgraph in enumerate(subgraphs)]
