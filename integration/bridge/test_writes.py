"""A write to a graph's ids or a batch's sizes is seen wherever stock DGL sees it, however it is made."""

import dgl
import dgl.function as fn
import pytest
import torch

from integration import support_table
from integration.bridge.test_ownership import CALLS, sampler
from integration.bridge.test_waits import our_waits
from integration.helpers import assert_same, random_graph, typed_graph
from tests.support.device import tune
from tests.support.writes import WRITES

pytestmark = [pytest.mark.filterwarnings("ignore")]
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
X = torch.tensor([1.0, 10, 100])


def sums(g):
    return dgl.ops.copy_u_sum(g, X.to(g.device)).tolist()


def ends(device):
    return torch.tensor([0, 1, 2]).to(device), torch.tensor([0, 0, 1]).to(device)


def given(build):
    return lambda device: (build(pair := ends(device)), pair[1])


def shown(build, show=lambda g: g.edges()[1]):
    return lambda device: (g := build(dgl.graph(ends("cpu")).to(device)), show(g))


def through(relative):
    return lambda device: (g := dgl.graph(ends("cpu")).to(device), relative(g).edges()[1])


# Each gives a graph of the edges 0 -> 0, 1 -> 0 and 2 -> 1, and a tensor that shares their destinations.
SHARED_DESTINATIONS = {
    "graph": given(dgl.graph),
    "graph of a COO": given(lambda pair: dgl.graph(("coo", pair))),
    "heterograph": given(lambda pair: dgl.heterograph({("a", "to", "a"): pair})),
    "create_block": given(lambda pair: dgl.create_block(pair, 3, 3)),
    "upload": shown(lambda g: g),
    "with edge ids": shown(lambda g: g, lambda g: g.edges("all")[1]),
    "in any order": shown(lambda g: g, lambda g: g.edges(order=None)[1]),
    "batch": shown(lambda g: dgl.batch([g])),
    "unbatch": shown(lambda g: dgl.unbatch(dgl.batch([g, g]))[1]),
    "slice_batch": shown(lambda g: dgl.slice_batch(dgl.batch([g, g]), 1)),
    "int32": shown(lambda g: g.int()),
    "clone": through(lambda g: g.clone()),
    "add_nodes": through(lambda g: dgl.add_nodes(g, 1)),
    "formats": through(lambda g: g.formats(["coo", "csr"])),
    "reverse": lambda device: (g := dgl.graph(ends("cpu")).to(device), g.reverse().edges()[0]),
}


@each_write
@pytest.mark.parametrize("name", SHARED_DESTINATIONS)
def test_a_write_before_any_use(device, name, write):
    for place in ("cpu", device):
        g, dst = SHARED_DESTINATIONS[name](place)
        write(dst, [2, 0, 1])
        assert (sums(g), g.in_degrees().tolist()) == ([10, 100, 1], [1, 1, 1])


def graphs_in(value):
    if isinstance(value, dgl.DGLGraph):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [g for item in items for g in graphs_in(item)]


@pytest.mark.parametrize("name", [name for name in CALLS if name != "DGLGraph.formats"])
def test_every_new_graph_sees_a_write_to_its_edges(device, name):
    for g in graphs_in(CALLS[name](support_table.example().to(device))):
        for etype in g.canonical_etypes:
            relation, (src, dst) = g[etype], g.edges(etype=etype)
            if "csc" not in relation.formats()["created"]:
                WRITES[".data"](dst, written := dst.flip(0).cpu())
                degrees = written.bincount(minlength=relation.num_dst_nodes())
                expected = torch.zeros(len(degrees)).index_add(0, written, src.cpu().float())
                x = torch.arange(relation.num_src_nodes()).float().to(device)
                assert_same([relation.in_degrees().long(), dgl.ops.copy_u_sum(relation, x)], [degrees, expected])


@each_write
@pytest.mark.parametrize("make", [sampler, lambda g, fanouts: dgl.dataloading.LaborSampler(fanouts)])
def test_a_write_to_a_sampled_block(device, make, write):
    g = random_graph().to(device)
    (block,) = make(g, [3]).sample(g, g.nodes()[:5])[2]
    write(block.edges()[1], [4] * block.num_edges())
    assert block.in_degrees().tolist() == [0, 0, 0, 0, block.num_edges()]


