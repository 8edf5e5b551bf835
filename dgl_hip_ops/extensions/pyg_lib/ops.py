"""Stands in for pyg_lib.ops. Where its function takes the operator's own arguments, it is that operator."""

import torch
from torch import Tensor

from dgl_hip_ops.extensions.pyg_lib import points, products
from dgl_hip_ops.extensions.pyg_lib.graphs import graclus_cluster
from dgl_hip_ops.extensions.pyg_lib.left_out import missing_from
from dgl_hip_ops.extensions.pyg_lib.points import fps, grid_cluster, nearest
from dgl_hip_ops.extensions.pyg_lib.products import spline_basis, spline_weighting
from dgl_hip_ops.extensions.torch_scatter import gather_csr, scatter_softmax

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "grouped_matmul",
    "index_sort",
    "knn",
    "nearest",
    "radius",
    "segment_matmul",
    "softmax_csr",
    "spline_basis",
    "spline_weighting",
]
__getattr__ = missing_from("pyg_lib.ops")


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """(2, pairs): each row of y, and its k nearest rows of x."""
    return points.knn(x, y, ptr_x, ptr_y, k, cosine, num_workers)


def radius(
    x: Tensor,
    y: Tensor,
    r: float = 1.0,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    """(2, pairs): each row of y, and the rows of x that are less than r away."""
    return points.radius(x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers, ignore_same_index)


def segment_matmul(inputs: Tensor, ptr: Tensor, other: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiplies the rows ptr[i]:ptr[i + 1] by other[i], and adds bias[i]."""
    out = products.segment_matmul(inputs, ptr, other)
    return out if bias is None else out + bias.repeat_interleave(ptr.diff().to(bias.device), 0, output_size=len(out))


def grouped_matmul(inputs: list[Tensor], others: list[Tensor], biases: list[Tensor] | None = None) -> list[Tensor]:
    """Multiplies each input by its own matrix, and adds its own bias."""
    outs = [rows @ matrix for rows, matrix in zip(inputs, others, strict=True)]
    return outs if biases is None else [out + bias for out, bias in zip(outs, biases, strict=True)]


def index_sort(inputs: Tensor, max_value: int | None = None) -> tuple[Tensor, Tensor]:
    """The ids in order, and their positions. Equal ones keep their order."""
    return inputs.sort(stable=True)


def softmax_csr(src: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    """The softmax within each range ptr[i]:ptr[i + 1] of an axis."""
    segments = torch.arange(len(ptr) - 1, device=ptr.device)
    return scatter_softmax(src, gather_csr(segments, ptr), dim, len(segments))
