"""The functions of `gpu` in vectorised torch, for any device, and the row-wise pick templates."""

from dgl_hip_ops.reference.binary_map import prepare_map
from dgl_hip_ops.reference.binary_reduce import binary_reduce
from dgl_hip_ops.reference.coo_to_csr import compress_rows, coo_to_csr, expand_rows, transpose
from dgl_hip_ops.reference.degrees import divide_by_lengths, row_lengths
from dgl_hip_ops.reference.edge_softmax import edge_softmax, edge_softmax_gradient
from dgl_hip_ops.reference.gather_rows import gather_rows
from dgl_hip_ops.reference.offsets import offsets
from dgl_hip_ops.reference.random_walk import random_walk
from dgl_hip_ops.reference.relabel import relabel
from dgl_hip_ops.reference.sample_rows import sample_uniform, sample_weighted
from dgl_hip_ops.reference.survey import survey

__all__ = [
    "binary_reduce",
    "compress_rows",
    "coo_to_csr",
    "divide_by_lengths",
    "edge_softmax",
    "edge_softmax_gradient",
    "expand_rows",
    "gather_rows",
    "offsets",
    "prepare_map",
    "random_walk",
    "relabel",
    "row_lengths",
    "sample_uniform",
    "sample_weighted",
    "survey",
    "transpose",
]
