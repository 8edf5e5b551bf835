import pytest
import torch

from dgl_hip_ops.primitives import pad as padding
from dgl_hip_ops.primitives.pad import pad, pad_into, padder_for


def variants(tuning):
    return [{"JOBS": padding.JOBS}]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_by_hand(device, dtype):
    def spare(rule, count, first=0, span=0):
        return pad(torch.tensor([7, 8, 9], dtype=dtype, device=device), 3 + count, rule, first, span).tolist()[3:]

    assert spare("zeros", 2) == [0, 0]
    assert spare("ids", 5, 10, 3) == [10, 10, 11, 11, 12]
    assert spare("offsets", 3, 20, 5) == [22, 24, 25]
    assert spare("lengths", 3, 0, 8) == [2, 3, 3]


def test_many_arrays_of_any_type_and_layout(device):
    arrays = [
        torch.randint(2 if dtype is torch.bool else 100, (rows + 1, width)).to(device, dtype)[1:]
        for dtype in (torch.bool, torch.bfloat16, torch.float32, torch.float64)
        for rows, width in ((0, 3), (1, 1), (700, 8), (40, 3), (5, 0))
    ]
    arrays.append(arrays[-3].t())
    buffers = [x.new_ones((len(x) + 65, x.shape[1])) for x in arrays]
    scalar = torch.zeros((), device=device)
    pad_into(
        [(x, out, "zeros", 0, 0) for x, out in zip(arrays, buffers, strict=True)]
        + [(scalar + 3, scalar, "zeros", 0, 0)]
    )
    assert scalar.item() == 3
    for x, out in zip(arrays, buffers, strict=True):
        assert torch.equal(out.cpu(), pad(x.cpu().clone(), len(out), "zeros", 0, 0))
        assert torch.equal(out[: len(x)], x)
        assert not out[len(x) :].any()


def test_a_padder_serves_values_of_other_lengths_and_alignments(device):
    values, out = torch.arange(1.0, 99, device=device), torch.ones(9, 4, device=device)
    padder = padder_for([(values[:8].view(2, 4), out, "zeros", 0, 0)])
    for start, rows in ((0, 2), (1, 9), (2, 0), (6, 5)):
        padder([(part := values[start : start + 4 * rows].view(rows, 4), out, "zeros", 0, 0)])
        assert out.tolist() == part.tolist() + [[0] * 4] * (9 - rows)
