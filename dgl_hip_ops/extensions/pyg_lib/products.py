"""pyg-lib's differentiable operators: splines, and products by segment."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.checks import check_below, check_id_tensor, check_offsets, check_once
from dgl_hip_ops.extensions.pyg_lib.library import composite
from dgl_hip_ops.primitives import spline_basis as basis_of
from dgl_hip_ops.primitives import spline_weighting as weighting
from dgl_hip_ops.primitives.common.checks import check_choice, check_device, check_features
from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.primitives.common.memo import TensorMemo
from dgl_hip_ops.primitives.segment_mm import segment_mm

_MOST_CONTROLS = 2**30  # the kernel counts them in 32 bits

# The control points that a kernel_size has, and that the indices made with it stay below. They spare a layer a wait.
_control_counts = TensorMemo[int]()


def _note_control_count(name: str, sizes: Tensor) -> None:
    count = math.prod(values := sizes.tolist())
    if min(values) < 1 or count > _MOST_CONTROLS:
        raise InputError(f"{name} must be positive, with a product of at most {_MOST_CONTROLS}, but is {values}")
    _control_counts.put(sizes, count)


@composite
def spline_basis(pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1) -> tuple[Tensor, Tensor]:
    """The (E, S) B-splines that are not zero at (E, D) coordinates in [0, 1], and the index of each one's weight."""
    check_choice("degree", degree, basis_of.PIECES)
    check_features("pseudo", pseudo, None, pseudo.device)
    check_id_tensor("kernel_size", kernel_size, pseudo)
    check_device("is_open_spline", is_open_spline, pseudo.device)
    points = pseudo[:, None] if pseudo.dim() == 1 else pseudo
    if points.dim() != 2 or not points.shape[1] or not kernel_size.shape == is_open_spline.shape == points.shape[1:]:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (pseudo, kernel_size, is_open_spline))
        raise InputError(f"pseudo, kernel_size and is_open_spline must be (E, D), (D,) and (D,), but are {shapes}")
    check_once(_note_control_count, "kernel_size", kernel_size)
    splines = basis_of.Splines(kernel_size.long().contiguous(), is_open_spline.byte().contiguous(), degree)
    basis, index = basis_of.spline_basis(points.to(torch.promote_types(points.dtype, torch.float32)), splines)
    if not is_traced() and (count := _control_counts.get(kernel_size)):
        _control_counts.put(index, count)
    return basis.to(pseudo.dtype), index


@composite
def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """(E, D2): each of (E, D1) rows times the (K, D1, D2) weights at its (E, S) indices, blended by its basis."""
    for name, factor in (("x", x), ("weight", weight), ("basis", basis)):
        check_features(name, factor, None, x.device)
    check_id_tensor("weight_index", weight_index, x)
    is_formed = (x.dim(), weight.dim(), basis.dim()) == (2, 3, 2) and basis.shape == weight_index.shape
    if not is_formed or x.shape != (basis.shape[0], weight.shape[1]):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (x, weight, basis, weight_index))
        raise InputError(f"x, weight, basis and weight_index must be (E, D1), (K, D1, D2) and twice (E, S): {shapes}")
    if _control_counts.get(weight_index) != weight.shape[0]:
        check_once(check_below, "weight_index", weight_index, weight.shape[0])
    dtype = torch.promote_types(x.dtype, weight.dtype)
    return weighting.spline_weighting(x.to(dtype), weight.to(dtype), basis.to(dtype), weight_index.long())


@composite
def segment_matmul(input: Tensor, ptr: Tensor, other: Tensor) -> Tensor:
    """Multiplies the rows ptr[i]:ptr[i + 1] of the (n, D1) input by matrix i of (R, D1, D2)."""
    if ptr.shape != (other.shape[0] + 1,):
        raise InputError(
            f"ptr must have one offset more than the {len(other)} matrices, but has shape {tuple(ptr.shape)}"
        )
    check_id_tensor("ptr", ptr, ptr)
    check_once(check_offsets, "ptr", ptr, len(input))
    return segment_mm(input, other, ptr.diff())