@each_write
def test_formats_share_no_memory(device, write):
    def story(g):
        sums(g)
        write(g.edges()[0], [2, 2, 2])
        before = sums(g), dgl.ops.copy_u(g, X.to(g.device))
        write(g.adj_tensors("csc")[1], [1, 1, 0])
        return before, sums(g), g.edges()

    assert_same(story(dgl.graph(ends("cpu")).to(device)), story(dgl.graph(ends("cpu"))))


@pytest.mark.parametrize(
    "copy", [lambda g: g.formats("csc"), lambda g: g.formats("csr"), lambda g: g.int(), lambda g: dgl.batch([g])]
)
def test_a_copy_keeps_its_edges(device, copy):
    g = dgl.graph(ends("cpu")).to(device)
    made = copy(g)
    for ids in g.edges():
        ids.zero_()
    assert sums(made.formats(["csc"])) == [11, 100, 0]


def test_removing_edges_copies_the_other_relations(device):
    g = typed_graph().to(device)
    before = [ids.clone() for ids in g.edges(etype="sold")]
    dgl.remove_edges(g, [0], "like").edges(etype="sold")[0].zero_()
    assert_same(g.edges(etype="sold"), before)


@each_write
def test_a_graph_of_nothing_but_a_coo_sees_every_write(device, write):
    def uses(g):
        (block,) = sampler(g, [-1]).sample(g, g.nodes())[2]
        return sums(g), g.in_degrees(), g.has_edges_between(0, 2), block.in_degrees()

    def story(place):
        g = dgl.graph(pair := ends(place)).formats("coo")
        before = uses(g)
        write(pair[1], [2, 0, 1])
        return before, uses(g)

    assert story(device)[1][0] == [10, 100, 1]
    assert_same(story(device), story("cpu"))


@each_write
@pytest.mark.parametrize(
    ("name", "query"),
    [("csr", lambda g, node: g.edge_ids(0, node) == 0), ("csc", lambda g, node: g.has_edges_between(node, 0))],
)
def test_queries_see_a_write_to_a_given_matrix(device, name, query, write):
    for place in ("cpu", device):
        indptr, indices = torch.tensor([0, 1, 2, 3]).to(place), torch.tensor([0, 0, 1]).to(place)
        g = dgl.graph((name, (indptr, indices, indices[:0])), num_nodes=3)
        for neighbor in (0, 2):
            write(indices, [neighbor, 0, 1])
            assert query(g, neighbor)


@each_write
def test_sorted_pairs_and_round_trips_see_a_write(device, lenient, write):
    g = dgl.graph(pair := ends(device))
    for destinations, between in (([0, 0, 1], []), ([2, 0, 1], [0])):
        write(pair[1], destinations)
        assert g.edge_ids([0], [2], return_uv=True)[2].tolist() == between
        assert dgl.sort_csr_by_tag(g, g.nodes() * 0).adj_tensors("csr")[1].tolist() == destinations


@each_write
def test_relations_that_are_summed_together_see_a_write_to_their_matrices(device, write):
    for place in ("cpu", device):
        indptr, indices = torch.tensor([0] + [1] * 50).to(place), torch.tensor([1]).to(place)
        matrix = ("csc", (indptr, indices, indices[:0]))
        g = dgl.heterograph({("n", name, "n"): matrix for name in "rst"}, {"n": 50})
        g.ndata["x"] = torch.arange(50.0).to(place)[:, None]
        for source in (1, 7):
            write(indices, [source])
            g.update_all(fn.copy_u("x", "m"), fn.sum("m", "y"))
            assert g.ndata["y"][0].item() == 3 * source


