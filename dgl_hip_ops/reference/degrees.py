"""The lengths of a CSR's rows."""

from torch import Tensor


def row_lengths(indptr: Tensor) -> Tensor:
    return indptr.diff()


def divide_by_lengths(indptr: Tensor, values: Tensor) -> Tensor:
    """Differentiable. Half types cannot hold a length, so they are divided in float32."""
    lengths = indptr.diff().clamp_(min=1).view(-1, *[1] * (values.dim() - 1))
    return values / lengths if values.element_size() > 2 else (values / lengths.float()).to(values.dtype)
