import math

import pytest
import torch

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.attention_means import attention_gradients, attention_means, launch
from dgl_hip_ops.primitives.attention_means.arguments import Scored
from dgl_hip_ops.primitives.common.sparse import DST
from tests.support.device import tune

# The heads, the width and the types of the features and the ids. The last two are the operators' examples.
SHAPES = [
    (4, 100, torch.float32, torch.int64),
    (1, 1, torch.float32, torch.int64),
    (2, 768, torch.float32, torch.int64),
    (3, 38, torch.float64, torch.int64),
    (5, 72, torch.float16, torch.int32),
    (3, 36, torch.float32, torch.int64),
    (2, 5, torch.bfloat16, torch.int32),
]


def variants(tuning):
    """A sample, since every shape has a program."""
    return [
        {"BLOCK": tuning.attention_block, "index_t": "i64" if ids is torch.int64 else "i32"}
        | launch.parameters(heads, width, dtype, tuning)
        for heads, width, dtype, ids in SHAPES
    ]


def formats(src, dst, counts, device):
    return Adjacency.from_coo(src.to(device), dst.to(device), *counts).formats((DST,))


def oracle(src, dst, sources, destinations, scorers, factors, slope):
    logits = sources[src] @ scorers[:, 0].T + destinations[dst] @ scorers[:, 1].T
    scores = torch.nn.functional.leaky_relu(logits, slope)
    rows = [dst == row for row in range(len(destinations))]
    return torch.stack([(scores[at].softmax(0) * factors[at, :, 0]).T @ sources[src[at]] for at in rows])


def test_two_sources_whose_scores_differ_by_log_three(device):
    graph = formats(torch.tensor([0, 1]), torch.tensor([1, 1]), (2, 2), device)
    tables = torch.tensor([[1.0], [2.0]]), torch.zeros(2, 1), torch.tensor([[[math.log(3)], [0.0]]])
    means = attention_means(Scored(*[x.to(device) for x in tables], None, 0.2), graph).means
    assert means.flatten().tolist() == pytest.approx([0, (1 + 2 * 3) / 4])


@pytest.mark.parametrize("real_rows", [None, 6])
@pytest.mark.parametrize(("heads", "width", "dtype", "id_dtype"), SHAPES[:5])
def test_means_and_gradients(device, monkeypatch, heads, width, dtype, id_dtype, real_rows):
    tune(monkeypatch, device, threads_an_attention_sum=10**5)  # so that a stream takes several rows
    torch.manual_seed(width)
    wide, src, dst = torch.promote_types(dtype, torch.float32), torch.randint(20, (45,)), torch.randint(1, 9, (45,))
    tables = [torch.randn(20, width).to(dtype), torch.randn(9, width).to(dtype)]
    tables += [torch.randn(heads, 2, width, dtype=wide) / width**0.5, torch.randn(45, heads, 1, dtype=wide)]
    leaves, given = [x.double().requires_grad_() for x in tables], torch.randn(9, heads, width, dtype=wide)
    means = oracle(src, dst, *leaves, 0.3)[:real_rows]
    expected = torch.autograd.grad(means, leaves, given[:real_rows].double())

    count, is_real = real_rows and torch.tensor(real_rows, device=device), dst < (real_rows or 9)
    tables[1] = tables[1].detach().where(torch.arange(9)[:, None] < (real_rows or 9), math.nan)
    scored = Scored(*[x.detach().to(device) for x in tables], 0.3)
    graph = formats(src.to(id_dtype), dst.to(id_dtype), (20, 9), device)
    attended = attention_means(scored, graph)
    found = [x.cpu().double() for x in attention_gradients(given.to(device), scored, attended, graph, True, count)]
    pairs = [
        (attended.means[:real_rows].cpu().double(), means),
        (torch.zeros_like(expected[0]).index_add(0, src[is_real], found[0][is_real]), expected[0]),
        (found[1][:real_rows], expected[1][:real_rows]),
        (found[2], expected[2]),
        (found[3][is_real], expected[3][is_real]),
    ]
    tolerance = 1e-10 if dtype is torch.float64 else 2e-5
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30])
def test_a_source_reaches_only_its_own_rows(device, value):
    src, dst = torch.tensor([1, 2, 0, 2]), torch.tensor([0, 0, 2, 2])
    tables = torch.tensor([[value], [1.0], [2.0]]), torch.ones(3, 1), torch.ones(1, 2, 1)
    found = attention_means(Scored(*[x.to(device) for x in tables], None, 0.2), formats(src, dst, (3, 3), device))
    torch.testing.assert_close(found.means.cpu(), oracle(src, dst, *tables, torch.ones(4, 1, 1), 0.2), equal_nan=True)
