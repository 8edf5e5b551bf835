import pytest
import torch

from dgl_hip_ops.primitives.segment_mm import gather_mm, segment_mm
from tests.support.device import tune
from tests.support.graphs import assert_close
from tests.support.variants import SCALAR_TYPES, combinations
from tests.support.writes import WRITES


def variants(tuning):
    return combinations(BLOCK=256, scalar_t=SCALAR_TYPES)


def test_by_hand(device):
    rows, matrices = (
        torch.tensor([[1.0], [2], [3]], device=device),
        torch.tensor([10.0, 0, 100], device=device).view(3, 1, 1),
    )
    assert segment_mm(rows, matrices, torch.tensor([1, 0, 2])).flatten().tolist() == [10, 200, 300]
    assert gather_mm(rows, matrices, torch.tensor([2, 0, 2], device=device)).flatten().tolist() == [100, 20, 300]


@pytest.mark.parametrize(
    ("count", "shape", "dtype"),
    [
        (150, (4, 70, 5), torch.float32),
        (9, (30, 3, 72), torch.bfloat16),
        (0, (2, 3, 4), torch.float32),
        (5, (2, 0, 4), torch.float32),
    ],
)
def test_values_and_gradients_match_the_oracle(device, count, shape, dtype):
    types, given = (
        torch.randint(shape[0], (count,)),
        (torch.randn(count, shape[1]).to(dtype), torch.randn(shape).to(dtype)),
    )
    rows, matrices = (x.to(device, copy=True).requires_grad_() for x in given)
    exact = [x.double().requires_grad_() for x in given]
    out, expected = gather_mm(rows, matrices, types.to(device)), torch.einsum("ni,nij->nj", exact[0], exact[1][types])
    weights = torch.randn(out.shape).to(dtype)
    out.backward(weights.to(device))
    expected.backward(weights.double())
    for actual, wanted in ((out, expected), (rows.grad, exact[0].grad), (matrices.grad, exact[1].grad)):
        assert_close(actual, wanted)


def test_second_derivatives(device):
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in ((3, 2), (2, 2, 1))
    ]
    types = torch.tensor([1, 0, 1], device=device)
    assert torch.autograd.gradgradcheck(lambda rows, matrices: gather_mm(rows, matrices, types), inputs, fast_mode=True)


def test_types_that_were_checked_and_then_changed_are_named(device):
    rows, matrices, types = (
        torch.ones(2, 1, device=device),
        torch.ones(2, 1, 1, device=device),
        torch.tensor([0, 1], device=device),
    )
    gather_mm(rows, matrices, types)
    with pytest.raises(ValueError, match="idx_b holds 1"):
        gather_mm(rows, matrices[:1], types)
    with pytest.raises(ValueError, match="idx_b holds 2"):
        gather_mm(rows, matrices, types.add_(1))


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("by_torch", [False, True])
def test_types_that_were_written_to_give_their_own_products(device, monkeypatch, by_torch, write):
    tune(monkeypatch, device, matrix_worth_a_copy=0 if by_torch else 2**30)
    tune(monkeypatch, device, product_worth_a_call=0)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((70, 3), (3, 3, 2))]
    types, (rows, matrices) = torch.zeros(70, dtype=torch.int64, device=device), inputs
    for values in (torch.arange(70) % 3, torch.arange(70) // 60, torch.arange(70) % 3):
        write(types, values)
        results = gather_mm(rows, matrices, types), torch.einsum("ni,nij->nj", rows, matrices[types])
        torch.testing.assert_close(*[[out, *torch.autograd.grad(out.sin().sum(), inputs)] for out in results])
