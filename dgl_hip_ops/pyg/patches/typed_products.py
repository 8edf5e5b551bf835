"""Multiplies rows by the matrix of their type in one step, where PyG would loop over the types."""

from typing import Any

import torch
import torch_geometric
from torch import Tensor

from dgl_hip_ops.patching import FAST_PATH, edits
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES
from dgl_hip_ops.primitives.common.library import is_dense, is_plain_eager
from dgl_hip_ops.primitives.segment_mm import segment_mm


def _is_plain(x: Tensor, weight: Tensor) -> bool:
    """Whether these are ordinary floats on a GPU, and nothing of torch's would change or watch their product."""
    if not is_plain_eager() or x.is_cpu or torch.is_autocast_enabled():
        return False
    return is_dense(x) and is_dense(weight) and x.dim() == 2 and x.dtype is weight.dtype and x.dtype in FEATURE_DTYPES


def _multiply(layer: Any, x: Tensor, type_ptr: Tensor) -> Any:
    is_stock = type(layer).forward_naive is torch_geometric.nn.HeteroLinear.forward_naive
    if not is_stock or torch_geometric.backend.use_segment_matmul is False or not _is_plain(x, layer.weight):
        return layer.forward_naive(x, type_ptr)
    return segment_mm(x, layer.weight, type_ptr.cpu().diff())  # with sizes on the host, torch takes the large products


# An edit, since TorchScript compiles the text in PyG's file.
edits(
    FAST_PATH,
    "torch_geometric.nn.dense.linear:HeteroLinear.forward",
    "Multiplies all types in one step on a GPU. PyG waits several times for each, and copies the gradient for each.",
    {"self.forward_naive(x, type_ptr)": "_multiply(self, x, type_ptr)"},
    _multiply=_multiply,
)
