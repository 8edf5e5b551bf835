"""Turns DGL's flexible arguments into checked lists by node or edge type."""

from collections.abc import Mapping
from typing import Any

import dgl
from dgl import backend
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.pinned import on_device
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_fanout, check_choice
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.sampling.neighbors import Rule

_SIDES = {"in": DST, "out": SRC}


def device_graph(g: Any) -> Graph | None:
    """Our graph behind a DGLGraph, or None unless that is on a GPU."""
    index = getattr(g, "_graph", None)
    return index.graph if type(index) is DeviceIndex else None


def has_sorted_types(g: Any) -> bool:
    """Whether `dgl.heterograph` would number the types of a DGLGraph as it does. `dgl.reverse` may change the order."""
    return bool(g.ntypes == sorted(g.ntypes) and g.canonical_etypes == sorted(g.canonical_etypes))


def side_of(edge_dir: str) -> int:
    """DST for "in", SRC for "out": the end of an edge at which the seeds are."""
    check_choice("edge_dir", edge_dir, _SIDES)
    return _SIDES[edge_dir]


def by_node_type(g: Any, graph: Graph, name: str, nodes: Any) -> list[Tensor | None]:
    """Ids for each node type, or None for a type that the dict `nodes` leaves out."""
    if isinstance(nodes, Tensor) or not isinstance(nodes, Mapping):
        if len(graph.num_nodes) > 1:
            raise InputError(f"{name} must be a dict by node type, since the graph has {g.ntypes}")
        return [graph.as_ids(name, nodes)]
    for node_type in nodes:
        check_choice(f"a key of {name}", node_type, g.ntypes)
    return [graph.as_ids(f'{name}["{t}"]', nodes[t]) if t in nodes else None for t in g.ntypes]


def seeds_by_type(g: Any, graph: Graph, nodes: Any) -> list[Tensor | None]:
    """The seeds' ids for each node type, or None for a type left out. Like DGL's samplers, it refuses an empty dict."""
    if isinstance(nodes, dict) and not nodes:
        raise ValueError("nodes is an empty dict; give one with empty tensors as values instead")
    return by_node_type(g, graph, "nodes", nodes)


def exclusions(g: Any, graph: Graph, excluded: Any) -> list[Tensor | None]:
    """The excluded edge ids of each relation, or None."""
    found: list[Tensor | None] = [None] * len(graph.relations)
    if excluded is not None:
        for etype, ids in (excluded if isinstance(excluded, Mapping) else {None: excluded}).items():
            moved = ids.to(graph.device) if isinstance(ids, Tensor) else ids
            found[g.get_etype_id(etype)] = graph.as_ids("exclude_edges", moved)
    return found


def fanouts_by_type(g: Any, name: str, fanout: Any) -> tuple[int, ...]:
    """A fanout for each relation, from one number, a dict or an NDArray."""
    count = len(g.etypes)
    if isinstance(fanout, dict):
        by_id = {g.get_etype_id(etype): value for etype, value in fanout.items()}
        values = [by_id[etype] for etype in sorted(by_id)]
    elif isinstance(fanout, dgl.ndarray.NDArray):
        values = fanout.asnumpy().tolist()
    else:
        return (as_fanout(name, fanout),) * count
    if len(values) != count:
        raise InputError(f"{name} must have a value for each of {count} edge types, but has {len(values)}")
    return tuple(as_fanout(name, value) for value in values)


def checked_weights(graph: Graph, given: list[Any]) -> list[Tensor | None]:
    """Each relation's checked weights, from a tensor, an NDArray or None. As in DGL, an empty one means None."""
    if len(given) != len(graph.relations):
        raise InputError(f"prob must have an entry for each of {len(graph.relations)} edge types, but has {len(given)}")
    tensors = (backend.from_dgl_nd(part) if isinstance(part, dgl.ndarray.NDArray) else part for part in given)
    return [
        None
        if part is None or not part.numel()
        else on_device(as_edge_values("prob", part, relation.num_edges), relation.device)
        for part, relation in zip(tensors, graph.relations, strict=True)
    ]


def walk_weights(graph: Graph, given: list[Any]) -> list[Tensor | None]:
    """Each relation's checked weights for a random walk. As in DGL, a column is refused."""
    if shapes := [tuple(part.shape) for part in given if part is not None and part.dim() != 1]:
        raise InputError(f"prob must be one-dimensional for a random walk, but has shape {shapes[0]}")
    return checked_weights(graph, given)


def check_has_feature(g: Any, prob: object) -> None:
    """Raises unless `prob` names a feature of some edge type."""
    if not isinstance(prob, str):
        raise InputError(f"prob must be the name of an edge feature, but is a {type(prob).__name__}")
    if not any(prob in frame._columns for frame in g._edge_frames):
        raise InputError(f"prob is {prob!r}, but no edge type has such a feature")


def weights_by_type(g: Any, graph: Graph, prob: Any) -> list[Tensor | None]:
    """The (num_edges,) weights of each relation, or None, from a feature's name or a list."""
    if prob is None:
        return [None] * len(graph.relations)
    if not isinstance(prob, list):
        check_has_feature(g, prob)
        prob = [frame.get(prob) for frame in g._edge_frames]
    return checked_weights(graph, prob)


def present(arrays: list[Tensor], name: str, graph: Graph, count: int) -> list[Tensor | None]:
    """The ids of each type that a C function was given, or None. DGL passes an empty array, of any type, for none."""
    return [graph.as_ids(name, ids) if len(ids) else None for ids in arrays] or [None] * count


def rule_of_arrays(graph: Graph, edge_dir: str, replace: bool, weights: list[Tensor], excluded: list[Tensor]) -> Rule:
    """How to sample, from the arguments of a C function."""
    edge_ids = present(excluded, "exclude_edges", graph, len(graph.relations))
    return Rule(side_of(edge_dir), bool(replace), checked_weights(graph, weights), edge_ids)
