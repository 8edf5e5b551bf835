"""A batch's blocks on the GPU. dgl.create_block would wait several times a block, to check what we just sampled."""

import functools
from typing import Any, NamedTuple

import dgl
import dgl.graphbolt as gb
import torch
from dgl.frame import Column, Frame, Scheme
from dgl.heterograph import DGLBlock
from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Endpoints, Graph
from dgl_hip_ops.patching import FAST_PATH, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.metagraphs import endpoints_of
from dgl_hip_ops.primitives.common.sparse import DST, Csr

_UNTYPED_NODE, _UNTYPED_EDGE = "_N", "_N:_E:_N"


def known_csc(indptr: Tensor, indices: Tensor, sources: int, destinations: int, max_degree: int | None) -> Any:
    """A gb.CSCFormatBase that is known to be valid between that many nodes."""
    csc = object.__new__(gb.CSCFormatBase)
    csc.indptr, csc.indices = indptr, indices
    # Plain numbers, so that they survive the trip from a worker and the copy to the GPU.
    csc._known = (sources, destinations, indices.numel(), max_degree)
    return csc


def _by_type(value: Any, untyped: str) -> dict[str, Any]:
    return value if isinstance(value, dict) else {untyped: value}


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
    """Converts the CSCs' arrays to 32-bit ids, all together. As in stock, the subgraphs keep the converted arrays."""
    arrays = [ids for csc in cscs for ids in (csc.indptr, csc.indices)]
    if any(ids.dtype is not torch.int32 or not ids.is_contiguous() for ids in arrays):
        narrowed = torch.cat(arrays).int().split_with_sizes([ids.numel() for ids in arrays])
        for csc, indptr, indices in zip(cscs, narrowed[::2], narrowed[1::2], strict=True):
            csc.indptr, csc.indices = indptr, indices


def _block(subgraph: Any, cscs: dict[str, Any], with_node_ids: bool) -> Any:
    """The DGLBlock of a subgraph, or None if its sizes have changed since it was sampled."""
    sources = _by_type(subgraph.original_row_node_ids, _UNTYPED_NODE)
    destinations = _by_type(subgraph.original_column_node_ids, _UNTYPED_NODE)
    edge_ids = _by_type(subgraph.original_edge_ids, _UNTYPED_EDGE)
    template = _template(tuple(cscs), tuple(sources), tuple(destinations))
    counts = [sources[name].numel() for name in template.source_types]
    counts += [destinations[name].numel() for name in template.destination_types]

    node_frames, edge_frames, matrices = [Frame(None, count) for count in counts], [], []
    if with_node_ids:
        for frame, name in zip(node_frames, template.source_types, strict=False):
            frame._columns[dgl.NID] = Column(sources[name], Scheme((), sources[name].dtype))
    for etype, (source, destination) in zip(template.edge_types, template.endpoints, strict=True):
        csc = cscs[etype]
        num_src, num_dst, nnz, max_degree = csc._known
        sizes = (counts[source], counts[destination], csc.indptr.numel() - 1, csc.indices.numel())
        if sizes != (num_src, num_dst, num_dst, nnz):
            return None
        matrices.append(Csr(csc.indptr, csc.indices, None, nnz, max_degree))
        edge_frames.append(Frame(None, nnz))
        if (ids := edge_ids.get(etype)) is not None:
            if ids.shape != (nnz,):
                return None
            edge_frames[-1]._columns[dgl.EID] = Column(ids, Scheme((), ids.dtype))

    relations = Adjacency.from_csrs(DST, matrices, template.endpoints, counts)
    block, index = object.__new__(DGLBlock), DeviceIndex(Graph(template.endpoints, counts, relations))
    vars(block).update(template.attributes, _graph=index, _node_frames=node_frames, _edge_frames=edge_frames)
    return block


@replaces(FAST_PATH, "dgl.graphbolt:MiniBatch.blocks")
def blocks(stock: Any, batch: Any) -> Any:
    """Makes a batch's blocks without a wait if it was sampled on a GPU. Stock, which makes the rest, waits for each."""
    subgraphs = batch.sampled_subgraphs or []
    layers = [_by_type(subgraph.sampled_csc, _UNTYPED_EDGE) for subgraph in subgraphs]
    cscs = [csc for layer in layers for csc in layer.values()]
    if not cscs or any(not hasattr(csc, "_known") or csc.indptr.is_cpu or max(csc._known[:3]) >= 2**31 for csc in cscs):
        return stock(batch)
    _narrow(cscs)
    made = [_block(subgraph, layer, layer is layers[0]) for subgraph, layer in zip(subgraphs, layers, strict=True)]
    return stock(batch) if None in made else made