@pytest.mark.parametrize("prob", [None, "w"])
@pytest.mark.parametrize("fanout", [-1, 40])
@pytest.mark.parametrize("name", ["coo", "csc"])
def test_a_degree_that_outgrew_its_bound(kernel_device, name, fanout, prob):
    nodes = torch.arange(1500).to(kernel_device)
    g = dgl.graph((nodes, nodes.clone()))
    g.edata["w"] = torch.ones(1500).to(kernel_device)
    if name == "coo":
        WRITES[".data"](g.edges()[1], [0] * 1500)
    else:
        sampler(g, [fanout]).sample(g, nodes[:2])
        WRITES[".data"](g.adj_tensors("csc")[0], [0] + [1500] * 1500)
    (block,) = dgl.dataloading.NeighborSampler([fanout], prob=prob).sample(g, nodes[:2])[2]
    assert block.in_degrees().tolist() == [1500 if fanout < 0 else fanout, 0]
    assert dgl.ops.copy_e_sum(g, g.edata["w"])[:2].tolist() == [1500, 0]
    if name == "coo":
        assert_same(dgl.ops.edge_softmax(g, g.edata["w"]) * 1500, torch.ones(1500), tolerance=1e-4)


@each_write
def test_a_write_that_gives_every_node_an_edge_is_no_error(device, write):
    g, layer = dgl.graph(ends("cpu")).to(device), dgl.nn.GraphConv(1, 1, "none", weight=False, bias=False)
    write(g.edges()[1], [2, 0, 1])
    assert layer(g, X.to(device)[:, None]).flatten().tolist() == [10, 100, 1]


@pytest.mark.parametrize("use", [lambda g: g, lambda g: dgl.batch([g])])
def test_a_write_that_leaves_a_node_without_edges_is_an_error(device, use):
    g = dgl.graph(([0, 1, 2], [0, 1, 2])).to(device)
    g.edges()[1][2] = 0
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        dgl.nn.GraphConv(1, 1).to(device)(use(g), X.to(device)[:, None])


def test_reading_the_edges_costs_a_layer_no_wait(kernel_device, monkeypatch):
    host, layer = dgl.add_self_loop(random_graph()), dgl.nn.GATConv(4, 2, 2).to(kernel_device)
    with our_waits(kernel_device, monkeypatch) as found:
        g = host.to(kernel_device)
        for _ in range(2):
            g.edges()
            layer(g, g.ndata["x"]).sum().backward()
            g.adj_tensors("csc")
    assert found == []


READOUTS = {
    "sum": lambda g: dgl.sum_nodes(g, "x"),
    "mean": lambda g: dgl.mean_nodes(g, "x"),
    "softmax": lambda g: dgl.softmax_nodes(g, "x"),
    "broadcast": lambda g: dgl.broadcast_nodes(g, g.ndata["x"][:2]),
    "top rows": lambda g: dgl.topk_nodes(g, "x", 2, sortby=0),
    "top values": lambda g: dgl.topk_nodes(g, "x", 2, descending=False),
    "SortPooling": lambda g: dgl.nn.SortPooling(2)(g, g.ndata["x"]),
    "unbatch": dgl.unbatch,
    "slice_batch": lambda g: dgl.slice_batch(g, 1),
    "batch": lambda g: dgl.sum_nodes(dgl.batch([g, g]), "x"),
    "remove_edges": lambda g: dgl.remove_edges(g, [2]).batch_num_edges(),
}


@each_write
@pytest.mark.parametrize("name", READOUTS)
def test_a_write_to_the_sizes_of_a_batch(device, name, write):
    def story(g):
        before = READOUTS[name](g)
        write(g.batch_num_nodes(), [6, 2])
        write(g.batch_num_edges(), [3, 1])
        return before, READOUTS[name](g)

    host = dgl.batch([dgl.graph(([0, 2], [1, 3]))] * 2)
    host.ndata["x"] = torch.arange(24.0).view(8, 3) * torch.tensor([1, -1, 2])
    assert_same(story(host.to(device)), story(host))


@each_write
def test_a_typed_layer_sees_new_types_and_does_not_wait(kernel_device, monkeypatch, write):
    tune(monkeypatch, kernel_device, matrix_worth_a_copy=0)
    tune(monkeypatch, kernel_device, product_worth_a_call=0)
    layer, x = dgl.nn.TypedLinear(3, 2, 3).to(kernel_device), torch.randn(5, 3).to(kernel_device)
    layer(x, types := torch.tensor([0, 0, 1, 2, 2]).to(kernel_device))
    write(types, [2, 1, 1, 1, 0])
    assert_same(layer(x, types), (x[:, None] @ layer.W[types]).squeeze(1))
    with our_waits(kernel_device, monkeypatch) as found:
        layer(x, types).sum().backward()
    assert found == []
