import functools
import math

import pytest
import torch

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.fused_messages import attended, examples, fused_messages, source
from dgl_hip_ops.primitives.fused_messages.passes import Output, Pass, backward_passes, for_training, quotient_of
from dgl_hip_ops.primitives.fused_messages.primitives import PRIMITIVES
from dgl_hip_ops.primitives.fused_messages.terms import SHARED, Table, apply, at_depth, number, read, where
from tests.support.device import tune
from tests.support.graphs import assert_close, laid_out, random_edges

CPU = torch.device("cpu")


def reading(dtype, *layouts):
    """A term for each (target, heads, depth)."""
    return [read(Table(slot, target, heads, dtype), depth) for slot, (target, heads, depth) in enumerate(layouts)]


def pass_of(heads, reduce, *terms, dtype=torch.float32, target=DST):
    acc_dtype = torch.promote_types(dtype, torch.float32)
    return Pass(DST, heads, tuple(Output(term, target, dtype) for term in terms), acc_dtype, reduce)


def attention(depth=32):
    """GATv2's."""
    u, v, a = reading(torch.float32, (SRC, 4, depth), (DST, 4, depth), (SHARED, 4, depth))
    return pass_of(4, "softmax", u, at_depth((u + v) * where(u + v > 0, 1, number(0)) * a, 1))


def every_primitive(dtype, rounds=True):
    u, v = reading(dtype, (SRC, 1, 2), (DST, 1, 1))
    term = where(u <= v, u / v, u - v) + (u < v)
    for op in sorted(PRIMITIVES.keys() - {"repeat", "where"}):
        is_binary = PRIMITIVES[op].gradients.__code__.co_argcount == 4
        if rounds or not op.startswith("torch."):
            term = term + (apply(op, u - 1, 0.5 if op == "elu" else v) if is_binary else apply(op, u * v))
    return pass_of(1, "sum", term, dtype=dtype)


def with_tests(dtype):
    """GINE's, as it is run for training."""
    u, e = reading(dtype, (SRC, 4, 32), (EDGE, 4, 32))
    return for_training(pass_of(4, "sum", where(u + e <= 0, 0, u + e), dtype=dtype), (True, True))[0]


def fullest(dtype):
    """As many tables as fit, which is the most pressure on the registers that the limits allow."""

    def product(count):
        terms = reading(dtype, *[(slot % 3, 1, 256) for slot in range(count)])
        return pass_of(1, "max", apply("tanh", math.prod(terms[1:], start=terms[0])), dtype=dtype)

    return [work for work in map(product, range(1, source.MAX_TABLES)) if source.fits(work)].pop()


def variants(tuning):
    forward = [attention(), quotient_of(attention()), *(work for work, *_ in examples())]
    gradients = [x for work in forward for x, _ in backward_passes(work, (True,) * 3 + (False,) * 2, (True,) * 3)]
    others = [make(dtype) for make in (every_primitive, fullest) for dtype in (torch.float32, torch.float64)]
    others += [work := with_tests(torch.bfloat16), backward_passes(work, (True, True), (True,))[0][0]]
    return [
        {"BLOCK": tuning.fused_block, "index_t": "i64", **source.parameters(work, source.shares_of(work, 32, tuning))}
        for work in forward + gradients + others
    ]


def graph_of(src, dst, num_src, num_dst, device):
    ends = (torch.as_tensor(ids).to(device) for ids in (src, dst))
    return Adjacency.from_coo(*ends, num_src, num_dst).formats((SRC, DST))


def result_of(work, *arguments):
    return attended(work, *arguments) if work.reduce == "softmax" else fused_messages(work, *arguments)[0]


def with_gradients(work, edges, tables, device):
    tables = [table.detach().to(device).requires_grad_() for table in tables]
    out = result_of(work, graph_of(*edges, device), (0.2,), *tables)
    weights = torch.arange(out.numel()).remainder(5).sub(2).view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, tables, weights)]


