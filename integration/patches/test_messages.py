"""Message passing through DGL: as stock where that is right, and right where it is not."""

import math

import dgl
import dgl.function as fn
import pytest
import torch
from dgl import ops

from dgl_hip_ops import runtime
from integration.helpers import assert_same, random_graph, star, typed_graph


def with_gradients(call, g, *inputs):
    leaves = [value.to(g.device).detach().requires_grad_() for value in inputs]
    out = call(g, *leaves)
    parts = list(out.values()) if isinstance(out, dict) else [out]
    return out, torch.autograd.grad(sum(part.sin().sum() for part in parts), leaves)


def assert_like_stock(call, g, device, *inputs):
    assert_same(with_gradients(call, g.to(device), *inputs), with_gradients(call, g, *inputs), device, 1e-4)


@pytest.mark.parametrize("shapes", [((), ()), ((3, 1), (1, 2)), ((2, 4), ())])
@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
def test_gspmm_matches_stock(kernel_device, op, reducer, shapes):
    lhs, rhs = torch.randn(30, *shapes[0]), torch.rand(200, *shapes[1]) + 1
    assert_like_stock(lambda g, x, y: ops.gspmm(g, op, reducer, x, y), random_graph(), kernel_device, lhs, rhs)


@pytest.mark.parametrize("targets", ["uv", "ve", "eu", "uu"])
@pytest.mark.parametrize("op", ["sub", "mul", "div", "dot"])
@pytest.mark.parametrize("formats", ["coo", "csr", "csc"])
@pytest.mark.parametrize("rhs_shape", [(2, 3), (3,)])
def test_gsddmm_matches_stock_in_any_format(kernel_device, op, targets, formats, rhs_shape):
    rows = [200 if target == "e" else 30 for target in targets]
    lhs, rhs = torch.rand(rows[0], 2, 3) + 1, torch.rand(rows[1], *rhs_shape) + 1

    def call(g, x, y):
        return ops.gsddmm(g if g.device.type == "cpu" else g.formats(formats), op, x, y, *targets)

    assert_like_stock(call, random_graph(), kernel_device, lhs, rhs)


@pytest.mark.parametrize("options", [{}, {"norm_by": "src"}, {"eids": torch.arange(0, 200, 2)}])
@pytest.mark.parametrize("formats", ["coo", "csr"])
def test_edge_softmax_matches_stock(kernel_device, options, formats):
    def call(g, logits):
        if g.device.type == "cpu":
            return ops.edge_softmax(g, logits.T.contiguous(), **options)
        return ops.edge_softmax(
            g.formats(formats),
            logits.T,
            **{key: value.to(g.device) if key == "eids" else value for key, value in options.items()},
        )

    assert_like_stock(call, random_graph(), kernel_device, torch.randn(3, 100 if "eids" in options else 200))


@pytest.mark.parametrize("reducer", [None, "sum", "mean", "max", "min"])
@pytest.mark.parametrize("name", ["copy_u", "copy_e", "u_mul_e", "e_div_u", "v_sub_u", "u_dot_v", "e_add_v"])
def test_built_in_functions_match_stock_on_a_bipartite_graph(kernel_device, name, reducer):
    """Some destinations have no edges."""
    host = dgl.heterograph({("a", "to", "b"): tuple(torch.randint(20, (2, 90)))}, {"a": 20, "b": 25})
    message = getattr(fn, name)(*["x"] * name.count("_"), "m")

    def call(g, u, v, e):
        with g.local_scope():
            g.srcdata["x"], g.dstdata["x"], g.edata["x"] = u, v, e
            if reducer is None:
                g.apply_edges(message)
            else:
                g.update_all(message, getattr(fn, reducer)("m", "m"))
            out = (g.dstdata if reducer else g.edata)["m"]
        assert not (g.srcdata or g.dstdata or g.edata)
        return out + 0 * (u.sum() + v.sum() + e.sum())

    assert_like_stock(call, host, kernel_device, torch.rand(20, 3) + 1, torch.rand(25, 2, 3), torch.rand(90, 1))


def test_a_scope_is_left_as_it_was_found_and_misfits_are_refused(device):
    g = random_graph().to(device)
    x = g.ndata["x"]
    with pytest.raises(dgl.DGLError, match="Got 5 and 30"), g.local_scope():
        g.ndata["x"] = x + 1
        g.ndata["y"] = x[:5]
    with pytest.raises(dgl.DGLError, match="on device cpu"):
        g.edata["w"] = torch.ones(200)
    with pytest.raises(dgl.DGLError, match="output field of the message"):
        g.update_all(fn.copy_u("x", "m"), fn.sum("other", "y"))
    with pytest.raises(KeyError, match="absent"):
        g.apply_edges(fn.copy_u("absent", "m"))
    assert g.ndata["x"] is x
    assert g.node_attr_schemes() == random_graph().node_attr_schemes()


