"""Graph operators on torch, CuPy, JAX or NumPy arrays, with no need for DGL. See docs/ops.md."""

from dgl_hip_ops.ops.conversion import coo_to_csr, csr_to_coo, csr_transpose, to_block
from dgl_hip_ops.ops.matrices import Coo, Csr
from dgl_hip_ops.ops.messages import binary_reduce, edge_softmax, segment_reduce
from dgl_hip_ops.ops.pick import (
    coo_row_wise_per_etype_pick,
    coo_row_wise_pick,
    csr_row_wise_per_etype_pick,
    csr_row_wise_pick,
    per_type_picker,
    uniform_picker,
    weighted_picker,
)
from dgl_hip_ops.ops.sampling import csr_row_wise_sampling, csr_row_wise_sampling_uniform
from dgl_hip_ops.primitives.common.keys import seed
from dgl_hip_ops.primitives.pick import Candidates, Picker

__all__ = [
    "Candidates",
    "Coo",
    "Csr",
    "Picker",
    "binary_reduce",
    "coo_row_wise_per_etype_pick",
    "coo_row_wise_pick",
    "coo_to_csr",
    "csr_row_wise_per_etype_pick",
    "csr_row_wise_pick",
    "csr_row_wise_sampling",
    "csr_row_wise_sampling_uniform",
    "csr_to_coo",
    "csr_transpose",
    "edge_softmax",
    "per_type_picker",
    "seed",
    "segment_reduce",
    "to_block",
    "uniform_picker",
    "weighted_picker",
]
