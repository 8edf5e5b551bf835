import weakref

import pytest
import torch

from dgl_hip_ops import ops
from tests.support.graphs import random_edges
from tests.support.messages import check_against_oracle, operands, star
from tests.support.variants import vectorised


def variants(tuning):
    forms = ("ANY_MESSAGE", "ARGMAX_ONLY", "DOT")
    yield from vectorised(BLOCK=tuning.sddmm_block, FORM=forms, IN_FLIGHT=tuning.sddmm_in_flight)
    yield from vectorised(BLOCK=tuning.sddmm_block, FORM="DOT_WITH_ROW", IN_FLIGHT=tuning.sddmm_row_dot_in_flight)


@pytest.mark.parametrize("shape", [(4, 32), (3, 47), (600,)])
def test_wide_dot_products(device, shape):
    edges = random_edges(1200, 50, 30, "hub")
    check_against_oracle(device, edges, "dot", "none", "uv", operands(edges, "uv", (shape, shape), torch.float32, 0))


def test_repeated_maps_follow_their_operands_and_keep_none(device):
    matrix, values = star(3, device), torch.arange(40.0, device=device)
    for start, dtype in [(0, torch.float32), (4, torch.float32), (1, torch.float32), (0, torch.float16)] * 2:
        x = values.to(dtype)[start : start + 16].view(4, 4)
        assert torch.equal(ops.binary_reduce(matrix, "sub", "none", x, x, rhs_target="v"), x[1:] - x[0])
        used = weakref.ref(x)
        del x
        assert used() is None
