"""Reduce functions that are called once give the values and derivatives of stock DGL's buckets."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from integration.mailbox.helpers import compare

TWO = torch.tensor(2, dtype=torch.float64)


def attention_by_heads(p, m, s, x):
    count, degree, width = m.shape
    keys = p.linear(m).view(count, degree, 2, width // 2)
    weights = ((keys * x.view(count, 1, 2, -1)).sum(-1, keepdim=True) / math.sqrt(width)).softmax(1)
    return (weights * keys).sum(1).reshape(count, width)


def in_place(p, m, s, x):
    total = m.mul_(2).sum(1)
    total += x
    total **= 2
    total /= 3
    total *= p.vector
    m -= x.unsqueeze(1)
    return torch.sigmoid_(total) + functional.elu(m, inplace=True).mean(1) + m.sum(1)


def with_a_list(p, m, s, x):
    found = []
    for reduce in (torch.sum, torch.mean, torch.amax):
        found.append(reduce(m, 1))
    return torch.stack(found, -1).flatten(1) if isinstance(m, torch.Tensor) and m.dim() == 3 else None


def accumulated(p, m, s, x):
    total = torch.zeros(m.size(0), m.size(-1), dtype=m.dtype, device=m.device)
    for power in range(1, 3):
        total += (m**power).mean(1)
    return total + m.new_ones(m.shape).sum(1) + x.new_full((x.shape[0], 1), 2)


SPELLINGS = {
    "sum": lambda p, m, s, x: m.sum(1) + torch.sum(m, dim=1) + m.sum(axis=-2) + m.sum((1,), True).squeeze(1),
    "mean": lambda p, m, s, x: torch.mean(input=m, dim=[1], keepdim=False) + m.mean((1, 2)).unsqueeze(1),
    "sum alone": lambda p, m, s, x: m.sum(1),
    "prod": lambda p, m, s, x: m.prod(1) + m.relu().prod(1),
    "max alone": lambda p, m, s, x: m.max(1)[0],
    "extremes": lambda p, m, s, x: torch.cat([torch.max(m, dim=1).values, m.min(1, True)[0][:, 0], m.amin(1)], 1),
    "pairwise extremes": lambda p, m, s, x: torch.max(m, s).min(x.unsqueeze(1)).max(-1)[0].sum(1),
    "variances": lambda p, m, s, x: m.var(1, unbiased=False) + torch.var(m, 1, correction=0.5),
    "deviations": lambda p, m, s, x: m.std(1, False) + torch.std(m, dim=1, correction=0),
    "variance of one": lambda p, m, s, x: m.var(1),
    "deviation of one": lambda p, m, s, x: torch.std(m, dim=1).nan_to_num(),
    "with the mean": lambda p, m, s, x: torch.cat(torch.std_mean(m, 1, unbiased=False, keepdim=True), -1)[:, 0],
    "moments": lambda p, m, s, x: (m - m.mean(1, keepdim=True)).pow(3).mean(1),
    "softmax": lambda p, m, s, x: (s.softmax(1) * m).sum(1) + torch.sum(m * functional.softmax(m, dim=1), dim=1),
    "flat softmax": lambda p, m, s, x: (nn.Softmax(dim=-1)(s.squeeze(-1))[..., None] * m).sum(1),
    "softmax by hand": lambda p, m, s, x: ((e := (s - s.max(1, True)[0]).exp()) / e.sum(1, True) * m).sum(1),
    "logarithms": lambda p, m, s, x: m.logsumexp(1) + m.log_softmax(1).mean(1) + functional.softmin(m, 1).amax(1),
    "along features": lambda p, m, s, x: (m.softmax(-1) + m.std(2, keepdim=True) + m.cumsum(2)).sum(1),
    "norms": lambda p, m, s, x: m.norm(dim=1) + torch.norm(m, 1, 1) + torch.linalg.vector_norm(m.relu(), dim=1),
    "normalised": lambda p, m, s, x: (functional.normalize(s, 1, 1) * functional.normalize(m, dim=-1)).sum(1),
    "cosines": lambda p, m, s, x: functional.cosine_similarity(m, x[:, None], dim=-1).mean(1),
    "heads": attention_by_heads,
    "inferred degree": lambda p, m, s, x: m.view(m.size(0), -1, 2, 2).permute(0, 2, 3, 1).mean(-1).view(-1, 4),
    "bmm": lambda p, m, s, x: torch.bmm(torch.bmm(x.unsqueeze(1), m.transpose(1, 2)).softmax(-1), m).squeeze(1),
    "matmul": lambda p, m, s, x: ((m @ p.vector).unsqueeze(-1) * (m @ p.matrix)).sum(1) @ p.matrix.t(),
    "einsum": lambda p, m, s, x: torch.einsum("nd,ndf->nf", torch.einsum("ndf,nf->nd", m, x), m),
    "einsum with a weight": lambda p, m, s, x: torch.einsum("ndf,fg->ngd", m, p.matrix).sum(2),
    "outer products": lambda p, m, s, x: m.transpose(1, 2) @ m,
    "dense layers": lambda p, m, s, x: p.norm(p.linear(p.mlp(m).amax(1)) + x),
    "child sums": lambda p, m, s, x: (torch.sigmoid(p.linear(m) + p.linear(x).unsqueeze(1)) * m).sum(1),
    "expanded": lambda p, m, s, x: p.score(torch.cat([m, x.unsqueeze(1).expand(-1, m.size(1), -1)], 2)).sum(1),
    "repeated": lambda p, m, s, x: torch.cat([x[:, None].repeat(1, m.shape[1], 1), p.vector.expand_as(m)], -1).sum(1),
    "running statistics": lambda p, m, s, x: p.batch_norm(m.sum(1)),
    "pieces": lambda p, m, s, x: sum(a * b for a, b in zip(m.chunk(2, -1), m.split(2, 2), strict=True)).sum(1),
    "picked": lambda p, m, s, x: (m[:, :, 0] * m[..., -1] + m.unbind(2)[1]).sum(1, keepdim=True) * x[:, 1:3],
    "masks": lambda p, m, s, x: torch.where(s > 0, m, 0).sum(1) / (s > 0).sum(1).clamp(min=1) * (m > 0).any(1),
    "counts": lambda p, m, s, x: (m > 0).sum(1) + (3 * m).long().min(1)[0] + (m < 1).all(1),
    "casts": lambda p, m, s, x: (m.float().to(x.dtype) + s.type_as(x) * torch.tensor(2.0).to(m)).detach().sum(1) * x,
    "by the degree": lambda p, m, s, x: m.sum(1) / m.shape[1] + x * (np.log(m.size(1) + 1) / 2) - m.size(1) ** -0.5,
    "messages by the degree": lambda p, m, s, x: (1 / np.sqrt(m.shape[1]) * m).sum(1),
    "degree and a tensor": lambda p, m, s, x: m.sum(1) * (np.log2(m.size(1) * 2) / TWO) + x * (TWO - m.size(1)),
    "sums of two": lambda p, m, s, x: (m + x[:, None]).mean(1) + (x[:, None] - s).sum(1) + (m * m).sum(2).sum(1, True),
    "scaled by the nodes": lambda p, m, s, x: (m * x[:, None, :1]).sum(1) + (s * x[:, None]).mean(1),
    "kinds of number": lambda p, m, s, x: x * isinstance(m.size(1) / 2, float) * isinstance(m.size(1) + 1, int),
    "in place": in_place,
    "with a list": with_a_list,
    "accumulated": accumulated,
    "no messages": lambda p, m, s, x: x,
    # Each of these is infinite or NaN for a node without edges.
    "quotients": lambda p, m, s, x: x * p.vector / m.exp().sum(1),
    "logarithm before a layer": lambda p, m, s, x: p.linear(m.exp().sum(1).log()),
    "root after a layer": lambda p, m, s, x: (m.square().sum(1) * p.vector).sqrt() * x,
}
# At 0, torch's second derivative of these is NaN, or a tensor of a kind that the simulated device lacks.
HAVE_KINKS = {"deviations", "with the mean", "norms", "normalised"}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_needs_no_buckets(device, bucketings, name):
    compare(device, SPELLINGS[name], orders=1 if name in HAVE_KINKS else 2)
    assert not bucketings


def test_a_recurrent_cell_takes_the_sum(device, bucketings):
    compare(device, lambda p, m, s, x: p.cell(m.sum(1), x), orders=1)
    assert not bucketings


@pytest.mark.parametrize("name", ["softmax", "extremes", "variances", "heads", "outer products", "logarithms"])
def test_the_kernels_agree(kernel_device, bucketings, name):
    compare(kernel_device, SPELLINGS[name], dtype=torch.float32, tolerance=2e-4, orders=1)
    assert not bucketings
