"""dgl.sparse, each case beside the same work through dgl.ops. A row of the matrix is a destination."""

import dgl
import torch
from dgl import ops

from integration.benchmarks.cases import Case, assert_near, features, workload

HEADS = 4


def spmm(g, adjacency):
    x, weights = features(g, g.num_nodes(), 64), features(g, g.num_edges())
    a = dgl.sparse.val_like(adjacency, weights)
    return lambda: a @ x, lambda: ops.u_mul_e_sum(g, x, weights)


def bspmm(g, adjacency):
    x, weights = features(g, g.num_nodes(), HEADS, 16), features(g, g.num_edges(), HEADS, 1)
    a, heads_last = dgl.sparse.val_like(adjacency, weights.squeeze(2)), x.mT.contiguous()
    return lambda: dgl.sparse.bspmm(a, heads_last).mT, lambda: ops.u_mul_e_sum(g, x, weights)


def sddmm(g, adjacency):
    x, y, weights = features(g, g.num_nodes(), 64), features(g, g.num_nodes(), 64), features(g, g.num_edges())
    a, columns = dgl.sparse.val_like(adjacency, weights), y.T
    return lambda: dgl.sparse.sddmm(a, x, columns).val, lambda: ops.u_dot_v(g, y, x).squeeze(1) * weights


def softmax(g, adjacency):
    logits = features(g, g.num_edges(), HEADS)
    a = dgl.sparse.val_like(adjacency, logits)
    return lambda: a.softmax().val, lambda: ops.edge_softmax(g, logits)


def row_sums(g, adjacency):
    weights = features(g, g.num_edges())
    a = dgl.sparse.val_like(adjacency, weights)
    return lambda: a.sum(1), lambda: ops.copy_e_sum(g, weights)


def attention(g, adjacency):
    """Each side has the heads where its API wants them: last for dgl.sparse, second for dgl.ops."""
    heads_second = features(g, g.num_nodes(), HEADS, 16).requires_grad_()
    heads_last = heads_second.detach().mT.contiguous().requires_grad_()
    logits = features(g, g.num_edges(), HEADS).requires_grad_()

    def with_sparse():
        out = dgl.sparse.bspmm(dgl.sparse.val_like(adjacency, logits).softmax(), heads_last)
        return torch.autograd.grad(out.square().sum(), (logits, heads_last))[0]

    def with_ops():
        out = ops.u_mul_e_sum(g, heads_second, ops.edge_softmax(g, logits).unsqueeze(2))
        return torch.autograd.grad(out.square().sum(), (logits, heads_second))[0]

    return with_sparse, with_ops


PAIRS = {
    "spmm 64": spmm,
    "bspmm 4x16": bspmm,
    "sddmm 64": sddmm,
    "softmax 4": softmax,
    "sum": row_sums,
    "attention 4x16 forward and backward": attention,
}


@workload(
    "dgl.sparse",
    {f"sparse {name}": (pair,) for name, pair in PAIRS.items()},
    ("arxiv", "reddit"),
    ("dgl.ops",),
    turns=5,
)
def same_work(g, pair):
    run, with_ops = pair(g, g.adj().T)
    return Case(run, lambda result: assert_near(result, with_ops()), lambda _: with_ops)
