import math

import pytest
import torch

from dgl_hip_ops import ops
from tests.support.device import tune
from tests.support.graphs import random_edges
from tests.support.messages import check_against_oracle, operands
from tests.support.variants import combinations


def variants(tuning):
    return combinations(scalar_t=("float", "f16", "bf16"))


@pytest.fixture(autouse=True)
def always_scatter(device, monkeypatch):
    tune(monkeypatch, device, scatter_from_degree=0)


@pytest.mark.parametrize(
    ("arriving", "expected"),
    [
        ([1, 2, -0.5], 2.5),
        ([2**100, -(2**100), 2**70], 2**70),
        ([2**-149] * 3, 3 * 2**-149),
        ([3e38, 3e38, 0], math.inf),
        ([1, -math.inf, -math.inf], -math.inf),
        ([math.inf, -math.inf, 1], math.nan),
        ([math.inf, math.nan, 1], math.nan),
    ],
)
def test_values_that_meet_at_one_source(device, arriving, expected):
    matrix = ops.Coo(torch.tensor([0, 0, 0, 1], device=device), [0, 1, 2, 3], 3, 5)
    nodes = torch.ones(3, device=device, requires_grad=True)
    ops.binary_reduce(matrix, "copy", "max", nodes).backward(torch.tensor([*arriving, 1e-30, 7], device=device))
    torch.testing.assert_close(nodes.grad.cpu(), torch.tensor([expected, 1e-30, 0]), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("op", "dtype"), [("copy", torch.bfloat16), ("sub", torch.float32)])
def test_values_and_gradients_match_the_oracle(device, op, dtype):
    edges = random_edges(1500, 40, 9, "skewed", torch.int32)
    check_against_oracle(device, edges, op, "min", "ue", operands(edges, "ue", ((2, 1), (2, 4)), dtype, 0))
