"""The types that torch computes in, and a square root with the gradient that its statistics have."""

import torch
from torch import Tensor


def autocast_dtype(device_type: str) -> torch.dtype | None:
    """The type that autocast gives products on such a device, or None if it is off."""
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None


def computed_dtype(x: Tensor) -> torch.dtype:
    """The type that a dense layer gives for x."""
    return x.dtype if x.dtype is torch.float64 else autocast_dtype(x.device.type) or x.dtype


def wide_dtype(values: Tensor) -> torch.dtype:
    """The type to add the values up in: at least float32."""
    return torch.promote_types(values.dtype, torch.float32)


def root(squares: Tensor) -> Tensor:
    """The square root. As that of torch's std and norm, its gradient at 0 is 0."""
    is_zero = squares == 0
    return squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
