"""pyg-lib's neighbour samplers, on matrices that the caller holds. PyG calls them for a graph on the host.

Each call gets the whole graph anew. So on the host only what a sample visits is checked, and a call costs no more for
a larger graph.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_ids, check_device
from dgl_hip_ops.primitives.sample_hops.arguments import Relations
from dgl_hip_ops.primitives.validate import check_indptr, check_ranges
from dgl_hip_ops.sampling.neighborhoods import ByType, Neighborhoods, Options, TypedGraph, sample_neighborhoods
from dgl_hip_ops.sampling.temporal import check_times

EdgeType = tuple[str, str, str]
Ends = Mapping[Any, tuple[Any, Any]]  # by edge type: the node types of its columns, and of its rows

_MAX_UNCOUNTED_NODES = 2**36  # of a type that no array counts. The keys of a disjoint sample then still fit in int64.


def _relations(node_types: list[Any], ends: Ends, rowptr: ByType, col: ByType, node_times: ByType) -> Relations:
    first = as_ids("rowptr", rowptr[next(iter(ends))])
    indptr = [as_ids("rowptr", rowptr[key], first.dtype, first.device) for key in ends]
    indices = [as_ids("col", col[key], first.dtype, first.device) for key in ends]
    src_type, dst_type = ([node_types.index(pair[side]) for pair in ends.values()] for side in range(2))
    counts = [len(node_times[key]) if key in node_times else _MAX_UNCOUNTED_NODES for key in node_types]
    for offsets, node_type in zip(indptr, dst_type, strict=True):
        counts[node_type] = min(counts[node_type], len(offsets) - 1)
    if has_kernels(first.device):  # they would read out of bounds, where torch raises
        for offsets, ids, node_type in zip(indptr, indices, src_type, strict=True):
            check_indptr(offsets, len(ids))
            check_ranges([("col", ids, counts[node_type])])
    return Relations(indptr, indices, [None] * len(ends), [], [], src_type, dst_type, counts)


def _as_times(name: str, times: Tensor, count: int | None, device: torch.device) -> Tensor:
    check_times(name, times, count)
    check_device(name, times, device)
    return times.long().contiguous() if has_kernels(device) else times


def _graph(
    node_types: list[Any],
    ends: Ends,
    rowptr: ByType,
    col: ByType,
    node_times: ByType,
    edge_times: ByType,
    weights: ByType,
) -> TypedGraph:
    if node_times and edge_times:
        raise InputError("there may be times for the nodes or for the edges, but there are both")
    relations = _relations(node_types, ends, rowptr, col, node_times)
    device = relations.indptr[0].device
    for values in weights.values():
        check_device("edge_weight", values, device)
    return TypedGraph(
        relations,
        node_types,
        list(ends),
        {key: as_edge_values("edge_weight", values, len(col[key])) for key, values in weights.items()},
        {key: _as_times("node_time", times, None, device) for key, times in node_times.items()},
        {key: _as_times("edge_time", times, len(col[key]), device) for key, times in edge_times.items()},
    )


def _check_none_is_late(graph: TypedGraph, ends: Ends, found: Neighborhoods, seed_times: Tensor) -> None:
    """Raises if an edge is later than its seed, which bisection lets through where a row does not ascend in time."""
    for key, (source, destination) in ends.items():
        if key in graph.edge_times:
            times = graph.edge_times[key][found.edge_ids[key]]
        elif source in graph.node_times:
            times = graph.node_times[source][found.nodes[source]][found.src[key]]
        else:
            continue
        if len(late := (times > seed_times[found.owners[destination]][found.dst[key]]).nonzero()):
            node = int(found.nodes[destination][found.dst[key][late[0]]])
            raise InputError(f"each node's edges must be sorted by time, but those of node {node} are not")


def _sample(
    graph: TypedGraph,
    ends: Ends,
    seeds: ByType,
    seed_times: ByType | None,
    fanouts: Mapping[Any, Sequence[int]],
    options: Options,
    csc: bool,
    directed: bool,
) -> tuple[dict[Any, Any], ...]:
    """The six results of pyg-lib's samplers, each by type."""
    if not directed:
        raise NotImplementedError("directed=False, which asks for induced subgraphs, needs torch_sparse")
    if (graph.node_times or graph.edge_times) and not options.disjoint:
        raise InputError("temporal sampling needs disjoint=True")
    found = sample_neighborhoods(graph, seeds, seed_times, fanouts, options, fused=False)
    if found.seed_times is not None:
        _check_none_is_late(graph, ends, found, found.seed_times)
    nodes = {key: torch.stack([owners, found.nodes[key]], 1) for key, owners in found.owners.items()} or found.nodes
    rows, cols = (found.src, found.dst) if csc else (found.dst, found.src)
    return rows, cols, nodes, found.edge_ids, found.new_nodes, found.new_edges


