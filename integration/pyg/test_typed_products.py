"""HeteroLinear takes one product on a GPU, and gives what it gives on the CPU."""

import copy

import pytest
import torch
from torch_geometric.nn import HeteroLinear

from integration.helpers import assert_same
from tests.support.device import accelerator, count_waits


def derivatives(layer, x, types):
    out = layer(x.requires_grad_().T, types)
    first = torch.autograd.grad(out.sin().sum(), (x, layer.weight), create_graph=True)
    return out, first, torch.autograd.grad(first[0].square().sum(), layer.weight)


@pytest.mark.parametrize("rows", [0, 50])
def test_it_matches_the_loop(kernel_device, launched, rows):
    layer, x, types = HeteroLinear(5, 3, 9), torch.randn(5, rows), torch.randint(4, (rows,)) * 2
    actual = derivatives(copy.deepcopy(layer).to(kernel_device), x.to(kernel_device), types.to(kernel_device))
    assert_same(actual, derivatives(layer, x, types), kernel_device, 1e-4)
    assert "multiply" in launched or not rows


def test_its_waits_do_not_grow_with_the_types(device):
    layer, x = HeteroLinear(4, 4, 30, is_sorted=True).to(device), torch.randn(30, 4).to(device)
    types = torch.arange(30, device=device)
    assert count_waits(device, lambda: layer(x, types)) == 1


@pytest.mark.gpu
def test_it_steps_aside_for_autocast_and_torch_func():
    layer, x, types = HeteroLinear(4, 4, 3).to(accelerator()), torch.randn(3, 4).cuda(), torch.arange(3).cuda()
    with torch.autocast("cuda"):
        assert_same(layer(x.half(), types).float(), layer(x, types), None, 1e-2)
    assert_same(torch.func.jacrev(lambda x: layer(x, types))(x)[1, :, 1], layer.weight[1].T)
