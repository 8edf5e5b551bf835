"""Ties, values that are not finite, types, and nodes without edges, on a ragged mailbox."""

import math

import dgl
import dgl.function as fn
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dgl_hip_ops
from dgl_hip_ops.primitives.common.sparse import DST
from integration.helpers import assert_same
from integration.mailbox.helpers import EDGES, NODES, Parts, compare, reduced, uneven_graph
from integration.mailbox.test_spellings import SPELLINGS
from tests.support.device import tune

EXTREMES = {
    "max": lambda p, m, s, x: m.max(1)[0],
    "min": lambda p, m, s, x: m.min(1)[0],
    "amax": lambda p, m, s, x: m.amax(1),
}
NOT_FINITE = {
    **EXTREMES,
    "weighted": lambda p, m, s, x: (m * s).mean(1),
    "softmax": lambda p, m, s, x: (m.softmax(1) * s).sum(1),
    "log_softmax": lambda p, m, s, x: m.log_softmax(1).amax(1),
    "logsumexp": lambda p, m, s, x: m.logsumexp(1),
    "var": lambda p, m, s, x: m.var(1, unbiased=False),
}


def drawn_from(*values):
    return torch.tensor(values)[torch.randint(len(values), (EDGES, 4))]


def given_as(name):
    """Uploads a graph as a matrix whose rows are in no order of the edge ids."""

    def upload(g, device):
        rows, cols = g.edges()[:: 1 if name == "csr" else -1]
        ids = torch.randperm(EDGES)
        ids = ids[rows[ids].argsort(stable=True)]
        indptr = torch.cat([rows.new_zeros(1), rows.bincount(minlength=NODES).cumsum(0)])
        return dgl.graph((name, (indptr.to(device), cols[ids].to(device), ids.to(device))), num_nodes=NODES)

    return upload


@pytest.mark.parametrize("upload", [dgl.DGLGraph.to, given_as("csr"), given_as("csc")], ids=["coo", "csr", "csc"])
@pytest.mark.parametrize("name", EXTREMES)
def test_tied_extremes_get_torchs_gradients(kernel_device, bucketings, name, upload):
    compare(kernel_device, EXTREMES[name], m=drawn_from(1.0, 2.0), move=lambda g: upload(g, kernel_device))
    assert not bucketings


@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("name", NOT_FINITE)
def test_values_that_are_not_finite(device, bucketings, name, odd):
    g, m, seen = uneven_graph(), drawn_from(odd, 1.0, 2.0, 3.0), []
    for graph, s in [(each, torch.ones(EDGES, 1).to(each.device)) for each in (g, g.to(device))]:
        messages = m.to(graph.device, copy=True).requires_grad_()
        out = reduced(graph, None, NOT_FINITE[name], messages, s, s[:NODES])
        gradient = torch.autograd.grad(out, messages, torch.ones_like(out))[0]
        # Which of NaN and infinity a diverged row gives depends on the order of torch's sums.
        seen.append([x.where(x.isfinite(), math.nan) for x in (out, gradient)] if name == "var" else [out, gradient])
    assert_same(seen[1], seen[0], device)
    assert not bucketings


def test_a_weighted_sum_is_one_operation_on_the_messages_as_they_are(kernel_device):
    g, m = uneven_graph().to(kernel_device), torch.randn(EDGES, 4).to(kernel_device).requires_grad_()
    g.update_all(
        lambda edges: {"m": m.sin(), "s": m.sum(1, keepdim=True)},
        lambda nodes: {"y": (nodes.mailbox["s"].softmax(1) * nodes.mailbox["m"]).sum(1)},
    )
    steps = [g.ndata["y"].grad_fn, *[node for node, _ in g.ndata["y"].grad_fn.next_functions]]
    assert [step.name() for step in steps] == ["SpmmBackward", "EdgeSoftmaxBackward", "SinBackward0"]


@pytest.mark.parametrize("then", [lambda g: g, lambda g: dgl.batch([g])])
def test_a_node_that_loses_its_edges_by_a_write_gets_zeros(device, bucketings, then):
    g = dgl.graph(([0, 1], [1, 0])).to(device)
    g.ndata["x"] = torch.ones(2, 1).to(device)
    g.edges()[1].data[0] = 0
    g = then(g)
    g.update_all(fn.copy_u("x", "m"), lambda nodes: {"y": torch.cat([nodes.mailbox["m"].sum(1) + 1], 1)})
    assert g.ndata["y"].tolist() == [[3], [0]] and not bucketings


@pytest.mark.parametrize("name", ["extremes", "variances", "dense layers", "quotients", "no messages"])
def test_a_graph_whose_nodes_all_have_edges(device, bucketings, name):
    def upload(g):
        dgl.nn.GraphConv(1, 1).to(device)(g := g.to(device), torch.ones(4, 1).to(device))  # it finds that out
        assert g._graph.graph.relations[0].is_full(DST)
        return g

    compare(device, SPELLINGS[name], uneven_graph([2, 1, 4, 2]), move=upload)
    assert not bucketings


