"""A launcher for each kernel file: shapes, buffers and the choice of variant."""

from dgl_hip_ops.gpu.binary_map import prepare_map
from dgl_hip_ops.gpu.binary_reduce import binary_reduce, weighted_sum_gradients
from dgl_hip_ops.gpu.coo_to_csr import compress_rows, coo_to_csr, expand_rows, transpose
from dgl_hip_ops.gpu.degrees import divide_by_lengths, row_lengths
from dgl_hip_ops.gpu.edge_softmax import edge_softmax, edge_softmax_gradient
from dgl_hip_ops.gpu.gather_rows import gather_rows
from dgl_hip_ops.gpu.offsets import offsets
from dgl_hip_ops.gpu.random_walk import random_walk
from dgl_hip_ops.gpu.relabel import relabel
from dgl_hip_ops.gpu.sample_hops import HopSampler
from dgl_hip_ops.gpu.sample_rows import MAX_WEIGHTED_FANOUT, sample_uniform, sample_weighted
from dgl_hip_ops.gpu.survey import survey

__all__ = [
    "MAX_WEIGHTED_FANOUT",
    "HopSampler",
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
    "weighted_sum_gradients",
]
