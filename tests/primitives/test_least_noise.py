import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.primitives.common.noise import Noise
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.least_noise import least_noise
from tests.support.graphs import ascending_csr, edge_lists
from tests.support.variants import WEIGHT_TYPES, combinations


def variants(tuning):
    return combinations(weight_t=WEIGHT_TYPES)


@given(
    edges=edge_lists(counts=(0, 1, 900), nodes=(1, 12)), fanout=st.sampled_from([1, 7, 32, 70]), weighted=st.booleans()
)
def test_each_row_takes_its_least(device, edges, fanout, weighted):
    csr, noise = ascending_csr(edges, "cpu"), Noise(3, 3, 0.0)
    weights = torch.randint(3, (csr.nnz,)).float() if weighted else torch.ones(csr.nnz)
    ids = torch.arange(csr.nnz) if csr.edge_ids is None else csr.edge_ids
    priorities, expected = (noise.of(csr.indices) / weights[ids]).tolist(), []
    for begin, end in zip(csr.indptr[:-1].tolist(), csr.indptr[1:].tolist(), strict=True):
        live = [entry for entry in range(begin, end) if weights[ids[entry]]]
        expected += ids[sorted(sorted(live, key=priorities.__getitem__)[:fanout])].tolist()
    rows = torch.arange(edges.num_rows, dtype=edges.rows.dtype, device=device)
    found = least_noise(ascending_csr(edges, device), rows, weights.to(device) if weighted else None, fanout, noise)
    assert found.edge_ids.tolist() == expected


@pytest.mark.parametrize(("row", "weight", "cause"), [(1, 1.0, "nodes holds 1"), (0, -1.0, "is -1")])
def test_bad_values_are_named(device, row, weight, cause):
    indptr, rows, weights = (torch.tensor(values, device=device) for values in ([0, 2], [row], [1, weight]))
    with pytest.raises(ValueError, match=cause):
        least_noise(Csr(indptr, indptr, None, 2), rows, weights, 1, Noise(0, 0, 0.0))