def test_user_defined_functions_match_stock(kernel_device):
    def call(g, x):
        g.ndata["h"] = x
        g.update_all(
            lambda edges: {"m": edges.src["h"] * edges.dst["h"]},
            lambda nodes: {"h": nodes.mailbox["m"].cumsum(1).mean(1)},
        )
        g.pull([1, 5], fn.copy_u("h", "m"), fn.sum("m", "h"))
        g.apply_edges(fn.u_add_v("h", "h", "e"), [3, 4])
        return g.edata["e"]

    assert_like_stock(call, random_graph(), kernel_device, torch.randn(30, 2))


def over_all_relations(g, message, reducer, x, w):
    """And what that should be: the same on the homogeneous graph."""
    g = g.local_var()
    g.ndata["x"] = dict(zip(g.ntypes, x.split([12, 20]), strict=True))
    g.edata["w"] = dict(zip(g.canonical_etypes, w.split([g.num_edges(etype) for etype in g.etypes]), strict=True))
    g = dgl.to_homogeneous(g, ["x"], ["w"]) if g.device.type == "cpu" else g
    g.update_all(message, reducer)
    return g.ndata["y"] if g.is_homogeneous else torch.cat(list(g.ndata["y"].values()))


@pytest.mark.parametrize(
    "message", [fn.copy_u("x", "m"), fn.u_mul_e("x", "w", "m"), fn.copy_e("w", "m"), fn.u_dot_v("x", "x", "m")]
)
@pytest.mark.parametrize("reducer", [fn.sum("m", "y"), fn.max("m", "y"), fn.min("m", "y")])
def test_all_relations_at_once_with_an_empty_one(kernel_device, message, reducer):
    def call(g, x, w):
        return over_all_relations(g, message, reducer, x, w) + 0 * (x.sum() + w.sum())

    assert_like_stock(call, typed_graph(), kernel_device, torch.randn(32, 4), torch.randn(150, 1))


def test_all_relations_of_a_sampled_block(kernel_device):
    g = typed_graph().to(kernel_device)
    (block,) = dgl.dataloading.NeighborSampler([3]).sample(
        g, {"item": g.nodes("item")[:5], "user": g.nodes("user")[:2]}
    )[2]
    block.update_all(fn.copy_u("x", "m"), fn.sum("m", "y"))
    block.apply_edges(fn.u_dot_v("x", "x", "score"))
    block.multi_update_all({etype: (fn.copy_u("x", "m"), fn.sum("m", "z")) for etype in block.etypes}, "sum")
    assert_same(block.dstdata["y"], block.dstdata["z"])
    src, dst = block.edges(etype="buys")
    assert_same(
        block.edges["buys"].data["score"][:, 0],
        (block.srcdata["x"]["user"][src] * block.dstdata["x"]["item"][dst]).sum(1),
    )


def softmax_over_types(g, logits):
    parts = dict(zip(g.canonical_etypes, logits.split([g.num_edges(etype) for etype in g.etypes]), strict=True))
    return torch.cat(list(ops.edge_softmax(g, parts).values()))


def test_edge_softmax_across_relations_with_an_empty_one(kernel_device):
    def call(g, logits):
        return (
            ops.edge_softmax(dgl.to_homogeneous(g), logits) if g.device.type == "cpu" else softmax_over_types(g, logits)
        )

    assert_like_stock(call, typed_graph(), kernel_device, torch.randn(150, 2))


