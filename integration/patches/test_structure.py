"""Queries and transforms give exactly what stock DGL gives, without leaving the GPU."""

import dgl
import dgl.function as fn
import pytest
import torch

from integration.helpers import assert_same, random_graph, star, typed_graph
from tests.support.device import tune


def ids(g, *values):
    return torch.tensor(values, dtype=g.idtype).to(g.device)


def first_pairs(g):
    return [end[:9] for end in g.edges()]


def in_format(g, name):
    return dgl.graph((name, g.adj_tensors(name)))


def same_block(g, *arguments, **options):
    return dgl.to_block(g.in_subgraph([4, 1, 9]), *arguments, **options)


def changed(g, method, *arguments):
    getattr(g := g.local_var(), method)(*arguments)
    return g


def first_and_last(nodes):
    return {"y": nodes.mailbox["m"][:, 0] - nodes.mailbox["m"].mul_(2)[:, -1] + nodes.data["x"], "id": nodes.nodes()}


def ends_of(g):
    return {etype: g.edges(etype=etype) for etype in reversed(g.canonical_etypes)}


ON_ONE_TYPE = {
    "edges": lambda g: [g.edges("all", order) for order in ("eid", None)] + [g.edges("uv", "srcdst")],
    "degrees": lambda g: [
        g.in_degrees(),
        g.out_degrees(),
        g.in_degrees([3, 3, 0]),
        g.out_degrees(ids(g, 5, 1)),
        g.in_degrees(2),
    ],
    "incident edges": lambda g: [g.in_edges([4, 1], "all"), g.out_edges(ids(g, 7, 7), "all"), g.in_edges([])],
    "neighbours": lambda g: [g.predecessors(3), g.successors(3)],
    "membership": lambda g: [
        [g.has_nodes(nodes) for nodes in ([0, 99], ids(g, 30, 29), 29, 30)],
        g.has_edges_between(g.nodes(), 3),
        g.has_edges_between(0, 1),
        g.is_multigraph,
    ],
    "edge ids": lambda g: [
        g.edge_ids(*first_pairs(g)),
        g.edge_ids(*first_pairs(g), return_uv=True),
        g.find_edges([5, 0]),
    ],
    "matrices": lambda g: [g.adj_tensors(name) for name in ("coo", "csr", "csc")],
    "from matrices": lambda g: [in_format(g, "csr"), in_format(g, "csc"), in_format(g, "csr").adj_tensors("csc")],
    "formats": lambda g: [
        g.formats("csc").in_degrees(),
        g.formats("csr").formats(["coo"]),
        len(g.formats("csr").formats()["created"]),
    ],
    "id types": lambda g: [g.int(), g.long()],
    "node subgraph": lambda g: [
        g.subgraph([9, 2, 5, 7, 11, 3]),
        g.subgraph(g.nodes() < 9, relabel_nodes=False),
        g.subgraph([]),
    ],
    "edge subgraph": lambda g: [g.edge_subgraph([9, 2, 50], relabel_nodes=relabel) for relabel in (False, True)],
    "in and out subgraphs": lambda g: [
        g.in_subgraph([4, 1]),
        g.out_subgraph([4, 1], relabel_nodes=True),
        g.khop_in_subgraph(3, 2),
    ],
    "batches": lambda g: [
        (both := dgl.batch([g, g.subgraph([1, 2, 3], store_ids=False), g])),
        dgl.unbatch(both),
        dgl.slice_batch(both, 1, True),
    ],
    "adding": lambda g: [
        dgl.add_edges(g, [0, 40], [1, 2]),
        dgl.add_nodes(g, 2),
        dgl.add_self_loop(g),
        dgl.add_reverse_edges(g),
    ],
    "removing": lambda g: [dgl.remove_edges(g, [0, 7]), dgl.remove_nodes(g, [3, 4]), dgl.remove_self_loop(g)],
    "reverse": lambda g: dgl.reverse(g, copy_edata=True),
    "simple": lambda g: [
        dgl.to_simple(g, writeback_mapping=True, copy_edata=True, aggregator=how)
        for how in ("arbitrary", "sum", "mean")
    ],
    "bidirected": lambda g: dgl.to_bidirected(g, copy_ndata=True),
    "line graph": lambda g: [g.line_graph(backtracking, shared=True) for backtracking in (False, True)],
    "compact": lambda g: [
        dgl.compact_graphs([g.in_subgraph([4]), g.in_subgraph([8])], always_preserve=kept)
        for kept in (None, [29, 4, 29])
    ],
    "blocks": lambda g: [
        same_block(g),
        same_block(g, ids(g, 9, 20, 1, 4)),
        same_block(g, [1, 4, 9, 1]),
        same_block(g, include_dst_in_src=False),
    ],
    "blocks of matrices": lambda g: [dgl.to_block(g.formats(name), g.nodes()) for name in ("csr", "csc")],
    "created block": lambda g: [dgl.create_block(g.edges(), 31, 32), dgl.create_block(("csc", g.adj_tensors("csc")))],
    "readouts": lambda g: (
        [dgl.readout_nodes(dgl.batch([g, g]), "x", op=op) for op in ("sum", "mean", "max")]
        + [dgl.softmax_edges(g, "w")]
    ),
    "within each graph": lambda g: [
        dgl.softmax_nodes(both := dgl.batch([g, g.subgraph([1, 2], store_ids=False)]), "x"),
        [spread(both, g.ndata["x"][:2]) for spread in (dgl.broadcast_nodes, dgl.broadcast_edges)],
        [dgl.topk_nodes(both, "x", 3, descending=down, sortby=-1)[0] for down in (False, True)],
        [dgl.topk_nodes(both, "x", 2, sortby=column) for column in (None, 1)],
    ],
    "sizes of batches": lambda g: [
        [each.batch_num_nodes(), each.batch_num_edges()]
        for both in [dgl.batch([g.clone(), g.clone()], edata=None)]
        for each in (both, dgl.batch([both, both], ["x"]), dgl.remove_edges(both, [3, 399, 3]), both.cpu().to(g.device))
    ],
    "hops": lambda g: [
        [g.khop_out_subgraph([5, 2, 5], hops) for hops in (0, 1, 3)],
        g.khop_in_subgraph([7], 1, relabel_nodes=False, store_ids=False),
    ],
    "loops and reverses": lambda g: [
        dgl.add_self_loop(dgl.graph(g.edges())),
        dgl.add_edges(g, ids(g, 0, 4), ids(g, 1, 2), {"w": g.edata["w"][:2]}),
        [dgl.add_reverse_edges(g, copy_edata=True, exclude_self=exclude) for exclude in (False, True)],
    ],
    "some nodes": lambda g: [
        changed(g, "pull", nodes, message, reducer("m", "y"))
        for nodes in ([9, 4, 20], [9, 4, 9])
        for message, reducer in ((fn.u_mul_e("x", "w", "m"), fn.sum), (fn.v_sub_u("x", "x", "m"), fn.max))
    ],
    "user reducer": lambda g: [
        changed(g, "update_all", fn.copy_u("x", "m"), first_and_last),
        changed(g, "pull", [9, 4], fn.copy_u("x", "m"), first_and_last),
        changed(g, "send_and_recv", [70, 3, 150], fn.copy_u("x", "m"), first_and_last),
    ],
}
ON_SEVERAL_TYPES = {
    "as it is": lambda g: [g, g.clone(), g["buys"], g.int()],
    "flattened": lambda g: [g[:, :, "item"], g["user", :, "item"]],
    "homogeneous": lambda g: dgl.to_homogeneous(g, ndata=["x"], edata=["w"]),
    "subgraphs": lambda g: [
        g.subgraph({"user": [3, 1, 8], "item": [0, 5, 2]}),
        g.edge_subgraph({"buys": [4, 1], "like": [0]}),
        g.in_subgraph({"item": [2]}),
    ],
    "hops": lambda g: [g.khop_in_subgraph({"user": [3]}, 2), g.khop_out_subgraph({"item": [0], "user": [1]}, 1)],
    "built": lambda g: [
        dgl.heterograph(ends_of(g)),
        dgl.heterograph(ends_of(g), {"user": 20, "shop": 2, "item": 13}, torch.int32),
        dgl.create_block(ends_of(g)),
        dgl.create_block(ends_of(g), {"user": 20, "item": 12}, {"user": 21, "item": 14}),
    ],
    "type subgraphs": lambda g: [g.edge_type_subgraph(["buys", "hates"]), g.node_type_subgraph(["item"])],
    "batches": lambda g: [(both := dgl.batch([g, g])), dgl.unbatch(both), dgl.slice_batch(both, 1)],
    "transforms": lambda g: [
        dgl.reverse(g),
        dgl.to_simple(g),
        dgl.remove_nodes(g, [1], "user"),
        dgl.add_edges(g, [0], [1], etype="hates"),
    ],
    "compact": lambda g: dgl.compact_graphs(g.in_subgraph({"item": [2]})),
    "blocks": lambda g: [dgl.to_block(g), dgl.to_block(g, {"item": list(range(12))})],
}


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("make", "call"),
    [pytest.param(random_graph, call, id=name) for name, call in ON_ONE_TYPE.items()]
    + [pytest.param(typed_graph, call, id=f"typed {name}") for name, call in ON_SEVERAL_TYPES.items()],
)
def test_matches_stock(kernel_device, make, call, idtype):
    g = make(idtype=idtype)
    on_device = g.to(kernel_device)
    assert_same(call(on_device), call(g), kernel_device)