def by_reference(monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        patch.setattr("dgl_hip_ops.primitives.common.backend.has_kernels", lambda _: False)
        return with_gradients(*arguments, CPU)


def test_by_hand(device):
    u, e = reading(torch.float32, (SRC, 1, 1), (EDGE, 1, 1))
    tables = torch.tensor([1.0, 5], device=device), torch.tensor([0, 9, math.log(3)], device=device)
    graph = graph_of([0, 1, 1], [0, 2, 0], 2, 3, device)
    means = attended(pass_of(1, "softmax", u * number(0), e), graph, (2.0,), *tables)
    assert means.flatten().tolist() == pytest.approx([2 * (0.25 * 1 + 0.75 * 5), 0, 2 * 5])


def test_extreme_scores_give_what_torch_does(device):
    inf = math.inf
    scores = torch.tensor(
        [(3e38, 3e38), (-1e9, -1e9), (-inf, -3e38), (-inf, -inf), (inf, 1), (math.nan, 1), (1, math.nan)]
    )
    u, e = reading(torch.float32, (SRC, 1, 1), (EDGE, 1, 1))
    graph, values = graph_of([0, 1] * 7, torch.arange(14) // 2, 2, 7, device), torch.tensor([1.0, 5])
    work = pass_of(1, "softmax", u * number(0), e)
    assert_close(
        attended(work, graph, (1.0,), values.to(device), scores.to(device)).flatten(), scores.softmax(1) @ values
    )


@pytest.mark.parametrize(("depth", "dtype"), [(24, torch.float32), (132, torch.float32), (16, torch.bfloat16)])
def test_the_backward_passes_find_the_forward_passs_scores_to_the_bit(kernel_device, depth, dtype):
    """The scores are so large that one edge of each row has all the weight, and a last bit would overflow it."""
    k, q = reading(torch.float32, (SRC, 2, depth), (DST, 2, depth))
    work = pass_of(2, "softmax", read(Table(2, SRC, 2, dtype), depth), at_depth(k * q, 1) * number(0))
    src, dst = torch.arange(40) % 10, torch.arange(40) // 5
    tables = [torch.randn(10, 2, depth) * 1e5, torch.randn(8, 2, depth) * 1e5, torch.randn(10, 2, depth).to(dtype)]
    found = with_gradients(work, (src, dst, 10, 8), tables, kernel_device)
    best = src.view(8, 5).gather(1, (tables[0][src] * tables[1][dst]).sum(2).view(8, 5, 2).argmax(1))
    out = tables[2].requires_grad_().gather(0, best[:, :, None].expand(-1, -1, depth))
    (of_values,) = torch.autograd.grad(out, tables[2], torch.arange(out.numel()).remainder(5).sub(2).view_as(out))
    expected = out.float(), torch.zeros_like(tables[0]), torch.zeros_like(tables[1]), of_values
    torch.testing.assert_close([x.cpu() for x in found], list(expected), rtol=0, atol=0)


@pytest.mark.parametrize("special", [0, math.inf, -math.inf, math.nan])
def test_a_shared_maximum_is_torchs_also_in_a_hub(kernel_device, special):
    (_, dst, *_), (e,) = (edges := random_edges(1500, 9, 300, "hub")), reading(torch.float32, (EDGE, 1, 3))
    values = torch.randint(-3, 2, (1500, 1, 3)).float()
    values[::7, :, 1] = special
    found = with_gradients(pass_of(1, "amax", e), edges, [values], kernel_device)
    index = dst.long()[:, None, None].expand_as(values.requires_grad_())
    out = torch.zeros(300, 1, 3).scatter_reduce(0, index, values, "amax", include_self=False)
    expected = out, *torch.autograd.grad(out, values, torch.arange(900.0).remainder(5).sub(2).view_as(out))
    torch.testing.assert_close([x.cpu() for x in found], expected, equal_nan=True)


@pytest.mark.parametrize("sweeps", [{}, {"sweep_from_bytes": 0, "sweep_bytes": 2}], ids=["at once", "in sweeps"])
def test_hubs_are_merged_in_two_levels_and_repeat_exactly(kernel_device, sweeps, monkeypatch):
    tune(monkeypatch, kernel_device, merge_run_bits=1, second_merge_from_chunks=2, **sweeps)
    edges, work = random_edges(1500, 9, 7, "hub"), attention(6)
    tables = torch.randn(9, 4, 6), torch.randn(7, 4, 6), laid_out(torch.randn(4, 6), "offset")
    found = with_gradients(work, edges, tables, kernel_device)
    assert all(map(torch.equal, found, with_gradients(work, edges, tables, kernel_device)))
    for actual, expected in zip(found, by_reference(monkeypatch, work, edges, tables), strict=True):
        assert_close(actual, expected, torch.float16)


def test_heads_deeper_than_a_wave_beside_shallow_ones_in_bfloat16(kernel_device, monkeypatch):
    k, q, v = reading(torch.bfloat16, (SRC, 3, 130), (DST, 1, 130), (EDGE, 3, 2))
    work, edges = (
        pass_of(3, "sum", at_depth(k * q, 1) * v, dtype=torch.bfloat16),
        random_edges(30, 5, 9, dtype=torch.int32),
    )
    tables = [torch.randn(shape).bfloat16() for shape in ((5, 3, 130), (9, 130), (30, 3, 2))]
    expected = by_reference(monkeypatch, work, edges, tables)
    for pair in zip(with_gradients(work, edges, tables, kernel_device), expected, strict=True):
        assert_close(*pair)


def test_every_primitive_in_a_kernel(kernel_device, monkeypatch):
    graph, tables = graph_of(*random_edges(9, 3, 3), kernel_device), (torch.rand(3, 2) + 0.1, torch.rand(3) + 0.1)
    (actual,) = fused_messages(every_primitive(torch.float32), graph, (), *(x.to(kernel_device) for x in tables))
    edges = graph.csr.indptr.diff().cpu(), graph.csr.indices.cpu()
    edges = torch.repeat_interleave(edges[0]), edges[1], 3, 3
    assert_close(actual, by_reference(monkeypatch, every_primitive(torch.float32), edges, tables)[0])


@pytest.mark.parametrize(("reduce", "depth"), [("sum", 8), ("max", 3), ("softmax", 1)])
def test_edge_features_that_are_only_compared_are_not_saved(device, reduce, depth):
    u, e, v = reading(torch.float32, (SRC, 2, depth), (EDGE, 2, depth), (DST, 2, 1))
    work = pass_of(2, reduce, where(u + e <= 0, 0, u + e), *[v] * (reduce == "softmax"))
    tables = [torch.randn(shape, device=device, requires_grad=True) for shape in ((1, 2, depth), (1, 2, depth), (1, 2))]
    features = tables[1] * 1
    out = fused_messages(work, graph_of([0], [0], 1, 1, device), (), tables[0], features, tables[2].detach())[0]
    features.neg_()
    for gradient in torch.autograd.grad(out.sum(), tables[:2]):
        assert torch.equal(gradient, (tables[0] + tables[1] > 0).float())


@pytest.mark.parametrize("reduce", ["sum", "max", "softmax"])
def test_first_and_second_derivatives(reduce):
    term = every_primitive(torch.float64, rounds=False).outputs[0].term
    terms = (term, at_depth(term, 1) * 0.1) if reduce == "softmax" else (term,)
    work, graph = pass_of(1, reduce, *terms, dtype=torch.float64), graph_of([0, 1, 1, 2], [0, 0, 1, 1], 3, 2, CPU)

    function = functools.partial(result_of, work, graph, ())
    tables = [(torch.rand(shape, dtype=torch.float64) + 0.2).requires_grad_() for shape in ((3, 2), (2,))]
    assert torch.autograd.gradcheck(function, tables, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tables, fast_mode=True)
