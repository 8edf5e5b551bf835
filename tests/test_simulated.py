"""The simulated device waits where a GPU does. One table holds both, and on a GPU torch's debug mode counts."""

import pytest
import torch
from torch.nn import functional

from tests.support.device import accelerator, count_waits

WAITS = {
    # Reading
    "x.sum().item()": 1,
    "bool(mask.any())": 1,
    "ids.tolist()": 1,
    "x.cpu()": 1,
    "x[:0].cpu()": 0,
    "x.to('cpu', non_blocking=True)": 0,
    "host.copy_(x)": 1,
    "torch.zeros_like(x, device='cpu')": 0,
    "x.equal(x + 1)": 1,
    "x.allclose(x + 1)": 1,
    # Uploading
    "host.to(device)": 1,
    "host[:0].to(device)": 0,
    "host.to(device, non_blocking=True)": 0,
    "x.copy_(host)": 1,
    "x.copy_(host, non_blocking=True)": 0,
    "torch.tensor([1, 2], device=device)": 1,
    "torch.tensor(1.0, device=device)": 1,
    "torch.as_tensor(host.numpy(), device=device)": 1,
    "x.new_tensor([1, 2])": 1,
    "torch.full((2,), 1.0, device=device)": 0,
    "x * torch.tensor(2.0)": 0,
    "x.double()": 0,
    # Indexing
    "x[ids]": 0,
    "x[mask]": 1,
    "x[ids[0]]": 1,
    "x[[0, 2]]": 1,
    "x[torch.tensor([0, 2])]": 1,
    "x[ids] = x + 1": 0,
    "x[mask] = x[0] + 1": 1,
    "x[mask] = 0": 0,
    "x[ids] = 0": 1,
    "x[0] = 0": 0,
    "x[0, 0] = 0": 1,
    "x.index_put_((ids,), x + 1, accumulate=True)": 0,
    "x.requires_grad_()[mask].sum().backward()": 2,
    "x.masked_fill(x > 0, 1)": 0,
    "x.masked_fill(x > 0, x[0, 0])": 1,
    "x.index_fill(0, ids, x[0, 0])": 1,
    "x.where(x > 0, 0)": 0,
    # Sizes that depend on the data
    "mask.nonzero()": 1,
    "torch.where(mask)": 1,
    "x.masked_select(x > 0)": 1,
    "ids.unique()": 1,
    "ids.unique(return_inverse=True, return_counts=True)": 1,
    "ids.unique_consecutive()": 1,
    "ids.bincount()": 2,
    "ids.bincount(minlength=9)": 2,
    "x.repeat_interleave(ids, 0)": 2,
    "x.repeat_interleave(ids, 0, output_size=4)": 0,
    "x.repeat_interleave(2, 0)": 0,
    "functional.one_hot(ids)": 1,
    "functional.one_hot(ids, 3)": 0,
    "x.histc(4)": 2,
    "x.histc(4, -1, 1)": 0,
    # Checks
    "torch.linalg.inv(x)": 1,
    "torch.linalg.inv_ex(x)": 0,
    "torch.normal(x, x.abs())": 2,
    "x.sort(0), x.cumsum(0), x.topk(2), x.index_add(0, ids, x)": 0,
}


@pytest.mark.parametrize("place", ["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("statement", WAITS)
def test_the_number_of_waits(statement, place):
    device, host = accelerator(), torch.randn(3, 3)
    if place == "simulated" and device.type == "cuda":
        pytest.skip("a process has a GPU or the simulated device")
    ids = torch.tensor([2, 0, 2], device=device)
    names = {"torch": torch, "functional": functional, "device": device, "host": host}
    names |= {"x": host.to(device), "ids": ids, "mask": ids > 0}
    assert count_waits(device, lambda: exec(statement, names)) == WAITS[statement]