def test_reversing_shares_formats_both_ways(device):
    g = random_graph().to(device)
    reversed_graph = dgl.reverse(g)
    assert reversed_graph.adj_tensors("csc")[1].data_ptr() == g.adj_tensors("csr")[1].data_ptr()


def test_a_false_claim_of_sorted_rows_does_no_harm(kernel_device):
    src = torch.tensor([2, 0, 1], device=kernel_device)
    assert dgl.graph((src, src), row_sorted=True, col_sorted=True).adj_tensors("csr")[2].tolist() == [1, 2, 0]


def test_a_nearly_empty_transpose(kernel_device):
    block = dgl.create_block(([199_999, 5, 5], [0, 2, 1]), 200_000, 200_000, idtype=torch.int32).formats("csc")
    assert_same(block.to(kernel_device).formats("csr").adj_tensors("csr"), block.formats("csr").adj_tensors("csr"))


def test_a_column_beyond_32_bits(kernel_device):
    ends = {
        ("a", "r", "b"): (torch.tensor([1, 0], device=kernel_device), torch.tensor([2**31, 7], device=kernel_device))
    }
    g = dgl.heterograph(ends)
    assert g.adj_tensors("csr")[1].tolist() == [7, 2**31]
    for narrow in (g.int, lambda: dgl.heterograph(ends, idtype=torch.int32)):
        with pytest.raises(dgl.DGLError, match="int32"):
            narrow()


