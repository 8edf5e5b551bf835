import pytest
import torch

from dgl_hip_ops.primitives.head_products import head_outer, head_product
from tests.support.device import tune


def test_each_head_has_its_own_matrix(device):
    rows, matrices = torch.tensor([[[1.0, 2], [3, 4]]]), torch.tensor([[[1.0], [10]], [[100], [1000]]])
    assert head_product(rows.to(device), matrices.to(device)).tolist() == [[[21], [4300]]]


@pytest.mark.parametrize("count", [0, 1, 7, 8, 23, 24])
@pytest.mark.parametrize("heads", [1, 3])
def test_outer_products_in_parts_and_with_rows_left_over(device, monkeypatch, count, heads):
    tune(monkeypatch, device, rows_an_outer_part=4, outer_parts=12)
    rows, others = torch.randn(count, heads, 5), torch.randn(count, 2, heads).mT
    found = head_outer(rows.to(device), others.to(device))
    torch.testing.assert_close(found.cpu(), torch.einsum("nhi,nhj->hij", rows, others))


@pytest.mark.parametrize(("function", "shape"), [(head_product, (2, 3, 1)), (head_outer, (4, 2, 1))])
def test_first_and_second_derivatives(function, shape):
    operands = [torch.randn(*size, dtype=torch.float64, requires_grad=True) for size in ((4, 2, 3), shape)]
    assert torch.autograd.gradcheck(function, operands)
    assert torch.autograd.gradgradcheck(function, operands)