SECOND_ORDER = {
    "softmax across relations": (softmax_over_types, [(150, 1)]),
    "max across relations": (
        lambda g, x, w: over_all_relations(g, fn.u_mul_e("x", "w", "m"), fn.max("m", "y"), x, w),
        [(32, 2), (150, 1)],
    ),
    "sum across relations": (
        lambda g, x, w: over_all_relations(g, fn.u_mul_e("x", "w", "m"), fn.sum("m", "y"), x, w),
        [(32, 2), (150, 1)],
    ),
    "edge_softmax": (lambda g, logits: ops.edge_softmax(g["buys"], logits), [(70, 2)]),
    "u_dot_v": (lambda g, x: ops.u_dot_v(g["like"], x, x), [(12, 3)]),
    "segment max": (lambda g, x: ops.segment_reduce(g.in_degrees(etype="like"), x, "max").square(), [(30, 2)]),
    "segment_softmax": (lambda g, x: ops.segment_softmax(g.in_degrees(etype="like"), x), [(30, 2)]),
    "segment_mm": (lambda g, a, b: ops.segment_mm(a, b, g.in_degrees(etype="sold")), [(50, 2), (20, 2, 3)]),
    "gather_mm": (lambda g, a, b: ops.gather_mm(a, b, idx_b=g.edges(etype="like")[0]), [(30, 2), (12, 2, 3)]),
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_derivatives(kernel_device, name):
    (call, shapes), g = SECOND_ORDER[name], typed_graph().to(kernel_device)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(
        lambda *values: call(g, *(value.to(g.device) for value in values)).cpu(), inputs, fast_mode=True
    )


@pytest.mark.parametrize("types", [3, 40])
def test_typed_products_match_stock(kernel_device, types):
    rows, matrices, kinds = torch.randn(300, 5), torch.randn(types, 5, 7), (torch.rand(300) ** 3 * (types - 1)).long()
    g = random_graph()
    assert_like_stock(
        lambda g, a, b: ops.segment_mm(a, b, kinds.bincount(minlength=types)), g, kernel_device, rows, matrices
    )
    assert_like_stock(lambda g, a, b: ops.gather_mm(a, b, idx_b=kinds.to(g.device)), g, kernel_device, rows, matrices)


def test_nodes_without_messages(kernel_device):
    g, x = star(2, kernel_device), torch.tensor([9.0, -3, -5], device=kernel_device, requires_grad=True)
    out = ops.copy_u_max(g, x)
    out.backward(torch.ones_like(out))
    assert (out.tolist(), x.grad.tolist()) == ([-3, -math.inf, -math.inf], [0, 1, 0])
    assert (ops.copy_u_min(g, x).tolist(), ops.copy_u_mean(g, x).tolist()) == ([-5, math.inf, math.inf], [-4, 0, 0])
    g.ndata["x"] = x
    g.update_all(fn.copy_u("x", "m"), fn.max("m", "y"))
    assert g.ndata["y"].tolist() == [-3, 0, 0]


def test_ties_go_to_the_first_edge_and_nan_to_none(kernel_device):
    x = torch.tensor([[0, 0], [1, math.nan], [1, math.nan]], device=kernel_device, requires_grad=True)
    out = ops.copy_u_max(star(2, kernel_device), x)[0]
    out.backward(torch.ones_like(out))
    assert (out.tolist(), x.grad.tolist()) == ([1, -math.inf], [[0, 0], [1, 0], [0, 0]])


def test_no_edges_and_no_width(kernel_device):
    g, x = (
        dgl.graph(([], []), num_nodes=2).to(kernel_device),
        torch.ones(2, 3, device=kernel_device, requires_grad=True),
    )
    scores = ops.edge_softmax(g, ops.u_add_v(g, x, x))
    outs = [ops.copy_u_mean(g, x), ops.copy_u_max(g, x), ops.copy_e_max(g, scores)]
    sum(outs).sum().backward()
    assert scores.shape == (0, 3)
    assert_same([*outs, x.grad], [torch.zeros(2, 3)] * 4)
    assert ops.copy_u_sum(star(1, kernel_device), x[:, :0]).shape == (2, 0)


def test_precision(kernel_device):
    def full(value, *shape, dtype):
        return torch.full(shape, value, dtype=dtype, device=kernel_device)

    for count, dtype in ((4096, torch.float16), (600, torch.bfloat16)):
        g, ones = star(count, kernel_device).formats("coo"), full(1, count + 1, dtype=dtype)
        assert (ops.copy_u_sum(g, ones)[0].item(), ops.copy_u_mean(g, ones)[0].item()) == (count, 1)
        assert ops.segment_reduce(g.in_degrees(), ones[1:])[0].item() == count
    g, long, tiny = star(1, kernel_device), full(1, 2, 1000, dtype=torch.bfloat16), full(1e-40, 2, dtype=torch.float32)
    assert (ops.u_dot_v(g, long, long).item(), ops.u_div_v(g, tiny, tiny).item()) == (1000, 1)


def test_autocast_follows_dgls_rule_for_cuda(kernel_device):
    g, x = star(2, kernel_device), torch.ones(3, 2, device=kernel_device, requires_grad=True)
    torch.set_autocast_enabled("cuda", True)
    try:
        outs = [
            ops.u_mul_e_sum(g, x, x[1:].bfloat16()),
            ops.edge_softmax(g, x[1:]),
            ops.segment_reduce(g.in_degrees(), x[1:]),
            ops.u_add_v(g, x.double(), x.double()),
        ]
    finally:
        torch.set_autocast_enabled("cuda", False)
    outs[0].sum().backward()
    assert [out.dtype for out in outs] + [x.grad.dtype] == [torch.float16] * 3 + [torch.float64, torch.float32]


def test_formats_built_during_inference_serve_training(kernel_device):
    g, x = random_graph().to(kernel_device), torch.ones(30, 2, device=kernel_device, requires_grad=True)
    if kernel_device.type == "cuda":  # the simulated device has no inference mode
        with torch.inference_mode():
            ops.copy_u_sum(g, x)
    ops.copy_u_sum(g, x)[g.adj_tensors("csc")[1]].sum().backward()
    assert x.grad.sum() > 0


BAD_CALLS = [
    (lambda g, x: ops.u_mul_e_sum(g, x.double(), x[1:]), "torch.float64 and torch.float32"),
    (lambda g, x: ops.copy_u_sum(g, x.long()), "torch.int64"),
    (lambda g, x: ops.copy_u_sum(g, x.bool()), "torch.bool"),
    (lambda g, x: ops.copy_u_sum(g, x[1:]), "must have 3 rows"),
    (lambda g, x: ops.copy_u_sum(g, x.cpu()), "is on cpu"),
    (lambda g, x: ops.copy_u_sum(g.cpu(), x), "on the CPU"),
    (lambda g, x: ops.u_add_e_sum(g, x.view(3, 3, 2), x[1:, :3]), "do not broadcast"),
    (lambda g, x: ops.u_dot_v(g, x, x[:, :1]), "equal last axes"),
    (lambda g, x: ops.edge_softmax(g, x), "logits must have 2 rows"),
    (lambda g, x: ops.edge_softmax(g, x[1:], norm_by="source"), "'source'"),
    (lambda g, x: ops.edge_softmax(g, x[2:], eids=g.nodes()[2:]), "holds 2"),
    (lambda g, x: ops.segment_reduce(g.in_degrees(), x), "sum to 2"),
    (lambda g, x: ops.segment_reduce(g.in_degrees() + 1, x), "sum to 5"),
    (lambda g, x: ops.segment_reduce(g.nodes() * 2 - 1, x), "holds -1"),
    (lambda g, x: ops.segment_reduce([3], x), "must be a tensor"),
    (lambda g, x: ops.segment_reduce(g.nodes().float(), x), "torch.float32"),
    (lambda g, x: ops.segment_reduce(g.nodes(), x, "median"), "'median'"),
    (lambda g, x: ops.segment_mm(x, x.view(1, 6, 3), torch.tensor([2])), "sum to the 3 rows"),
    (lambda g, x: ops.gather_mm(x, x.view(1, 6, 3), idx_b=g.nodes()), "idx_b holds 2"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_bad_input_is_named_and_harmless(kernel_device, call, message):
    g, x = star(2, kernel_device), torch.ones(3, 6, device=kernel_device)
    with pytest.raises(dgl.DGLError, match=message):
        call(g, x)
    assert ops.copy_u_sum(g, x).sum().item() == 12


def test_a_small_graph_knows_its_maximum_degrees_from_the_start(kernel_device):
    (edges,) = star(300, kernel_device)._graph.graph.relations
    assert [edges.csr(side).max_degree for side in (0, 1)] == [1, 300]


def test_a_hub_is_summed_in_the_same_order_once_its_degree_is_known(kernel_device, monkeypatch):
    driver = runtime.driver(kernel_device)
    monkeypatch.setattr(driver, "properties", driver.properties._replace(resident_threads=1 << 18))  # many chunks
    g, x = star(270_000, kernel_device), torch.randn(270_001, 8).to(kernel_device)
    first = dgl.ops.copy_u_sum(g, x)[0].tolist()
    assert g._graph.graph.relations[0].max_degree(1) == 270_000
    assert dgl.ops.copy_u_sum(g, x)[0].tolist() == first


@pytest.mark.parametrize(("reducer", "sign"), [(fn.max, 1), (fn.min, -1)])
@pytest.mark.parametrize("on", ["device", "kernel_device"])
def test_update_all_turns_an_infinite_extreme_into_zero_without_a_gradient(request, on, reducer, sign):
    device = request.getfixturevalue(on)
    g = dgl.graph(([0, 1, 1, 2, 3], [0, 0, 1, 2, 3]), num_nodes=5).to(device)
    x = (sign * torch.tensor([math.inf, 1, -math.inf, 6e4, 0])).half().to(device).requires_grad_()
    g.ndata["x"], g.edata["w"] = x, torch.full((5,), 2.0).half().to(device)
    g.update_all(fn.u_mul_e("x", "w", "m"), reducer("m", "y"))  # node 3 overflows only as it is stored
    g.ndata["y"].sum().backward()
    assert (g.ndata["y"].tolist(), x.grad.tolist()) == ([0, 2 * sign, 0, 0, 0], [0, 2, 0, 0, 0])
