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


def _new_result(points: Tensor, offsets: Tensor, starts: Tensor, pick_offsets: Tensor, total: int) -> Tensor:
    return starts.new_empty(total)


def _pick_in_step(clouds: Tensor, pick: Tensor, steps: int) -> Tensor:
    """(B, steps) positions in (B, D, N) clouds."""
    picks, nearest = [pick], None
    for _ in range(steps - 1):
        distances = (clouds - clouds.take_along_dim(picks[-1][:, None, None], 2)).square_().sum(1)
        nearest = distances.where(distances > 0, 0) if nearest is None else nearest.fmin(distances)
        picks.append(nearest.argmax(1))
    return torch.stack(picks, 1)


def _reference(points: Tensor, offsets: Tensor, starts: Tensor, pick_offsets: Tensor, total: int) -> Tensor:
    out, sizes, picks = starts.new_empty(total), offsets.diff(), pick_offsets.diff()
    # Clouds of about one size go together, padded with their last point, which then loses every tie.
    magnitudes = sizes.double().log2().ceil()
    for magnitude in magnitudes[picks > 0].unique():
        alike = ((magnitudes == magnitude) & (picks > 0)).nonzero()
        ids = offsets[alike] + torch.arange(int(sizes[alike].max()), device=points.device).minimum(sizes[alike] - 1)
        steps = torch.arange(int(picks[alike].max()), device=points.device)
        chosen, is_wanted = (
            _pick_in_step(points[ids].mT.contiguous(), starts[alike[:, 0]], len(steps)),
            steps < picks[alike],
        )
        out[(pick_offsets[alike] + steps)[is_wanted]] = (offsets[alike] + chosen)[is_wanted]
    return out


def _launch(points: Tensor, offsets: Tensor, starts: Tensor, pick_offsets: Tensor, total: int) -> Tensor:
    driver, (count, dims) = runtime.driver(points.device), points.shape
    program = driver.program("farthest_points", driver.tuning.farthest_points_block, scalar_t=C_TYPES[points.dtype])
    distances, out = points.new_empty(count), starts.new_empty(total)
    args = program.FarthestArgs(
        points=points,
        offsets=offsets,
        starts=starts,
        pick_offsets=pick_offsets,
        dims=dims,
        index_bits=ceil_log2(count),
        distances=distances,
        out=out,
    )
    program.launch("farthest_points", starts.shape[0], args)
    return out


def _examples() -> Iterator[tuple[Any, ...]]:
    yield features(730, 3), torch.tensor([0, 700, 700, 730]), torch.tensor([699, 0, 4]), torch.tensor([0, 6, 6, 9]), 9


@register(fake=_new_result, examples=_examples)
def farthest_points(points: Tensor, offsets: Tensor, starts: Tensor, pick_offsets: Tensor, total: int, /) -> Tensor:
    """Picks (total,) far-apart rows of (n, D) float32 or float64 points, cloud by cloud and in picking order.

    The (B + 1,) int64 offsets bound each cloud's points and its picks. Its first pick is its position in (B,) `starts`.
    """
    run = backend(points.device, _launch, _reference)
    return run(points.detach().contiguous(), offsets, starts, pick_offsets, total)
