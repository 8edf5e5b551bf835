"""Farthest point sampling."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_log2
from dgl_hip_ops.primitives.common.library import register


def _new_result(points: Tensor, starts: Tensor, picks: int) -> Tensor:
    return starts.new_empty((starts.shape[0], picks))


def _reference(points: Tensor, starts: Tensor, picks: int) -> Tensor:
    out, pick, nearest = _new_result(points, starts, picks), starts, None
    for step in range(picks):
        out[:, step] = pick
        distances = (points - points.take_along_dim(pick[:, None, None], 1)).square().sum(2)
        nearest = distances if nearest is None else distances.where(distances < nearest, nearest)
        pick = nearest.where(nearest > 0, 0).argmax(1)
    return out


def _launch(points: Tensor, starts: Tensor, picks: int) -> Tensor:
    driver, (clouds, count, dims) = runtime.driver(points.device), points.shape
    program = driver.program("farthest_points", driver.tuning.farthest_points_block, scalar_t=C_TYPES[points.dtype])
    distances, out = points.new_empty((clouds, count)), _new_result(points, starts, picks)
    args = program.FarthestArgs(
        points=points,
        starts=starts,
        count=count,
        dims=dims,
        picks=picks,
        index_bits=ceil_log2(count),
        distances=distances,
        out=out,
    )
    program.launch("farthest_points", clouds, args)
    return out


def _examples() -> Iterator[tuple[Any, ...]]:
    yield features(2, 700, 3), torch.tensor([0, 699]), 6


@register(fake=_new_result, examples=_examples)
def farthest_points(points: Tensor, starts: Tensor, picks: int, /) -> Tensor:
    """Picks (B, picks) far-apart positions in (B, N, D) float32 or float64 clouds, from (B,) int64 starts in range."""
    return backend(points.device, _launch, _reference)(points.detach().contiguous(), starts, picks)