def test_given_sources_are_honoured(kernel_device):
    g = star(2, kernel_device)
    for sources in (ids(g, 2, 1), {"_N": [2, 1]}):
        block = dgl.to_block(g, [0], src_nodes=sources)
        assert (block.srcdata[dgl.NID].tolist(), [end.tolist() for end in block.edges()]) == ([2, 1], [[1, 0], [0, 0]])


def test_the_top_rows_after_an_empty_graph(kernel_device):
    g = dgl.batch([dgl.graph(([], []), num_nodes=count) for count in (2, 0, 3, 0)]).to(kernel_device)
    g.ndata["x"] = torch.tensor([[1.0], [2], [5], [3], [4]], device=kernel_device)
    assert dgl.topk_nodes(g, "x", 2, sortby=0)[0].squeeze(2).tolist() == [[2, 1], [0, 0], [5, 4], [0, 0]]


def test_gradients_within_each_graph_and_of_a_user_reducer(kernel_device):
    def gradients(g):
        x, state = (values.clone().requires_grad_() for values in (g.ndata["x"], g.ndata["x"][:2]))
        g.ndata["x"] = x + dgl.broadcast_nodes(g, state)
        g.ndata["x"] = dgl.softmax_nodes(g, "x") * x
        g.update_all(fn.copy_u("x", "m"), lambda nodes: {"y": nodes.mailbox["m"].relu_().cumsum(1).sum(1)})
        return torch.autograd.grad(dgl.topk_nodes(g, "y", 4, sortby=1)[0].square().sum(), (x, state))

    g = dgl.batch([random_graph(), random_graph(9, 40)])
    assert_same(gradients(g.to(kernel_device)), gradients(g), kernel_device, 1e-4)


