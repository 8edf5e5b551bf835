"""How each of DGL's public functions runs on a GPU, with a call by which test_support.py checks that.

`python -m integration.docs` writes the table into docs/support.md.
"""

import inspect
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import dgl_hip_ops  # noqa: F401 (mends `import dgl`)

# isort: split
import dgl
import dgl.function as fn
import dgl.geometry
import networkx
import pytest
import scipy.sparse
import torch
from dgl import geometry, ops, sampling

from integration.helpers import random_graph

NODES, EDGES = 40, 200
NATIVE, ROUND_TRIP, UNAVAILABLE = "Native", "Host round trip", "Not available"
ON_HOST = "On the host, as in DGL's CUDA build"


class Call(NamedTuple):
    status: str
    run: Callable  # takes an `example()` on either device
    exact: bool = True  # false if stock DGL's result is random, or stock DGL has none


native, round_trip, on_host, unavailable = (partial(Call, name) for name in (NATIVE, ROUND_TRIP, ON_HOST, UNAVAILABLE))
COPY, SUM = fn.copy_u("x", "m"), fn.sum("m", "y")


def example():
    """A CPU graph with node features "x" and edge weights "w", whose first edge is 0 -> 1."""
    g = dgl.merge([dgl.graph(([0], [1]), num_nodes=NODES), dgl.graph(random_graph(NODES, EDGES - 1).edges())])
    g.ndata["x"], g.edata["w"] = torch.randn(NODES, 4), torch.rand(EDGES) + 0.1
    return g


def ids(g, *values):
    return torch.tensor(values or [7, 0, 3], device=g.device)


def labels(g):
    return g.nodes() % 2


def typed(g):
    return dgl.heterograph({("a", "to", "b"): g.edges(), ("b", "back", "a"): g.edges()[::-1]})


def pair(g):
    return dgl.batch([g, g])


def simple(g):
    return dgl.to_simple(g, return_counts=None, copy_edata=True, aggregator="sum")


