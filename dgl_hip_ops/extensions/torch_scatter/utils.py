"""Lines an index up with the values that it groups."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.checks import check_below, check_id_tensor, check_once


def aligned(index: Tensor, other: Tensor, dim: int) -> Tensor:
    """The index with as many axes as `other`. A vector lies along `dim`, and any other starts at the first axis."""
    shape = list(index.shape)
    if index.dim() == 1:
        shape = [1] * (dim + other.dim() if dim < 0 else dim) + shape
    return index.reshape(shape + [1] * (other.dim() - len(shape)))


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src`, expanded to the shape of `other`. A vector lies along `dim`."""
    return aligned(src, other, dim).expand(other.shape)


def resized(like: Tensor, dim: int, size: int) -> list[int]:
    """The shape of a tensor, with another size along `dim`."""
    shape = list(like.shape)
    shape[dim] = size
    return shape


def gathered(src: Tensor, dim: int, index: Tensor) -> Tensor:
    """As torch.gather, whose backward pass would keep `src` alive and forbid changing it. The other axes must match."""
    dim = dim + src.dim() if dim < 0 else dim
    outer = inner = 1
    for axis, size in enumerate(src.shape):
        outer, inner = outer * (size if axis < dim else 1), inner * (size if axis > dim else 1)
    firsts = torch.arange(outer, device=src.device).view(outer, 1, 1) * (src.size(dim) * inner)
    places = (firsts + torch.arange(inner, device=src.device)).add(
        index.reshape(outer, index.size(dim), inner), alpha=inner
    )
    return src.flatten().index_select(0, places.flatten()).view(index.shape)


def widened(values: Tensor) -> Tensor:
    """16-bit floats as float32, in which their sums stay exact for longer."""
    return values.float() if values.dtype == torch.float16 or values.dtype == torch.bfloat16 else values


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    """The result, in `out` if there is one."""
    if out is None:
        return result
    if out.shape != result.shape:
        raise InputError(f"out must have the shape {list(result.shape)}, but has {list(out.shape)}")
    return out.copy_(result)


@torch.jit.unused
def _check_index(index: Tensor, beside: Tensor, size: int) -> None:
    check_id_tensor("index", index, beside)
    check_once(check_below, "index", index, size)


def checked_size(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> int:
    """The number of groups. Outside TorchScript, it raises unless the index is in their range."""
    if out is not None:
        size = out.size(dim)
    elif dim_size is not None:
        size = dim_size
    else:
        size = int(index.max()) + 1 if index.numel() > 0 else 0
    if not torch.jit.is_scripting():
        _check_index(index, src, size)
    return size
