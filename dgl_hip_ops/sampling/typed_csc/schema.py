"""The node and edge types of a typed CSC, checked against its edges."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.graph import Endpoints
from dgl_hip_ops.primitives.validate import check_ranges

Fields = dict[str, Any]  # the four arrays, and the two maps from a type's name to its id

_EDGES_CHECKED_AT_ONCE = 1 << 22  # bounds the memory that checking a huge graph takes


class Schema(NamedTuple):
    """The types of a heterogeneous graph, in the order of their ids."""

    node_types: list[str]
    edge_types: list[str]
    endpoints: Endpoints
    offsets: list[int]  # the first node of each type, and then the number of nodes
    counts: list[int]


class Census(NamedTuple):
    """What a pass over all edges found. The lists are by edge type."""

    num_edges: list[int]
    max_degree: list[int]  # right only if the types ascend
    types_ascend: bool  # within each node's edges


def schema_of(fields: Fields) -> Schema:
    """The checked types of a graph whose edges have types."""
    node_types, edge_types = (_names_by_id(fields, name) for name in ("node_type_to_id", "edge_type_to_id"))
    endpoints = tuple(
        (node_types.index(name.split(":")[0]), node_types.index(name.split(":")[2])) for name in edge_types
    )
    offsets = [] if (given := fields["node_type_offset"]) is None else given.tolist()
    counts = [end - start for start, end in itertools.pairwise(offsets)]
    if len(counts) != len(node_types) or offsets[0] or offsets[-1] != len(fields["csc_indptr"]) - 1 or min(counts) < 0:
        raise InputError(f"node_type_offset must rise from 0 to the number of nodes, type by type, but is {offsets}")
    return Schema(node_types, edge_types, endpoints, offsets, counts)


def _names_by_id(fields: Fields, name: str) -> list[str]:
    type_to_id = fields[name] or {}
    if not type_to_id or sorted(type_to_id.values()) != list(range(len(type_to_id))):
        raise InputError(f"{name} must number the types from 0 without gaps, but is {fields[name]}")
    return sorted(type_to_id, key=type_to_id.__getitem__)


def misfits(schema: Schema, types: Tensor, source_types: Tensor, destination_types: Tensor) -> Tensor:
    """Which of (n,) edges have no valid type, or join other node types than their own type names."""
    count = len(schema.counts)
    pairs = source_types.new_tensor([*[source * count + destination for source, destination in schema.endpoints], -1])
    return pairs[types.long().clamp(-1, len(schema.endpoints))] != source_types * count + destination_types


def census_of(indptr: Tensor, indices: Tensor, type_per_edge: Tensor, schema: Schema) -> Census:
    """Counts the edges of each type. Raises unless each edge joins the node types that its own type names."""
    relations, offsets = len(schema.endpoints), indptr.new_tensor(schema.offsets[1:], dtype=torch.int64)
    num_edges, max_degree, types_ascend = offsets.new_zeros(relations), offsets.new_zeros(relations), True
    cuts = torch.searchsorted(indptr.contiguous(), indptr.new_tensor(range(0, len(indices), _EDGES_CHECKED_AT_ONCE)))
    for first, last in itertools.pairwise([*cuts.tolist(), len(indptr) - 1]):
        start, end = int(indptr[first]), int(indptr[last])
        rows = torch.repeat_interleave(indptr[first : last + 1].diff().long(), output_size=end - start) + first
        cols, types = (ids[start:end].to(indices.device, torch.int64).contiguous() for ids in (indices, type_per_edge))
        check_ranges([("type_per_edge", types, relations), ("indices", cols, schema.offsets[-1])])
        sources, destinations = (torch.bucketize(ids, offsets, right=True) for ids in (cols, rows))
        if len(wrong := misfits(schema, types, sources, destinations).nonzero()):
            at = int(wrong[0])
            raise InputError(
                f"edge {start + at} has the type {schema.edge_types[types[at]]}, but leads from a node of type "
                f"{schema.node_types[sources[at]]} to one of type {schema.node_types[destinations[at]]}"
            )
        runs, degrees = (rows * relations + types).unique_consecutive(return_counts=True)
        types_ascend &= bool((runs.diff() > 0).all())
        num_edges.index_add_(0, runs % relations, degrees)
        max_degree.scatter_reduce_(0, runs % relations, degrees, "amax")
    return Census(num_edges.tolist(), max_degree.tolist(), types_ascend)