@pytest.mark.parametrize("num_nodes", [3, 2**15])
def test_an_upload_checks_ids_on_the_host_or_on_the_device(kernel_device, num_nodes):
    g = dgl.graph(([0, 0, 2], [2, 1, 2]), num_nodes=num_nodes, idtype=torch.int32)
    relation = g.to(kernel_device)._graph.graph.relations[0]
    assert [(side.is_sorted, side.max_degree) for side in relation.sides] == [(True, 2), (False, 2)]
    assert relation.has_zero_degree(1)
    with pytest.raises(dgl.DGLError, match="dst holds -7"):
        dgl.add_edges(g, [0], [-7]).to(kernel_device)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_relations_that_are_uploaded_together_stay_apart(kernel_device, idtype):
    edges = {("a", "r", "b"): ([0, 0, 1], [4, 2, 2]), ("b", "s", "a"): ([], []), ("b", "t", "b"): ([3], [0])}
    g = dgl.heterograph(edges, idtype=idtype)
    moved = g.to(kernel_device)
    assert_same(moved, g, kernel_device)
    degrees = [[side.max_degree for side in relation.sides] for relation in moved._graph.graph.relations]
    assert degrees == [[2, 2], [None, None], [1, 1]]
    src = moved.edges(etype="t")[0]
    assert src.untyped_storage().nbytes() == src.nbytes
    with pytest.raises(dgl.DGLError, match="src holds -2"):
        dgl.add_edges(g, [-2], [0], etype="t").to(kernel_device)


def test_hops_whose_repeats_are_removed(kernel_device, monkeypatch):
    tune(monkeypatch, kernel_device, expand_repeats_up_to=0)
    g = random_graph(60, 120)
    assert_same(g.to(kernel_device).khop_in_subgraph([5, 2, 5], 4), g.khop_in_subgraph([5, 2, 5], 4), kernel_device)


@pytest.mark.parametrize("features", [{}, {"z": torch.ones(30, 4)}, {"x": torch.ones(30, 4).double()}])
def test_a_batch_of_unlike_features_is_refused(device, features):
    g, other = random_graph(), random_graph()
    other.ndata.clear()
    other.ndata.update(features)
    with pytest.raises(dgl.DGLError, match="same schema"):
        dgl.batch([g.to(device), other.to(device)])


def test_filters(device):
    found, test = dgl.utils.Filter(torch.tensor([5, 2], device=device)), torch.tensor([2, 3, 5, 2], device=device)
    assert (found.find_included_indices(test).tolist(), found.find_excluded_indices(test).tolist()) == ([0, 2, 3], [1])


def cut_through_an_edge(g):
    g.set_batch_num_nodes(ids(g, 2, 1))
    g.set_batch_num_edges(ids(g, 1, 1))
    return g


