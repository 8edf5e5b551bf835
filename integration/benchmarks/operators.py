"""Format conversion, message passing and segment reductions. Large results are checked at some nodes."""

import dgl
import torch
from dgl import ops

from integration.benchmarks.cases import Case, assert_near, features, scaled, workload
from integration.benchmarks.sampling import LARGE_GRAPHS

GROUP, GRAPHS = "Operators", (*LARGE_GRAPHS, "mesh", "hub")


def some_nodes(g):
    """Each with its in-edges, found without the formats under test."""
    for node in (*g.edges()[1][:4].tolist(), g.num_nodes() // 2):
        yield node, (g.edges()[1] == node).nonzero().flatten()


@workload(GROUP, {"coo_to_csc int64": (torch.int64,), "coo_to_csc int32": (torch.int32,)}, LARGE_GRAPHS, ("torch",))
def conversion(g, idtype):
    src, dst = (ids.to(idtype) for ids in g.edges())

    def with_torch():
        rows, order = dst.sort(stable=True)
        return (
            torch.searchsorted(rows, torch.arange(g.num_nodes() + 1, dtype=idtype, device=g.device)),
            src[order],
            order,
        )

    def check(result):
        assert all(
            torch.equal(actual.long(), expected.long()) for actual, expected in zip(result, with_torch(), strict=True)
        )

    return Case(lambda: dgl.graph((src, dst), num_nodes=g.num_nodes()).adj_tensors("csc"), check, lambda _: with_torch)


@workload(GROUP, {"copy_u_sum 128 bf16": ("sum", 128, torch.bfloat16), "copy_u_max 128": ("max", 128)}, GRAPHS)
@workload(GROUP, {f"copy_u_sum {width}": ("sum", width) for width in (1, 16, 47, 128)}, GRAPHS, ("torch",))
def copy_and_reduce(g, reducer, width, dtype=torch.float32):
    x = features(g, g.num_nodes(), width, dtype=dtype)

    def check(out):
        for node, edges in some_nodes(g):
            rows = x[g.edges()[0][edges]].double()
            assert_near(out[node], rows.sum(0) if reducer == "sum" else rows.amax(0))

    def with_torch(_):
        matrix = torch.sparse_csr_tensor(*g.adj_tensors("csc")[:2], x.new_ones(g.num_edges()), (g.num_nodes(),) * 2)
        return lambda: matrix @ x

    moved = (g.num_edges() + g.num_nodes()) * (x[0].nbytes + 8)
    return Case(lambda: ops.gspmm(g, "copy_lhs", reducer, x, None), check, with_torch, moved)


@workload(GROUP, {"u_mul_e_sum 4x32": ()}, GRAPHS)
def weighted_sum(g):
    x, weights = features(g, g.num_nodes(), 4, 32), features(g, g.num_edges(), 4, 1)

    def check(out):
        for node, edges in some_nodes(g):
            assert_near(out[node], (x[g.edges()[0][edges]].double() * weights[edges]).sum(0))

    return Case(lambda: ops.u_mul_e_sum(g, x, weights), check, None, g.num_edges() * (512 + 16 + 16) + x.nbytes)


@workload(GROUP, {"u_dot_v 4x32": ("dot", 32), "u_add_v 4": ("add", 1)}, GRAPHS)
def on_edges(g, op, width):
    x, (src, dst) = features(g, g.num_nodes(), 4, width), (ids[::101] for ids in g.edges())

    def check(out):
        assert_near(out[::101], (x[src] * x[dst]).sum(2, keepdim=True) if op == "dot" else x[src] + x[dst])

    return Case(lambda: ops.gsddmm(g, op, x, x), check, None, g.num_edges() * (32 + (512 if op == "dot" else 32)))


@workload(GROUP, {"edge_softmax 4": ()}, GRAPHS)
def softmax(g):
    logits = features(g, g.num_edges(), 4, 1)

    def check(out):
        for _, edges in some_nodes(g):
            assert_near(out[edges], logits[edges].double().softmax(0))

    return Case(lambda: ops.edge_softmax(g, logits), check, None, g.num_edges() * (3 * 16 + 16 + 32))


@workload(
    GROUP,
    {
        f"segment_{op} {kind} {width}": (op, kind, width)
        for kind in ("short", "long")
        for width in (1, 64)
        for op in ("sum", "max")
    },
    peers=("torch",),
)
def segments(device, op, kind, width):
    rows = scaled(8_000_000)
    cuts = torch.randint(rows, (rows // 32 if kind == "short" else 64,), device=device).unique()
    lengths, x = cuts.diff(prepend=cuts.new_zeros(1), append=cuts.new_full((1,), rows)), features(cuts, rows, width)

    def check(out):
        assert_near(
            out[1:9],
            torch.stack(
                [part.sum(0) if op == "sum" else part.amax(0) for part in x.tensor_split(cuts[:9].tolist())[1:9]]
            ),
        )

    return Case(
        lambda: ops.segment_reduce(lengths, x, op),
        check,
        lambda _: lambda: torch.segment_reduce(x, op, lengths=lengths, unsafe=True),
        x.nbytes,
    )
