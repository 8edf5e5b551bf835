"""Argument checks that several operators share. Each error names the argument and the value."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import Findings
from dgl_hip_ops.ops.backend import backend

ID_DTYPES = (torch.int32, torch.int64)
FEATURE_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
WEIGHT_DTYPES = (*FEATURE_DTYPES, torch.bool, torch.uint8, torch.int8)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}")


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise InputError(f"{name} must be on {device}, but is on {tensor.device}")


def check_count(name: str, count: int, dtype: torch.dtype) -> None:
    if not 0 <= count <= torch.iinfo(dtype).max:
        raise InputError(f"{name} must be from 0 to {torch.iinfo(dtype).max} with {dtype} ids, but is {count}")


def narrow_ids(name: str, ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts integers, but never wraps one."""
    if dtype is torch.int32 and ids.dtype is torch.int64 and ids.numel():
        for extreme in torch.stack(ids.aminmax()).tolist():
            if not -(2**31) <= extreme < 2**31:
                raise InputError(f"{name} holds {extreme}, which does not fit in int32")
    return ids.to(dtype)


def as_ids(name: str, value: Any, like: Tensor | None = None) -> Tensor:
    """A contiguous vector of ids. A tensor must match `like`; a list is made to."""
    ids = value
    if not isinstance(ids, Tensor):
        try:
            ids = torch.as_tensor(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be 64-bit integers: {error}") from None
        ids = ids if ids.numel() else ids.long()
        if like is not None and ids.dtype in ID_DTYPES:
            ids = narrow_ids(name, ids, like.dtype).to(like.device)
    if ids.dtype not in ID_DTYPES or (like is not None and ids.dtype is not like.dtype):
        raise InputError(f"{name} must be {'int32 or int64' if like is None else like.dtype}, but is {ids.dtype}")
    if like is not None:
        check_device(name, ids, like.device)
    if ids.dim() > 1:
        raise InputError(f"{name} must be one-dimensional, but has shape {tuple(ids.shape)}")
    return ids.contiguous() if ids.dim() else ids.view(1)


def check_extreme(name: str, found: Findings, count: int, limit: int) -> None:
    if count and not 0 <= found.extreme < limit:
        raise InputError(f"{name} holds {found.extreme}, but must be at least 0 and below {limit}")


def check_ranges(arrays: Sequence[tuple[str, Tensor, int]]) -> list[Findings]:
    """Each is a name, ids and their limit. One wait serves all."""
    if not arrays:
        return []
    findings: list[Findings] = backend(arrays[0][1].device).survey([ids for _, ids, _ in arrays])
    for (name, ids, limit), found in zip(arrays, findings, strict=True):
        check_extreme(name, found, ids.shape[0], limit)
    return findings


def check_indptr(indptr: Tensor, entries: int) -> None:
    if not len(indptr):
        raise InputError("indptr must have at least one value")
    if not check_ranges([("indptr", indptr, entries + 1)])[0].ascending:
        at = int((indptr.diff() < 0).nonzero()[0])
        raise InputError(f"indptr must not decrease, but has {indptr[at : at + 2].tolist()} at position {at}")
    if (ends := [int(indptr[0]), int(indptr[-1])]) != [0, entries]:
        raise InputError(f"indptr must run from 0 to the {entries} entries, but runs from {ends[0]} to {ends[1]}")


def check_features(name: str, features: object, rows: int | None, device: torch.device) -> None:
    if not isinstance(features, Tensor):
        raise InputError(f"{name} must be a tensor, but got {type(features).__name__}")
    if features.dtype not in FEATURE_DTYPES:
        raise InputError(f"{name} must be float16, bfloat16, float32 or float64, but is {features.dtype}")
    shape = features.shape
    if not shape or (rows is not None and shape[0] != rows):
        raise InputError(f"{name} must have {'some' if rows is None else rows} rows, but has shape {tuple(shape)}")
    check_device(name, features, device)


def as_fanout(name: str, value: Any, replace: bool = False, rows: int = 1) -> int:
    fanout = int(value)
    if fanout < -1:
        raise InputError(f"{name} must be -1 or more, but is {fanout}")
    if replace and fanout * rows >= 2**31:
        raise InputError(f"{name} {fanout} with replacement makes 2^31 or more picks from {rows} rows")
    return min(fanout, 2**62)


def as_edge_values(name: str, values: Tensor, edges: int, dtypes: Collection[torch.dtype] = WEIGHT_DTYPES) -> Tensor:
    """A contiguous vector with one value an edge."""
    if values.dtype not in dtypes:
        raise InputError(f"{name} must be one of {', '.join(map(str, dtypes))}, but is {values.dtype}")
    if values.shape[:1] != (edges,) or values.numel() != edges:
        raise InputError(f"{name} must have one value for each of {edges} edges, but has shape {tuple(values.shape)}")
    is_ready = values.dim() == 1 and values.is_contiguous() and not values.requires_grad
    return values if is_ready else values.detach().contiguous().view(edges)


def check_weights(name: str, weights: Tensor) -> None:
    """Reads all of them. The samplers check only what they visit, and call this for the message."""
    if weights.dtype not in (torch.bool, torch.uint8) and len(
        bad := (~((weights >= 0) & weights.isfinite())).nonzero()
    ):
        edge = int(bad[0])
        raise InputError(f"{name} must be finite and not negative, but is {weights[edge].item()} for edge {edge}")
