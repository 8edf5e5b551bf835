"""Checks of arguments' form that several operators share. Each error names the argument and the value."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError

ID_DTYPES = (torch.int32, torch.int64)
FEATURE_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
WEIGHT_DTYPES = (*FEATURE_DTYPES, torch.bool, torch.uint8, torch.int8)
_LARGEST_IDS = {torch.int32: 2**31 - 1, torch.int64: 2**63 - 1}


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raises unless the value is one of the choices."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}")


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    """Raises unless the tensor is on that device."""
    if tensor.device != device:
        raise InputError(f"{name} must be on {device}, but is on {tensor.device}")


def check_count(name: str, count: int, dtype: torch.dtype) -> None:
    """Raises unless ids of that type can hold the count."""
    if not 0 <= count <= _LARGEST_IDS[dtype]:
        raise InputError(f"{name} must be from 0 to {_LARGEST_IDS[dtype]} with {dtype} ids, but is {count}")


def narrow_ids(name: str, ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts ids to `dtype`, and raises where one would wrap."""
    if dtype is torch.int32 and ids.dtype is torch.int64 and ids.numel():
        for extreme in torch.stack(ids.aminmax()).tolist():
            if not -(2**31) <= extreme < 2**31:
                raise InputError(f"{name} holds {extreme}, which does not fit in int32")
    return ids.to(dtype)


def as_ids(name: str, value: Any, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
    """The value as contiguous (n,) int32 or int64 ids. A tensor must have the type and device given; a list is cast."""
    ids = value
    if not isinstance(ids, Tensor):
        try:
            ids = torch.as_tensor(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be 64-bit integers: {error}") from None
        ids = ids if ids.numel() else ids.long()
        if ids.dtype in ID_DTYPES:
            ids = narrow_ids(name, ids, dtype or ids.dtype).to(device)
    if ids.dtype not in ID_DTYPES or (dtype is not None and ids.dtype is not dtype):
        raise InputError(f"{name} must be {dtype or 'int32 or int64'}, but is {ids.dtype}")
    if device is not None:
        check_device(name, ids, device)
    if ids.dim() > 1:
        raise InputError(f"{name} must be one-dimensional, but has shape {tuple(ids.shape)}")
    return ids.contiguous() if ids.dim() else ids.view(1)


def check_features(name: str, features: object, rows: int | None, device: torch.device) -> None:
    """Raises unless `features` is a float tensor of shape (rows, *F) on that device. `rows` may be None for any."""
    if not isinstance(features, Tensor):
        raise InputError(f"{name} must be a tensor, but got {type(features).__name__}")
    if features.dtype not in FEATURE_DTYPES:
        raise InputError(f"{name} must be float16, bfloat16, float32 or float64, but is {features.dtype}")
    shape = features.shape
    if not shape or (rows is not None and shape[0] != rows):
        raise InputError(f"{name} must have {'some' if rows is None else rows} rows, but has shape {tuple(shape)}")
    if features.device != device:
        check_device(name, features, device)


def as_fanout(name: str, value: Any, replace: bool = False, rows: int = 1) -> int:
    """Checks and returns the number of picks for each of `rows` rows, where -1 means all."""
    fanout = int(value)
    if fanout < -1:
        raise InputError(f"{name} must be -1 or more, but is {fanout}")
    if replace and fanout * rows >= 2**31:
        raise InputError(f"{name} {fanout} with replacement makes 2^31 or more picks from {rows} rows")
    return min(fanout, 2**62)


def as_edge_values(name: str, values: Tensor, edges: int, dtypes: Collection[torch.dtype] = WEIGHT_DTYPES) -> Tensor:
    """Checks that a tensor has one value for each edge, and returns it as (edges,), contiguous and detached."""
    if values.dtype not in dtypes:
        raise InputError(f"{name} must be one of {', '.join(map(str, dtypes))}, but is {values.dtype}")
    if values.shape[:1] != (edges,) or values.numel() != edges:
        raise InputError(f"{name} must have one value for each of {edges} edges, but has shape {tuple(values.shape)}")
    is_ready = values.dim() == 1 and values.is_contiguous() and not values.requires_grad
    return values if is_ready else values.detach().contiguous().view(edges)


def are_weights(values: Tensor) -> Tensor:
    """Which of the values may be weights: those that are finite and not negative."""
    return (values >= 0) & values.isfinite()


def check_weights(name: str, weights: Tensor) -> None:
    """Raises for a negative or non-finite one of (edges,) weights. It reads them all, and waits.

    The samplers check only what they visit, and call this for the message.
    """
    if weights.dtype in (torch.bool, torch.uint8):
        return
    if len(bad := (~are_weights(weights)).nonzero()):
        edge = int(bad[0])
        raise InputError(f"{name} must be finite and not negative, but is {weights[edge].item()} for edge {edge}")
