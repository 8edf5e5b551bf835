"""k nearest neighbours within segments of points."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_log2
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.runtime.streams import to_device

_REFERENCE_DISTANCES = 1 << 24  # at a time


def _new_result(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, *_: bool
) -> Tensor:
    return points.new_empty((queries.shape[0], k), dtype=torch.int64)


def _reference(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, excludes_self: bool
) -> Tensor:
    found, first_point, first_query = [], 0, 0
    for segment, its_queries in zip(points.split(point_sizes), queries.split(query_sizes), strict=True):
        for some in its_queries.split(max(_REFERENCE_DISTANCES // len(segment), 1)):
            distances = torch.cdist(some.double(), segment.double(), compute_mode="donot_use_mm_for_euclid_dist")
            if excludes_self:  # it then comes first, and is dropped
                distances.diagonal(first_query - first_point).fill_(-1)
            found.append(distances.argsort(dim=1, stable=True)[:, excludes_self : k + excludes_self] + first_point)
            first_query += len(some)
        first_point += len(segment)
    return torch.cat(found)


def _offsets(sizes: list[int], device: torch.device) -> Tensor:
    """Where each segment starts, and the last one ends. Equal sizes need no upload, and so can be recorded."""
    if min(sizes) == max(sizes) > 0:
        return torch.arange(0, sum(sizes) + 1, sizes[0], device=device)
    return to_device(torch.tensor([0, *itertools.accumulate(sizes)], device="cpu"), device)


def _launch(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, excludes_self: bool
) -> Tensor:
    driver, out = runtime.driver(points.device), _new_result(points, queries, point_sizes, query_sizes, k)
    program = driver.program("knn", scalar_t=C_TYPES[points.dtype], QUERIES=driver.tuning.knn_queries)
    point_offsets = _offsets(point_sizes, points.device)
    query_offsets = point_offsets if query_sizes == point_sizes else _offsets(query_sizes, points.device)
    args = program.KnnArgs(
        points=points,
        queries=queries,
        point_offsets=point_offsets,
        query_offsets=query_offsets,
        segments=len(point_sizes),
        dims=points.shape[1],
        k=k,
        index_bits=ceil_log2(max(point_sizes)),
        excludes_self=excludes_self,
        neighbors=out,
    )
    tile = program.block // driver.properties.wave * driver.tuning.knn_queries
    program.launch("knn", queries.shape[0] // tile + len(query_sizes), args)
    return out


def _examples() -> Iterator[tuple[Any, ...]]:
    yield (points := features(210, 3)), points, [70, 140], [70, 140], 5, True
    yield features(80, 20), features(3, 20), [80], [3], 70, False


@register(fake=_new_result, examples=_examples, replayable=False)
def knn(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, excludes_self: bool, /
) -> Tensor:
    """The (m, k) points nearest to each of (m, D) queries, nearest first, within its segment of the (n, D) points.

    Both are float32 or float64, and every segment must have k points to choose from. With `excludes_self`, the
    queries are the points, and none is its own neighbour.
    """
    run = backend(points.device, _launch, _reference)
    return run(points.detach().contiguous(), queries.detach().contiguous(), point_sizes, query_sizes, k, excludes_self)
