"""k nearest neighbours within segments of points."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.clouds import offsets_of
from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_log2
from dgl_hip_ops.primitives.common.library import register

_REFERENCE_DISTANCES = 1 << 22  # at a time
_LAST_KEY = 2**63 - 1


def _new_result(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, *_: bool
) -> Tensor:
    return points.new_empty((queries.shape[0], k), dtype=torch.int64)


def _reference(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, excludes_self: bool
) -> Tensor:
    out = _new_result(points, queries, point_sizes, query_sizes, k).fill_(-1)
    first_point = first_query = 0
    for segment, its_queries in zip(points.double().split(point_sizes), queries.split(query_sizes), strict=True):
        wanted, mask = max(min(k, len(segment) - excludes_self), 0), (1 << ceil_log2(len(segment))) - 1
        positions = torch.arange(len(segment), device=points.device)
        for some in its_queries.split(max(_REFERENCE_DISTANCES // max(len(segment), 1), 1)):
            distances = torch.cdist(some.double(), segment, compute_mode="donot_use_mm_for_euclid_dist")
            # As in the kernel, a key's last bits are its position, so that the first of equally near points wins.
            keys = distances.view(torch.int64).bitwise_and_(_LAST_KEY ^ mask).bitwise_or_(positions)
            if excludes_self:
                keys.diagonal(first_query - first_point).fill_(_LAST_KEY)
            nearest = keys.topk(wanted, largest=False).values & mask
            out[first_query : first_query + len(some), :wanted] = nearest + first_point
            first_query += len(some)
        first_point += len(segment)
    return out


def _launch(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, excludes_self: bool
) -> Tensor:
    driver, out = runtime.driver(points.device), _new_result(points, queries, point_sizes, query_sizes, k)
    program = driver.program("knn", scalar_t=C_TYPES[points.dtype], QUERIES=driver.tuning.knn_queries)
    point_offsets = offsets_of(point_sizes, points.device)
    query_offsets = point_offsets if query_sizes == point_sizes else offsets_of(query_sizes, points.device)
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
    yield features(80, 20), features(3, 20), [75, 5], [2, 1], 70, False


@register(fake=_new_result, examples=_examples, replayable=False)
def knn(
    points: Tensor, queries: Tensor, point_sizes: list[int], query_sizes: list[int], k: int, excludes_self: bool, /
) -> Tensor:
    """The (m, k) points nearest to each of (m, D) queries, nearest first, within its segment of the (n, D) points.

    Both are float32 or float64, and -1 stands for the points that a short segment lacks. With `excludes_self`, the
    queries are the points, and none is its own neighbour.
    """
    run = backend(points.device, _launch, _reference)
    return run(points.detach().contiguous(), queries.detach().contiguous(), point_sizes, query_sizes, k, excludes_self)
