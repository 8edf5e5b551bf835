"""Edge lists and features of awkward shapes, as Hypothesis strategies."""

from typing import NamedTuple

import torch
from hypothesis import strategies as st

from dgl_hip_ops import ops
from dgl_hip_ops.primitives.common.sparse import Csr

ID_DTYPES = st.sampled_from([torch.int64, torch.int32])
FEATURE_DTYPES = st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16])
SEEDS = st.integers(0, 2**31)
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


class Edges(NamedTuple):
    rows: torch.Tensor
    cols: torch.Tensor
    num_rows: int
    num_cols: int

    def coo(self, device):
        return ops.Coo(self.rows.to(device), self.cols.to(device), self.num_rows, self.num_cols)


def random_ids(count, limit, spread, generator=None):
    """`spread` is even, skewed, sorted, or hub (most ids are one and the same)."""
    ids = (
        torch.rand(count, generator=generator, dtype=torch.float64) ** (4 if spread == "skewed" else 1) * limit
    ).long()
    if spread == "hub":
        ids[torch.rand(count, generator=generator) < 0.8] = limit // 2
    return ids.sort().values if spread == "sorted" else ids


def random_edges(count, num_rows, num_cols, spread="even", dtype=torch.int64, generator=None):
    rows, cols = (random_ids(count, limit, spread, generator).to(dtype) for limit in (num_rows, num_cols))
    return Edges(rows, cols, num_rows, num_cols)


@st.composite
def edge_lists(draw, counts=(0, 1, 7, 300, 1500), nodes=(1, 5, 40, 130)):
    shape = [draw(st.sampled_from(choices)) for choices in (counts, nodes, nodes, ("even", "skewed", "hub", "sorted"))]
    return random_edges(*shape, draw(ID_DTYPES), torch.Generator().manual_seed(draw(SEEDS)))


def laid_out(values, layout):
    """The same values: "plain", "strided", or "offset" from an aligned address."""
    if layout == "strided":
        return torch.stack([values, values], -1)[..., 0]
    if layout == "offset":
        return torch.cat([values.new_zeros(1), values.flatten()])[1:].view(values.shape)
    return values


LAYOUTS = st.sampled_from(["plain", "plain", "strided", "offset"])


def assert_close(actual, expected, dtype=None):
    """Within the rounding of `dtype`, relative to the largest value."""
    expected = expected.detach().cpu().double()
    finite = expected[expected.isfinite()]
    tolerance = TOLERANCES[dtype or actual.dtype]
    scale = finite.abs().max().item() if finite.numel() else 1
    torch.testing.assert_close(
        actual.detach().cpu().double(), expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True
    )


def one_row(degree, device):
    """Row 0 has the columns 0..degree-1, and row 1 has none."""
    return ops.Csr(torch.tensor([0, degree, degree], device=device), torch.arange(degree, device=device), degree)


def repeated(count, device):
    return torch.zeros(count, dtype=torch.int64, device=device)


def ascending_csr(edges, device):
    """The Csr of an `ops.Coo`, each of whose rows ascends."""
    order = (edges.rows.long() * edges.num_cols + edges.cols).argsort(stable=True)
    indptr = torch.searchsorted(edges.rows[order].long(), torch.arange(edges.num_rows + 1))
    return Csr(*(ids.to(device, edges.rows.dtype) for ids in (indptr, edges.cols[order], order)), len(order))