def tree(g):
    g = dgl.graph((g.nodes()[1:] // 2, g.nodes()[1:]), num_nodes=NODES)
    g.ndata["x"] = g.nodes().float()
    return g


def weights(g):
    """As a dense matrix, for results whose edges come in no set order."""
    return g.edata["w"].new_zeros(NODES, NODES).index_put(g.edges(), g.edata["w"], accumulate=True)


def after(g, change):
    change(g)
    return g


def saved(g):
    with tempfile.TemporaryDirectory() as folder:
        dgl.save_graphs(f"{folder}/graphs.bin", [g])
        return dgl.load_graphs(f"{folder}/graphs.bin")[0][0]


def shared(g):
    name = uuid.uuid4().hex
    owner = g.shared_memory(name)
    return dgl.hetero_from_shared_memory(name).clone().to(owner.device)


def in_scope(g):
    with g.local_scope():
        g.ndata["y"] = g.ndata["x"]
    return g


def lazily(name):
    return native(lambda g: getattr(dgl, name)(g, ["x"]))


BIPARTITE = networkx.DiGraph([(0, 1)])
networkx.set_node_attributes(BIPARTITE, {0: 0, 1: 1}, "bipartite")

# A method of DGLGraph that is one of these functions under another name needs no line of its own.
CALLS = {
    "dgl.add_edges": native(lambda g: dgl.add_edges(g, ids(g), ids(g) + NODES)),
    "dgl.add_nodes": native(lambda g: dgl.add_nodes(g, 2)),
    "dgl.add_reverse_edges": native(dgl.add_reverse_edges),
    "dgl.add_self_loop": native(dgl.add_self_loop),
    "dgl.adj_product_graph": native(lambda g: weights(dgl.adj_product_graph(simple(g), simple(g), "w"))),
    "dgl.adj_sum_graph": native(lambda g: weights(dgl.adj_sum_graph([simple(g), simple(g)], "w"))),
    "dgl.adjusted_homophily": on_host(lambda g: dgl.adjusted_homophily(g, labels(g))),
    "dgl.apply_each": native(lambda g: dgl.apply_each({"a": g.ndata["x"]}, torch.relu)),
    "dgl.batch": native(pair),
    "dgl.bfs_edges_generator": on_host(lambda g: dgl.bfs_edges_generator(g, 0)),
    "dgl.bfs_nodes_generator": on_host(lambda g: dgl.bfs_nodes_generator(g, 0)),
    "dgl.bipartite_from_networkx": native(lambda g: dgl.bipartite_from_networkx(BIPARTITE, *"aeb", device=g.device)),
    "dgl.bipartite_from_scipy": native(
        lambda g: dgl.bipartite_from_scipy(scipy.sparse.eye(2), *"aeb", device=g.device)
    ),
    "dgl.block_to_graph": native(lambda g: dgl.block_to_graph(dgl.to_block(g))),
    "dgl.broadcast_edges": native(lambda g: dgl.broadcast_edges(pair(g), g.ndata["x"][:2])),
    "dgl.broadcast_nodes": native(lambda g: dgl.broadcast_nodes(pair(g), g.ndata["x"][:2])),
    "dgl.compact_graphs": native(lambda g: dgl.compact_graphs([g.in_subgraph(ids(g)), g.out_subgraph(ids(g))])),
    "dgl.create_block": native(lambda g: dgl.create_block(g.edges())),
    "dgl.dfs_edges_generator": on_host(lambda g: dgl.dfs_edges_generator(g, 0)),
    "dgl.dfs_labeled_edges_generator": on_host(lambda g: dgl.dfs_labeled_edges_generator(g, 0)),
    "dgl.double_radius_node_labeling": on_host(lambda g: dgl.double_radius_node_labeling(g, 0, 1)),
    "dgl.edge_homophily": native(lambda g: dgl.edge_homophily(g, labels(g))),
    "dgl.edge_label_informativeness": on_host(lambda g: dgl.edge_label_informativeness(g, labels(g))),
    "dgl.edge_subgraph": native(lambda g: dgl.edge_subgraph(g, ids(g))),
    "dgl.edge_type_subgraph": native(lambda g: dgl.edge_type_subgraph(typed(g), ["to"])),
    "dgl.from_cugraph": unavailable(lambda g: dgl.from_cugraph(dgl.to_cugraph(g))),
    "dgl.from_networkx": native(lambda g: dgl.from_networkx(BIPARTITE, device=g.device)),
    "dgl.from_scipy": native(lambda g: dgl.from_scipy(scipy.sparse.eye(2), device=g.device)),
    "dgl.graph": native(lambda g: dgl.graph(g.edges())),
    "dgl.hetero_from_shared_memory": on_host(lambda g: shared(g.cpu())),
    "dgl.heterograph": native(typed),
    "dgl.in_subgraph": native(lambda g: dgl.in_subgraph(g, ids(g), relabel_nodes=True)),
    "dgl.khop_adj": on_host(lambda g: dgl.khop_adj(g, 2)),
    "dgl.khop_graph": on_host(lambda g: dgl.khop_graph(g, 2, copy_ndata=False)),
    "dgl.khop_in_subgraph": native(lambda g: dgl.khop_in_subgraph(g, ids(g), 2)),
    "dgl.khop_out_subgraph": native(lambda g: dgl.khop_out_subgraph(g, ids(g), 2)),
    "dgl.knn_graph": native(lambda g: dgl.knn_graph(g.ndata["x"], 3)),
    "dgl.lap_pe": on_host(lambda g: dgl.lap_pe(g, 2), exact=False),
    "dgl.laplacian_lambda_max": on_host(dgl.laplacian_lambda_max, exact=False),
    "dgl.laplacian_pe": on_host(lambda g: dgl.laplacian_pe(g, 2), exact=False),
    "dgl.line_graph": native(dgl.line_graph),
    "dgl.linkx_homophily": native(lambda g: dgl.linkx_homophily(g, labels(g))),
    "dgl.load_graphs": on_host(saved),
    "dgl.max_edges": native(lambda g: dgl.max_edges(pair(g), "w")),
    "dgl.max_nodes": native(lambda g: dgl.max_nodes(pair(g), "x")),
    "dgl.mean_edges": native(lambda g: dgl.mean_edges(pair(g), "w")),
    "dgl.mean_nodes": native(lambda g: dgl.mean_nodes(pair(g), "x")),
    "dgl.merge": native(lambda g: dgl.merge([g, g])),
    "dgl.metapath_reachable_graph": on_host(lambda g: dgl.metapath_reachable_graph(typed(g), ["to", "back"])),
    "dgl.metis_partition": round_trip(lambda g: dgl.metis_partition(g, 2), exact=False),
    "dgl.metis_partition_assignment": round_trip(lambda g: dgl.metis_partition_assignment(g, 2).unique()),
    "dgl.node_homophily": native(lambda g: dgl.node_homophily(g, labels(g))),
    "dgl.node_label_informativeness": on_host(lambda g: dgl.node_label_informativeness(g.add_self_loop(), labels(g))),
    "dgl.node_subgraph": native(lambda g: dgl.node_subgraph(g, g.nodes()[::2])),
    "dgl.node_type_subgraph": native(lambda g: dgl.node_type_subgraph(typed(g), ["a", "b"])),
    "dgl.norm_by_dst": native(dgl.norm_by_dst),
    "dgl.out_subgraph": native(lambda g: dgl.out_subgraph(g, ids(g))),
    "dgl.partition_graph_with_halo": round_trip(lambda g: dgl.partition_graph_with_halo(g, labels(g), 1)[0]),
    "dgl.prop_edges": native(lambda g: after(g, lambda g: dgl.prop_edges(g, [ids(g)], COPY, SUM, None))),
    "dgl.prop_edges_dfs": on_host(lambda g: after(tree(g), lambda g: dgl.prop_edges_dfs(g, 9, COPY, SUM))),
    "dgl.prop_nodes": native(lambda g: after(g, lambda g: dgl.prop_nodes(g, [ids(g)], COPY, SUM, None))),
    "dgl.prop_nodes_bfs": on_host(lambda g: after(g, lambda g: dgl.prop_nodes_bfs(g, 0, COPY, SUM))),
    "dgl.prop_nodes_topo": on_host(lambda g: after(tree(g), lambda g: dgl.prop_nodes_topo(g, COPY, SUM))),
    "dgl.radius_graph": native(lambda g: dgl.radius_graph(g.ndata["x"], 1.0)),
    "dgl.rand_bipartite": native(lambda g: dgl.rand_bipartite(*"aeb", 5, 6, 7, device=g.device), exact=False),
    "dgl.rand_graph": native(lambda g: dgl.rand_graph(5, 7, device=g.device), exact=False),
    "dgl.random_walk_pe": on_host(lambda g: dgl.random_walk_pe(g, 3)),
    "dgl.readout_edges": native(lambda g: dgl.readout_edges(pair(g), "w")),
    "dgl.readout_nodes": native(lambda g: dgl.readout_nodes(pair(g), "x")),
    "dgl.remove_edges": native(lambda g: dgl.remove_edges(g, ids(g))),
    "dgl.remove_nodes": native(lambda g: dgl.remove_nodes(g, ids(g))),
    "dgl.remove_self_loop": native(dgl.remove_self_loop),
    "dgl.reorder_graph": on_host(lambda g: dgl.reorder_graph(g, "rcmk")),
    "dgl.reverse": native(dgl.reverse),
    "dgl.save_graphs": on_host(saved),
    "dgl.seed": native(lambda g: dgl.seed(0)),
    "dgl.segmented_knn_graph": native(lambda g: dgl.segmented_knn_graph(g.ndata["x"], 3, [15, 25])),
    "dgl.set_dst_lazy_features": lazily("set_dst_lazy_features"),
    "dgl.set_edge_lazy_features": lazily("set_edge_lazy_features"),
    "dgl.set_node_lazy_features": lazily("set_node_lazy_features"),
    "dgl.set_src_lazy_features": lazily("set_src_lazy_features"),
    "dgl.shortest_dist": on_host(lambda g: dgl.shortest_dist(g, 0)),
    "dgl.slice_batch": native(lambda g: dgl.slice_batch(pair(g), 1)),
    "dgl.softmax_edges": native(lambda g: dgl.softmax_edges(pair(g), "w")),
    "dgl.softmax_nodes": native(lambda g: dgl.softmax_nodes(pair(g), "x")),
    "dgl.sort_csc_by_tag": round_trip(lambda g: dgl.sort_csc_by_tag(g, labels(g)).adj_tensors("csc")),
    "dgl.sort_csr_by_tag": round_trip(lambda g: dgl.sort_csr_by_tag(g, labels(g)).ndata["_TAG_OFFSET"]),
    "dgl.sum_edges": native(lambda g: dgl.sum_edges(pair(g), "w")),
    "dgl.sum_nodes": native(lambda g: dgl.sum_nodes(pair(g), "x")),
    "dgl.svd_pe": on_host(lambda g: dgl.svd_pe(g, 2), exact=False),
    "dgl.to_bfloat16": native(dgl.to_bfloat16),
    "dgl.to_bidirected": native(dgl.to_bidirected),
    "dgl.to_block": native(lambda g: dgl.to_block(g.in_subgraph(ids(g)), ids(g))),
    "dgl.to_cugraph": unavailable(dgl.to_cugraph),
    "dgl.to_double": native(dgl.to_double),
    "dgl.to_float": native(dgl.to_float),
    "dgl.to_half": native(dgl.to_half),
    "dgl.to_heterogeneous": on_host(lambda g: dgl.to_heterogeneous(dgl.to_homogeneous(typed(g)), "ab", ["to", "back"])),
    "dgl.to_homogeneous": native(lambda g: dgl.to_homogeneous(typed(g))),
    "dgl.to_networkx": round_trip(lambda g: list(dgl.to_networkx(g).edges(data="id"))),
    "dgl.to_simple": native(lambda g: dgl.to_simple(g, writeback_mapping=True)),
    "dgl.to_simple_graph": native(dgl.to_simple_graph),
    "dgl.topk_edges": native(lambda g: dgl.topk_edges(after(g, lambda g: g.apply_edges(COPY)), "m", 3)[0]),
    "dgl.topk_nodes": native(lambda g: dgl.topk_nodes(pair(g), "x", 3, sortby=0)),
    "dgl.topological_nodes_generator": on_host(lambda g: dgl.topological_nodes_generator(tree(g))),
    "dgl.unbatch": native(lambda g: dgl.unbatch(pair(g))),
    "dgl.sampling.global_uniform_negative_sampling": native(lambda g: g.global_uniform_negative_sampling(5), False),
    "dgl.sampling.node2vec_random_walk": native(lambda g: sampling.node2vec_random_walk(g, ids(g), 1, 2, 3), False),
    "dgl.sampling.pack_traces": native(lambda g: sampling.pack_traces(g.nodes().view(8, 5), g.nodes()[:5])),
    "dgl.sampling.random_walk": native(lambda g: sampling.random_walk(g, ids(g), length=3, return_eids=True), False),
    "dgl.sampling.sample_etype_neighbors": native(
        lambda g: g.sample_etype_neighbors(ids(g), [0, 90, EDGES], torch.tensor([1, 2], device="cpu")), exact=False
    ),
    "dgl.sampling.sample_labors": native(lambda g: g.sample_labors(ids(g), 2, importance_sampling=1), exact=False),
    "dgl.sampling.sample_neighbors": native(lambda g: g.sample_neighbors(ids(g), 2), exact=False),
    "dgl.sampling.sample_neighbors_biased": round_trip(
        lambda g: dgl.sort_csc_by_tag(g, labels(g)).sample_neighbors_biased(ids(g), -1, ids(g, 1.0, 0)).in_degrees()
    ),
    "dgl.sampling.sample_neighbors_fused": round_trip(lambda g: g.sample_neighbors_fused(ids(g), -1).in_degrees()),
    "dgl.sampling.select_topk": native(lambda g: g.select_topk(2, "w", ids(g))),
    "dgl.geometry.farthest_point_sampler": native(lambda g: geometry.farthest_point_sampler(g.ndata["x"][None], 5, 0)),
    "dgl.geometry.neighbor_matching": native(lambda g: geometry.neighbor_matching(g, g.edata["w"], False), False),
    "DGLGraph.add_edges": native(lambda g: after(g, lambda g: g.add_edges(ids(g), ids(g)))),
    "DGLGraph.add_nodes": native(lambda g: after(g, lambda g: g.add_nodes(2))),
    "DGLGraph.adj": native(lambda g: g.adj().to_dense()),
    "DGLGraph.adj_external": native(lambda g: g.adj_external(ctx=g.device).to_dense()),
    "DGLGraph.adj_tensors": native(lambda g: g.adj_tensors("csc")),
    "DGLGraph.adjacency_matrix": native(lambda g: g.adjacency_matrix().to_dense()),
    "DGLGraph.all_edges": native(lambda g: g.all_edges("all")),
    "DGLGraph.apply_edges": native(lambda g: after(g, lambda g: g.apply_edges(fn.u_dot_v("x", "x", "y")))),
    "DGLGraph.apply_nodes": native(lambda g: after(g, lambda g: g.apply_nodes(lambda n: {"y": -n.data["x"]}, ids(g)))),
    "DGLGraph.astype": native(lambda g: g.astype(torch.int32)),
    "DGLGraph.batch_num_edges": native(lambda g: pair(g).batch_num_edges()),
    "DGLGraph.batch_num_nodes": native(lambda g: pair(g).batch_num_nodes()),
    "DGLGraph.clone": native(lambda g: g.clone()),
    "DGLGraph.cpu": on_host(lambda g: g.cpu()),
    "DGLGraph.create_formats_": native(lambda g: after(g, lambda g: g.create_formats_())),
    "DGLGraph.edge_attr_schemes": native(lambda g: g.edge_attr_schemes()["w"].shape),
    "DGLGraph.edge_ids": native(lambda g: g.edge_ids(*g.find_edges(ids(g)), return_uv=True)),
    "DGLGraph.filter_edges": native(lambda g: g.filter_edges(lambda edges: edges.data["w"] > 0.5)),
    "DGLGraph.filter_nodes": native(lambda g: g.filter_nodes(lambda nodes: nodes.data["x"][:, 0] > 0)),
    "DGLGraph.find_edges": native(lambda g: g.find_edges(ids(g))),
    "DGLGraph.formats": native(lambda g: g.formats("csr").adj_tensors("csr")),
    "DGLGraph.get_edge_storage": native(lambda g: g.get_edge_storage("w").data),
    "DGLGraph.get_etype_id": native(lambda g: typed(g).get_etype_id("back")),
    "DGLGraph.get_node_storage": native(lambda g: g.get_node_storage("x").data),
    "DGLGraph.get_ntype_id": native(lambda g: typed(g).get_ntype_id("b")),
    "DGLGraph.get_ntype_id_from_dst": native(lambda g: dgl.to_block(g).get_ntype_id_from_dst("_N")),
    "DGLGraph.get_ntype_id_from_src": native(lambda g: dgl.to_block(g).get_ntype_id_from_src("_N")),
    "DGLGraph.has_edges_between": native(lambda g: g.has_edges_between(ids(g), ids(g, 1, 1, 1))),
    "DGLGraph.has_nodes": native(lambda g: g.has_nodes(ids(g, 0, NODES))),
    "DGLGraph.in_degrees": native(lambda g: [g.in_degrees(), g.in_degrees(), g.in_degrees(ids(g))]),
    "DGLGraph.in_edges": native(lambda g: g.in_edges(ids(g), "all")),
    "DGLGraph.inc": native(lambda g: g.inc("both", ctx=g.device).to_dense()),
    "DGLGraph.int": native(lambda g: g.int()),
    "DGLGraph.is_pinned": native(lambda g: g.is_pinned()),
    "DGLGraph.local_scope": native(in_scope),
    "DGLGraph.local_var": native(lambda g: g.local_var()),
    "DGLGraph.long": native(lambda g: g.int().long()),
    "DGLGraph.materialize_data": native(lambda g: g.subgraph(ids(g)).materialize_data()),
    "DGLGraph.metagraph": native(lambda g: typed(g).metagraph().number_of_edges()),
    "DGLGraph.multi_update_all": native(lambda g: after(g, lambda g: g.multi_update_all({"_E": (COPY, SUM)}, "sum"))),
    "DGLGraph.node_attr_schemes": native(lambda g: g.node_attr_schemes()["x"].shape),
    "DGLGraph.num_dst_nodes": native(lambda g: g.num_dst_nodes()),
    "DGLGraph.num_edges": native(lambda g: g.num_edges()),
    "DGLGraph.num_nodes": native(lambda g: g.num_nodes()),
    "DGLGraph.num_src_nodes": native(lambda g: g.num_src_nodes()),
    "DGLGraph.number_of_dst_nodes": native(lambda g: g.number_of_dst_nodes()),
    "DGLGraph.number_of_edges": native(lambda g: g.number_of_edges()),
    "DGLGraph.number_of_nodes": native(lambda g: g.number_of_nodes()),
    "DGLGraph.number_of_src_nodes": native(lambda g: g.number_of_src_nodes()),
    "DGLGraph.out_degrees": native(lambda g: [g.out_degrees(), g.out_degrees(), g.out_degrees(ids(g))]),
    "DGLGraph.out_edges": native(lambda g: g.out_edges(ids(g), "all")),
    "DGLGraph.pin_memory_": on_host(lambda g: g.cpu().pin_memory_().unpin_memory_()),
    "DGLGraph.predecessors": native(lambda g: g.predecessors(1)),
    "DGLGraph.prop_edges": native(lambda g: after(g, lambda g: g.prop_edges([ids(g)], COPY, SUM))),
    "DGLGraph.prop_nodes": native(lambda g: after(g, lambda g: g.prop_nodes([ids(g)], COPY, SUM))),
    "DGLGraph.pull": native(lambda g: after(g, lambda g: g.pull(ids(g), COPY, SUM))),
    "DGLGraph.push": native(lambda g: after(g, lambda g: g.push(ids(g), COPY, SUM))),
    "DGLGraph.record_stream": native(lambda g: g.record_stream(torch.cuda.current_stream()), exact=False),
    "DGLGraph.remove_edges": native(lambda g: after(pair(g), lambda g: g.remove_edges(ids(g)))),
    "DGLGraph.remove_nodes": native(lambda g: after(pair(g), lambda g: g.remove_nodes(ids(g)))),
    "DGLGraph.send_and_recv": native(lambda g: after(g, lambda g: g.send_and_recv(ids(g), COPY, SUM))),
    "DGLGraph.set_batch_num_edges": native(lambda g: g.set_batch_num_edges(ids(g, EDGES))),
    "DGLGraph.set_batch_num_nodes": native(lambda g: g.set_batch_num_nodes(ids(g, NODES))),
    "DGLGraph.set_e_initializer": native(lambda g: g.set_e_initializer(dgl.init.zero_initializer)),
    "DGLGraph.set_n_initializer": native(lambda g: g.set_n_initializer(dgl.init.zero_initializer)),
    "DGLGraph.shared_memory": round_trip(shared),
    "DGLGraph.successors": native(lambda g: g.successors(0)),
    "DGLGraph.to": native(lambda g: dgl.graph(([0], [1]), device="cpu").to(g.device)),
    "DGLGraph.to_canonical_etype": native(lambda g: typed(g).to_canonical_etype("to") == ("a", "to", "b")),
    "DGLGraph.unpin_memory_": native(lambda g: g.unpin_memory_()),
    "DGLGraph.update_all": native(lambda g: after(g, lambda g: g.update_all(COPY, SUM))),
    "dgl.ops.edge_softmax": native(lambda g: ops.edge_softmax(g, g.edata["w"])),
    "dgl.ops.gather_mm": native(lambda g: ops.gather_mm(g.ndata["x"], g.ndata["x"].view(2, 4, -1), idx_b=labels(g))),
    "dgl.ops.gsddmm": native(lambda g: ops.gsddmm(g, "sub", g.ndata["x"], g.ndata["x"])),
    "dgl.ops.gspmm": native(lambda g: ops.gspmm(g, "mul", "max", g.ndata["x"], g.edata["w"])),
    "dgl.ops.segment_mm": native(
        lambda g: ops.segment_mm(g.ndata["x"], g.ndata["x"].view(2, 4, -1), ids(g, 9, 31).cpu())
    ),
    "dgl.ops.segment_reduce": native(lambda g: ops.segment_reduce(ids(g, 9, 31), g.ndata["x"], "max")),
    "dgl.ops.segment_softmax": native(lambda g: ops.segment_softmax(ids(g, 9, 31), g.ndata["x"])),
}

# The simulated device has neither sparse tensors nor streams.
NEED_A_GPU = {"DGLGraph.adj_external", "DGLGraph.inc", "DGLGraph.record_stream"}
CASES = [pytest.param(name, marks=[pytest.mark.gpu] * (name in NEED_A_GPU)) for name in CALLS]

_HOLDERS = {"dgl": dgl, "dgl.sampling": sampling, "dgl.geometry": geometry, "DGLGraph": dgl.DGLGraph, "dgl.ops": ops}
# Settings and plumbing, and the names such as u_mul_e_sum that DGL generates for gspmm and gsddmm.
_LEFT_OUT = ("dgl._ffi", "dgl.backend", "dgl.global_config", "dgl.logging", "dgl.mpops")


def public_functions():
    """The name of each, and the name in CALLS that stands for it."""
    first_names = {}
    for prefix, holder in _HOLDERS.items():
        for name, function in sorted(vars(holder).items()):
            if name.startswith("_") or not inspect.isfunction(function):
                continue
            function = inspect.unwrap(function)
            is_generated = holder is ops and (name.startswith("copy_") or name[:2] in ("u_", "v_", "e_"))
            if function.__module__.startswith("dgl.") and not (
                is_generated or function.__module__.startswith(_LEFT_OUT)
            ):
                yield f"{prefix}.{name}", first_names.setdefault(function, f"{prefix}.{name}")


def table():
    rows = ["| On a GPU graph | In | Functions |", "|---|---|---|"]
    for status in (NATIVE, ROUND_TRIP, ON_HOST, UNAVAILABLE):
        found = [name.rpartition(".") for name, declared in public_functions() if CALLS[declared].status == status]
        for holder in _HOLDERS:
            if names := [name for prefix, _, name in found if prefix == holder]:
                rows.append(f"| {status} | `{holder}` | {', '.join(names)} |")
    return "\n".join(rows)