BAD_CALLS = [
    (lambda g: dgl.graph((ids(g, 0, -1), ids(g, 0, 0))), "src holds -1"),
    (lambda g: dgl.graph((ids(g, 0, 1), ids(g, 0, 5)), num_nodes=3), "dst holds 5"),
    (lambda g: dgl.graph((ids(g, 0, 1), ids(g, 0))), "equally long"),
    (lambda g: dgl.graph(([0, 1], [1, -4])).to(g.device), "dst holds -4"),
    (lambda g: dgl.heterograph({("a", "r", "b"): (ids(g, 0), ids(g, -2))}, {"a": 1, "b": 1}), "dst holds -2"),
    (lambda g: dgl.graph(([2**32], [0]), idtype=torch.int32, device=g.device), "4294967296, which does not fit"),
    (lambda g: dgl.graph(("csr", (ids(g, 0, 2, 1, 2), ids(g, 0, 0), []))), "indptr must not decrease"),
    (lambda g: dgl.graph(("csr", (ids(g, 0, 9), ids(g, 0, 0), []))), "indptr holds 9"),
    (lambda g: dgl.graph(("csr", (ids(g, 0, 2), ids(g, 0, 0), ids(g, 1, 1)))), "lacks 0"),
    (lambda g: g.int().in_degrees([2**32 + 1]), "4294967297, which does not fit"),
    (lambda g: g.in_degrees([3]), "v holds 3"),
    (lambda g: g.in_edges([-1]), "v holds -1"),
    (lambda g: g.out_degrees(ids(g, 0, -1)), "u holds -1"),
    (lambda g: g.find_edges([2]), "holds 2"),
    (lambda g: g.has_edges_between([0], [1, 3]), "v holds 3"),
    (lambda g: g.edge_ids([1, 0], [0, 2]), r"\(0, 2\) does not form a valid edge"),
    (lambda g: g.remove_edges([-1]), "eids holds -1"),
    (lambda g: g.remove_nodes([-1]), "nids holds -1"),
    (lambda g: g.add_edges([0], [-1]), "dst holds -1"),
    (lambda g: g.khop_in_subgraph([5], 0), "nodes holds 5"),
    (lambda g: g.pull([3], fn.copy_u("x", "m"), fn.sum("m", "y")), "v holds 3"),
    (lambda g: dgl.unbatch(cut_through_an_edge(g)), "an edge has an end outside its own graph"),
    (lambda g: dgl.slice_batch(cut_through_an_edge(g), 1), "dst holds -2"),
    (lambda g: g.successors(9), "9"),
    (lambda g: g.subgraph([0, 3]), "nodes holds 3"),
    (lambda g: g.edge_subgraph([2]), "holds 2"),
    (lambda g: g.out_subgraph([7]), "u holds 7"),
    (lambda g: g.formats("csr").in_degrees(), "needs the csc or coo format"),
    (lambda g: dgl.compact_graphs(g, always_preserve=[3]), "always_preserve holds 3"),
    (lambda g: dgl.batch([g, g.int()]), "same id type"),
    (lambda g: dgl.batch([g, g.cpu()]), "on the CPU"),
    (lambda g: dgl.to_block(g, [1]), "dst_nodes lacks node 0"),
    (lambda g: dgl.to_block(g, [0, 3]), "dst_nodes holds 3"),
    (lambda g: dgl.to_block(g, [0, -1]), "dst_nodes holds -1"),
    (lambda g: dgl.to_block(g, {"nobody": [0]}), "'nobody'"),
    (lambda g: dgl.to_block(g, ids(g, 0).int()), "dst_nodes must be torch.int64"),
    (lambda g: dgl.to_block(g, [0], src_nodes=ids(g, 0, 1)), "src_nodes lacks node 2"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_bad_input_is_named_and_harmless(kernel_device, call, message):
    g = star(2, kernel_device)
    with pytest.raises(dgl.DGLError, match=message):
        call(g)
    assert g.in_degrees().tolist() == [2, 0, 0]
