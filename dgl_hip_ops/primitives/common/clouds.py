"""What the operators on batches of point clouds share."""

import itertools

import torch
from torch import Tensor

from dgl_hip_ops.runtime.streams import to_device


def as_floats(points: Tensor) -> Tensor:
    """The points in float32 or float64, and detached."""
    return points.detach().to(
        torch.promote_types(points.dtype, torch.float32) if points.is_floating_point() else torch.float64
    )


def offsets_of(sizes: list[int], device: torch.device) -> Tensor:
    """Where each cloud starts, and the last one ends. Equal sizes need no upload, and so can be recorded."""
    if sizes and min(sizes) == max(sizes) > 0:
        return torch.arange(0, sum(sizes) + 1, sizes[0], device=device)
    return to_device(torch.tensor([0, *itertools.accumulate(sizes)], device="cpu"), device)


def owners_of(neighbors: Tensor) -> Tensor:
    """(m * k,): the query that each of (m, k) neighbours belongs to."""
    count, k = neighbors.shape
    return torch.arange(count, device=neighbors.device)[:, None].expand(count, k).contiguous().view(-1)
