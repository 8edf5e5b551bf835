"""The points within a distance of each query. Large clouds are searched through a grid of cells."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import features
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.common.sparse import MAX_COUNT
from dgl_hip_ops.primitives.radius_search import launch, reference
from dgl_hip_ops.primitives.radius_search.arguments import Clouds


def _fake(among: Clouds, *_: object) -> Tensor:
    return among.points.new_empty((2, unknown_size()), dtype=torch.int64)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield (small := Clouds(features(90, 3), [70, 0, 20])), small, 5.0, 6, True
    yield Clouds(features(5000, 4), [5000]), Clouds(features(9, 4), [9]), 2.0, 5000, False


@register(fake=_fake, examples=_examples, replayable=False)
def radius_search(among: Clouds, queries: Clouds, bound: float, limit: int, excludes_self: bool, /) -> Tensor:
    """(2, pairs): each query, and each point of the same cloud whose squared distance from it is below `bound`.

    The pairs ascend, and a query keeps its first `limit`. With `excludes_self`, query i is not paired with point i.
    It waits once.
    """
    if (largest := max(among.sizes, default=0)) > MAX_COUNT:
        raise InputError(f"a cloud may have at most {MAX_COUNT} points, but one has {largest}")
    run = backend(among.points.device, launch.radius_search, reference.radius_search)
    return run(among, queries, bound, min(limit, largest), excludes_self)
