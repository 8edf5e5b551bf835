import pytest
import torch

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.clear_rows import TENSORS, clear_rows


def variants(tuning):
    return [{"TENSORS": TENSORS}]


@pytest.mark.parametrize(("count", "kept"), [(0, 0), (2, 2), (3, 3), (-1, 0), (2**62, 3)])
def test_by_hand(device, count, kept):
    rows, ids = torch.tensor([[1, 2], [3, 4], [5, 6.0]], device=device), torch.tensor([7, 8, 9], device=device)
    rows[kept:] = torch.nan
    clear_rows([rows, ids], torch.tensor(count, device=device))
    assert rows.tolist() == [[1, 2], [3, 4], [5, 6]][:kept] + [[0, 0]] * (3 - kept)
    assert ids.tolist() == [7, 8, 9][:kept] + [0] * (3 - kept)


@pytest.mark.parametrize("count", [1, 37, 39])
def test_any_type_and_alignment_and_no_byte_beside(device, count):
    layouts = [(torch.uint8, (width,), start) for width in (0, 1, 7, 16) for start in (0, 1, 15)]
    layouts += [(torch.bool, (), 3), (torch.uint16, (3,), 2), (torch.float8_e5m2, (5,), 1)]
    layouts += [(torch.bfloat16, (2, 3), 6), (torch.complex64, (1,), 8), (torch.float32, (2500,), 4)]
    memories, tensors, expected = [], [], []
    for dtype, shape, start in layouts:
        row_bytes = torch.Size(shape).numel() * dtype.itemsize
        memories.append(torch.ones(40 * row_bytes + 32, dtype=torch.uint8, device=device))
        tensors.append(memories[-1][start : start + 40 * row_bytes].view(dtype).view(40, *shape))
        expected.append(memories[-1].clone())
        expected[-1][start + count * row_bytes : start + 40 * row_bytes] = 0
    clear_rows(tensors, torch.tensor(count, device=device))
    assert [torch.equal(*pair) for pair in zip(memories, expected, strict=True)] == [True] * len(layouts)


def test_autograd_does_not_see_it(device):
    leaf = torch.ones(3, device=device, requires_grad=True)
    square = leaf * leaf
    clear_rows([leaf, square], torch.tensor(2, device=device))
    assert (leaf._version, square._version, square.tolist()) == (0, 0, [1, 1, 0])
    assert torch.autograd.grad(square.sum(), leaf)[0].tolist() == [2, 2, 0]


@pytest.mark.parametrize("kernel_device", ["wave32"], indirect=True)
def test_four_tensors_take_one_launch(kernel_device):
    clear_rows([], torch.tensor(0))
    clear_rows([torch.ones(0, 3)], torch.tensor(0))
    clear_rows(list(torch.ones(4, 5, 3)), torch.tensor(2))
    assert runtime.driver(kernel_device).launched == ["clear_rows"]


@pytest.mark.parametrize(
    ("tensors", "count", "message"),
    [
        ([torch.ones(3), torch.ones(4)], torch.tensor(1), "one capacity"),
        ([torch.ones(())], torch.tensor(1), "one capacity"),
        ([torch.ones(3, 2).t()], torch.tensor(1), "contiguous"),
        ([torch.ones(3, device="meta")], torch.tensor(1), "must be on cpu"),
        ([torch.ones(3)], torch.tensor(1, dtype=torch.int32), "0-d int64"),
    ],
)
def test_bad_arguments_are_named(tensors, count, message):
    with pytest.raises(InputError, match=message):
        clear_rows(tensors, count)