def _of_one_type(values: Tensor | None) -> ByType:
    return {} if values is None else {None: values}


def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    seed_time: Tensor | None = None,
    edge_weight: Tensor | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, list[int], list[int]]:
    """Samples hops along a matrix's rows. With times, each row must ascend by them.

    Returns the edges' two ends as positions among the nodes, the nodes, the edges' positions in `col`, and how many
    nodes and edges each hop added. The nodes of a disjoint sample are (n, 2): a seed's position, and an id.
    """
    ends = {None: (None, None)}
    graph = _graph([None], ends, *map(_of_one_type, (rowptr, col, node_time, edge_time, edge_weight)))
    options = Options(replace, disjoint, temporal_strategy)
    found = _sample(graph, ends, {None: seed}, _of_one_type(seed_time), {None: num_neighbors}, options, csc, directed)
    rows, cols, nodes, edges, new_nodes, new_edges = (by_type[None] for by_type in found)
    return rows, cols, nodes, edges if return_edge_id else None, new_nodes, new_edges


def _without_edges(node_types: list[str], seeds: ByType, disjoint: bool) -> tuple[Any, ...]:
    """The sample of a graph that has no edge type, and so no hops."""
    nodes, total = dict.fromkeys(node_types, torch.empty((0, 2) if disjoint else 0, dtype=torch.int64)), 0
    for key, ids in seeds.items():
        nodes[key] = torch.stack([torch.arange(total, total := total + len(ids)).to(ids), ids], 1) if disjoint else ids
    return {}, {}, nodes, {}, {key: [len(ids)] for key, ids in nodes.items()}, {}


def hetero_operator(
    node_types: list[str],
    edge_types: list[EdgeType],
    rowptr_dict: ByType,
    col_dict: ByType,
    seed_dict: ByType,
    num_neighbors_dict: Mapping[Any, list[int]],
    node_time_dict: ByType | None = None,
    edge_time_dict: ByType | None = None,
    seed_time_dict: ByType | None = None,
    edge_weight_dict: ByType | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    """`hetero_neighbor_sample` as torch.ops.pyg has it, where an edge type's key is its names joined by "__"."""
    if not edge_types:
        return _without_edges(node_types, seed_dict, disjoint)
    ends = {"__".join(names): (names[0], names[2]) if csc else (names[2], names[0]) for names in edge_types}
    every_type = list(dict.fromkeys([*node_types, *[name for pair in ends.values() for name in pair]]))
    values = (node_time_dict or {}, edge_time_dict or {}, edge_weight_dict or {})
    graph = _graph(every_type, ends, rowptr_dict, col_dict, *values)
    options = Options(replace, disjoint, temporal_strategy)
    found = _sample(graph, ends, seed_dict, seed_time_dict, num_neighbors_dict, options, csc, directed)
    return found if return_edge_id else (*found[:3], None, *found[4:])


def hetero_neighbor_sample(
    rowptr_dict: Mapping[EdgeType, Tensor],
    col_dict: Mapping[EdgeType, Tensor],
    seed_dict: Mapping[str, Tensor],
    num_neighbors_dict: Mapping[EdgeType, list[int]],
    node_time_dict: Mapping[str, Tensor] | None = None,
    edge_time_dict: Mapping[EdgeType, Tensor] | None = None,
    seed_time_dict: Mapping[str, Tensor] | None = None,
    edge_weight_dict: Mapping[EdgeType, Tensor] | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    """`neighbor_sample` with a matrix for each edge type. Arguments and results are by node type or edge type."""
    edge_types = {"__".join(names): names for names in rowptr_dict}

    def joined(by_type: Mapping[EdgeType, Any] | None) -> dict[str, Any]:
        return {"__".join(names): value for names, value in (by_type or {}).items()}

    def split(by_key: dict[str, Any] | None) -> dict[EdgeType, Any] | None:
        return None if by_key is None else {edge_types[key]: value for key, value in by_key.items()}

    graph = list(seed_dict), list(rowptr_dict), joined(rowptr_dict), joined(col_dict)
    values = node_time_dict, joined(edge_time_dict), seed_time_dict, joined(edge_weight_dict)
    options: Any = csc, replace, directed, disjoint, temporal_strategy, return_edge_id
    rows, cols, nodes, edges, new_nodes, new_edges = hetero_operator(
        *graph, seed_dict, joined(num_neighbors_dict), *values, *options
    )
    return split(rows), split(cols), nodes, split(edges), new_nodes, split(new_edges)
