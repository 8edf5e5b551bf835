"""Works out from the registry how each of DGL's public functions runs on a GPU.

`python -m dgl_hip_ops.plugin.support` prints the table in docs/support.md.
"""

import inspect
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

import dgl
from dgl.heterograph_index import HeteroGraphIndex

from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import HANDLERS, OVERRIDES

NATIVE, ROUND_TRIP, UNAVAILABLE = "Native", "Host round trip", "Not available"
ON_HOST = "On the host, as in DGL's CUDA build"

# What following the calls does not show.
_BY_HAND = {
    NATIVE: "add_edges metagraph",
    ROUND_TRIP: "knn_graph segmented_knn_graph to_networkx shared_memory metis_partition metis_partition_assignment "
    "partition_graph_with_halo sample_neighbors_fused node2vec_random_walk pack_traces adj_product_graph adj_sum_graph",
    ON_HOST: "bfs_edges_generator bfs_nodes_generator dfs_edges_generator dfs_labeled_edges_generator "
    "topological_nodes_generator prop_edges_dfs prop_nodes_bfs prop_nodes_topo double_radius_node_labeling "
    "khop_adj khop_graph lap_pe laplacian_pe laplacian_lambda_max metapath_reachable_graph random_walk_pe "
    "shortest_dist svd_pe to_heterogeneous reorder_graph load_graphs save_graphs hetero_from_shared_memory "
    "is_libxsmm_enabled use_libxsmm",
    UNAVAILABLE: "adj adjacency_matrix from_cugraph to_cugraph",
}
# These work on the host, or on results that a handler has replaced.
_HOST_MODULES = ("dgl.graph_index", "dgl.data", "dgl.random", "dgl.utils", "dgl.ndarray")
_HOST_CALLS = ("DGLFindSrcDstNtypes", "DGLHeteroSubgraphGet")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _callees(function: Any) -> Iterator[Any]:
    names = list(_names_in(function.__code__))
    known = [function.__globals__.get(name) for name in names]
    holders = [value for value in known if isinstance(value, ModuleType) and value.__name__.startswith("dgl")]
    yield from known
    yield from (vars(holder).get(name) for holder in holders for name in names)
    if "_graph" in names:
        yield from (
            vars(DeviceIndex).get(name) for name in names if name in vars(HeteroGraphIndex) and name != "shared_memory"
        )


def _takes_round_trip(function: Any, seen: set[Any]) -> bool:
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    if function.__name__.startswith("_CAPI_"):
        name = function.__name__.removeprefix("_CAPI_")
        return name not in HANDLERS and not name.startswith(_HOST_CALLS)
    if function.__module__.startswith(_HOST_MODULES) or function.__globals__.get("_override") in OVERRIDES.values():
        return False
    function = inspect.unwrap(function)
    return any(_takes_round_trip(callee, seen) for callee in _callees(function))


def _public_functions() -> Iterator[tuple[str, Any]]:
    for prefix, holder in (
        ("dgl", dgl),
        ("dgl.sampling", dgl.sampling),
        ("dgl.geometry", dgl.geometry),
        ("DGLGraph", dgl.DGLGraph),
    ):
        for name, function in sorted(vars(holder).items()):
            is_dgls = inspect.isfunction(function) and function.__module__.startswith("dgl.")
            if (
                is_dgls
                and not name.startswith("_")
                and not function.__module__.startswith(("dgl._ffi", "dgl.backend", "dgl.logging", "dgl.mpops"))
            ):
                yield f"{prefix}.{name}", function
    for name in ("gspmm", "gsddmm", "edge_softmax", "segment_reduce", "segment_softmax", "segment_mm", "gather_mm"):
        yield f"dgl.ops.{name}", getattr(dgl.ops, name)


def statuses() -> dict[str, str]:
    by_hand = {name: status for status, names in _BY_HAND.items() for name in names.split()}
    return {
        name: by_hand.get(name.rpartition(".")[2]) or (ROUND_TRIP if _takes_round_trip(function, set()) else NATIVE)
        for name, function in _public_functions()
    }


def table() -> str:
    rows, found = ["| On a GPU graph | In | Functions |", "|---|---|---|"], statuses()
    for status in (NATIVE, ROUND_TRIP, ON_HOST, UNAVAILABLE):
        by_holder: dict[str, list[str]] = {}
        for holder, _, name in (name.rpartition(".") for name in found if found[name] == status):
            by_holder.setdefault(holder, []).append(name)
        rows += [f"| {status} | `{holder}` | {', '.join(names)} |" for holder, names in by_holder.items()]
    return "\n".join(rows)


if __name__ == "__main__":
    print(table())