def test_equal_messages_have_a_deviation_and_a_gradient_of_zero(device, bucketings):
    m = torch.rand(4).expand(EDGES, 4) * 0.7
    compare(device, lambda p, m, s, x: m.std(1, False), m=m, orders=1, dtype=torch.float32, tolerance=0)
    assert not bucketings


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    degrees=st.lists(st.integers(0, 9), min_size=1, max_size=8).filter(any),
    idtype=st.sampled_from([torch.int32, torch.int64]),
    name=st.sampled_from(["softmax", "extremes", "heads", "bmm", "masks", "quotients", "moments", "expanded"]),
)
def test_any_degrees(device, bucketings, degrees, idtype, name):
    torch.manual_seed(sum(degrees))
    compare(device, SPELLINGS[name], uneven_graph(degrees, idtype), orders=1)
    assert not bucketings


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["mean", "extremes", "variances", "softmax", "logarithms", "by the degree"])
def test_half_types_stay(device, bucketings, dtype, name):
    compare(device, SPELLINGS[name], orders=0, dtype=dtype, tolerance=8 * torch.finfo(dtype).eps)
    assert not bucketings


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", sorted(SPELLINGS.keys() - {"counts", "masks"}))
def test_autocast_gives_the_types_of_the_buckets(device, bucketings, name):
    g, parts, seen = uneven_graph().to(device), Parts().to(device), []
    inputs = [torch.randn(shape, device=device).half() for shape in ((EDGES, 4), (EDGES, 1), (NODES, 4))]
    for is_on in (True, False):
        with torch.autocast("cuda", torch.float16), dgl_hip_ops.fuse(is_on):
            seen.append(reduced(g, parts, SPELLINGS[name], *inputs))
    assert_same(*seen, tolerance=3e-2)
    assert len(bucketings) == 1


@pytest.mark.parametrize("field", [None, "y"])
def test_initializers_fill_the_nodes_without_edges(device, bucketings, field):
    g, seen = uneven_graph(), []
    g.ndata["x"] = torch.randn(NODES, 3)
    for graph in (g, g.to(device)):
        calls = []

        def initial(shape, dtype, where, rows, calls=calls):
            calls.append([*shape, rows.start, rows.stop])
            return torch.rand(shape, dtype=dtype).to(where)

        torch.manual_seed(1)
        graph.set_n_initializer(initial, field)
        graph.update_all(fn.copy_u("x", "m"), lambda n: {"y": n.mailbox["m"].sum(1), "z": n.mailbox["m"].amax(1)})
        seen.append([dict(graph.ndata), calls])
    assert_same(seen[1], seen[0], device)
    assert not bucketings


def test_inputs_and_results_may_be_changed_before_the_backward_pass(device, bucketings):
    g, seen = uneven_graph(), []
    tensors = torch.randn(EDGES, 3), torch.randn(NODES, 3)

    def reduce(nodes):
        mean = (nodes.mailbox["w"] * nodes.mailbox["e"] * nodes.mailbox["view"]).mean(1)
        return {"y": mean, "same": mean, "z": mean * nodes.data["x"]}

    for graph in (g, g.to(device)):
        leaves = [x.to(graph.device, copy=True).requires_grad_() for x in tensors]
        graph.edata["w"], graph.ndata["x"], e = leaves[0] + 1, leaves[1] + 1, leaves[0] * 2
        graph.update_all(lambda edges, e=e: {"w": edges.data["w"], "e": e, "view": e[:, :1]}, reduce)
        for x in (graph.edata["w"], graph.ndata["x"], e, graph.ndata["y"]):
            x.mul_(3)
        seen.append([dict(graph.ndata), torch.autograd.grad((graph.ndata["y"] + graph.ndata["z"]).sum(), leaves)])
    assert_same(seen[1], seen[0], device)
    assert not bucketings


@pytest.mark.parametrize("name", ["softmax", "extremes", "variances", "heads", "dense layers"])
def test_deferred_messages(kernel_device, bucketings, monkeypatch, name):
    tune(monkeypatch, kernel_device, fuse_from_edges=0)
    g, x, parts, seen = uneven_graph(), torch.randn(NODES, 4), Parts(), []
    for graph in (g, g.to(kernel_device)):
        graph.ndata["x"] = leaf = x.to(graph.device, copy=True).requires_grad_()
        parts.to(graph.device)
        with dgl_hip_ops.fuse():
            graph.update_all(
                lambda edges: {"m": edges.src["x"] - edges.dst["x"] / 2, "s": edges.src["x"].sum(1, keepdim=True)},
                lambda nodes: {"y": SPELLINGS[name](parts, nodes.mailbox["m"], nodes.mailbox["s"], nodes.data["x"])},
            )
        seen.append([graph.ndata["y"], torch.autograd.grad(graph.ndata["y"].sin().sum(), leaf)])
    assert_same(seen[1], seen[0], kernel_device, 1e-4)
    assert not bucketings
