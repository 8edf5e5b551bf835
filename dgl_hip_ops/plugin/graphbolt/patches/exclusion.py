"""The steps of `exclude_seed_edges`, which a link pipeline runs for every hop of every batch."""

import copy
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, replaces
from dgl_hip_ops.plugin.graphbolt.patches.blocks import known_csc
from dgl_hip_ops.primitives.select_edges import unlisted_keys


def _edge_type(given: Any) -> str:
    name: str = given if isinstance(given, str) else ":".join(given)
    if name.count(":") != 2:
        raise RuntimeError(f"reverse_etypes_mapping must name edge types as source:relation:destination, not {given!r}")
    return name


@replaces(CORRECTION, "dgl.graphbolt.utils:add_reverse_edges", "dgl.graphbolt.utils:add_reverse_edges_2")
def with_reverses(stock: Any, edges: Any, reverse_etypes_mapping: Any) -> Any:
    """Adds the reverse edges. Stock skips types that are named by tuples or short names, so those edges leak."""
    pairs = reverse_etypes_mapping.items() if isinstance(edges, dict) else ()
    return stock(edges, {_edge_type(etype): _edge_type(reverse) for etype, reverse in pairs})


def _pair_keys(src: Tensor, dst: Tensor) -> Tensor:
    """One int64 key for each of n pairs. GraphBolt has asserted that the ids may be taken to fit in 32 bits."""
    return torch.add(dst.long(), src.long(), alpha=1 << 32)


@replaces(FAST_PATH, "dgl.graphbolt.sampled_subgraph:_exclude_homo_edges")
@replaces(FAST_PATH, "dgl.graphbolt.sampled_subgraph:_exclude_homo_edges_2")
def find_kept(stock: Any, edges: tuple[Tensor, Tensor], excluded: Any, fit_in_32_bits: bool) -> Any:
    """Finds the edges to keep, in one kernel. `excluded` is (m, 2), or a pair of (m,). Stock takes nine torch steps."""
    ends = excluded.unbind(-1) if isinstance(excluded, Tensor) else excluded
    if edges[0].is_cpu or [ids.dim() for ids in ends] != [1, 1]:
        return stock(edges, excluded, fit_in_32_bits)
    return unlisted_keys(_pair_keys(*edges), _pair_keys(*ends).to(edges[0].device))


def _with_entries(csc: Any, kept: Tensor | None) -> Any:
    """The CSC with only the entries at those (n,) ascending positions. What is left of a valid one is valid."""
    if kept is None:
        return csc
    indptr, indices = torch.searchsorted(kept, csc.indptr), csc.indices.index_select(0, kept)
    if (known := getattr(csc, "_known", None)) and known[2] == csc.indices.numel():
        return known_csc(indptr, indices, known[0], known[1], known[3])
    return gb.CSCFormatBase(indptr, indices)


@replaces(FAST_PATH, "dgl.graphbolt.sampled_subgraph:_slice_subgraph")
def keep_edges(stock: Any, subgraph: Any, kept: Any) -> tuple[Any, ...]:
    """Keeps some edges of a subgraph. Stock waits for the GPU to check each CSC that it has just made."""
    cscs, rest = subgraph.sampled_csc, copy.copy(subgraph)
    rest.sampled_csc = None
    if isinstance(cscs, dict):
        return {etype: _with_entries(csc, kept[etype]) for etype, csc in cscs.items()}, *stock(rest, kept)[1:]
    return _with_entries(cscs, kept), *stock(rest, kept)[1:]
