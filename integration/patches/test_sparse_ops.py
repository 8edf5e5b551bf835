"""dgl._sparse_ops, which programs call from their own autograd functions, and messages over joined relations."""

import dgl
import dgl.function as fn
import pytest
import torch
from dgl._sparse_ops import _gsddmm, _gspmm

from integration.helpers import assert_same, random_graph


@pytest.mark.parametrize("reducer", ["sum", "max", "min"])
@pytest.mark.parametrize("op", ["copy_lhs", "copy_rhs", "mul"])
@pytest.mark.parametrize(
    ("edges", "idtype", "node_shape", "edge_shape"),
    [
        (50, torch.int32, (2, 3), (2, 1)),
        (50, torch.int64, (), (1,)),
        (50, torch.int64, (), ()),
        (0, torch.int64, (3,), (3,)),
    ],
)
def test_gspmm(device, op, reducer, edges, idtype, node_shape, edge_shape):
    g = random_graph(30, edges, idtype)
    u, e = torch.randn(30, *node_shape, requires_grad=True), torch.randn(edges, *edge_shape)
    actual = _gspmm(g.to(device)._graph, op, reducer, u.to(device), e.to(device))
    assert not actual[0].requires_grad
    assert_same(actual, _gspmm(g._graph, op, reducer, u.detach(), e), device)


@pytest.mark.parametrize("op", ["copy_lhs", "copy_rhs", "sub", "dot"])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_gsddmm(device, op, shape):
    g, e, v = random_graph(), torch.randn(200, *shape), torch.randn(30, *shape)
    actual = _gsddmm(g.to(device)._graph, op, e.to(device), v.to(device), "e", rhs_target="v")
    assert_same(actual, _gsddmm(g._graph, op, e, v, "e", "v"), device)


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_sparse_relations_are_joined(device, reducer):
    counts, etypes = {"a": 60, "b": 7}, [(source, f"r{i}", "a") for i, source in enumerate("abababb")]
    g = dgl.heterograph({t: (torch.randint(counts[t[0]], (5,)), torch.randint(9, (5,))) for t in etypes}, counts)
    g.ndata["x"] = {name: torch.randn(count, 8) for name, count in counts.items()}
    g.edata["w"] = {etype: torch.randn(5, 1) for etype in etypes}
    on_device = g.to(device)
    for graph in (g, on_device):
        graph.update_all(fn.u_mul_e("x", "w", "m"), getattr(fn, reducer)("m", "y"))
    assert on_device._graph.graph.flattened
    assert_same(on_device.nodes["a"].data["y"], g.nodes["a"].data["y"], device)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("edges", [0, 60])
@pytest.mark.parametrize("is_sum", [False, True])
def test_products_and_sums_of_adjacency_matrices(device, is_sum, idtype, edges):
    graphs = [dgl.to_simple(random_graph(12, count, idtype), None) for count in (edges, 40)]
    weights = [torch.rand(g.num_edges()).to(device).requires_grad_() for g in graphs]

    def dense(g, values):
        return values.new_zeros(12, 12).index_put([ids.long().to(device) for ids in g.edges()], values)

    moved = [g.to(device) for g in graphs]
    moved[0].edata["w"], moved[1].edata["w"] = weights
    result = dgl.adj_sum_graph([*moved, moved[0]], "w") if is_sum else dgl.adj_product_graph(*moved, "w")
    a, b = map(dense, graphs, weights)
    found, expected = dense(result, result.edata["w"]), 2 * a + b if is_sum else a @ b
    assert (result.idtype, result.num_edges()) == (idtype, int(expected.count_nonzero()))
    assert_same(*[[x, torch.autograd.grad(x.sin().sum(), weights)] for x in (found, expected)])
