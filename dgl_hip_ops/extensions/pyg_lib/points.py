"""pyg-lib's operators on batches of point clouds. A `ptr` has the offsets of the clouds, or is None for one."""

import itertools
import math

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.pyg_lib.library import opaque
from dgl_hip_ops.primitives import knn as neighbors
from dgl_hip_ops.primitives.common.checks import as_ids, check_device
from dgl_hip_ops.primitives.common.clouds import as_floats, offsets_of, owners_of
from dgl_hip_ops.primitives.common.library import unknown_size
from dgl_hip_ops.primitives.farthest_points import farthest_points
from dgl_hip_ops.primitives.radius_search import radius_search
from dgl_hip_ops.primitives.radius_search.arguments import Clouds
from dgl_hip_ops.runtime.streams import to_device


def _as_rows(name: str, points: Tensor) -> Tensor:
    if not points.dim():
        raise InputError(f"{name} must have a row for each point, but has no axes")
    return points.reshape(len(points), math.prod(points.shape[1:]))


def _sizes(name: str, ptr: Tensor | None, count: int) -> list[int]:
    """The sizes of the clouds, which must share `count` points. It waits if `ptr` is on a GPU."""
    if ptr is None:
        return [count]
    offsets = as_ids(name, ptr).tolist()
    sizes = [end - begin for begin, end in itertools.pairwise(offsets)]
    if offsets[:1] != [0] or offsets[-1] != count or min(sizes, default=0) < 0:
        raise InputError(f"{name} must rise from 0 to the {count} points, but is {ptr}")
    return sizes


def _both(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> tuple[Clouds, Clouds]:
    """Two batches with as many clouds. A batch vector does not show the empty clouds at its end, so they are added."""
    check_device("y", y, x.device)
    x, y, dtype = _as_rows("x", x), _as_rows("y", y), torch.promote_types(x.dtype, y.dtype)
    if x.shape[1] != y.shape[1]:
        raise InputError(f"x and y must have as many coordinates, but have {x.shape[1]} and {y.shape[1]}")
    of_x = _sizes("ptr_x", ptr_x, len(x))
    of_y = of_x if ptr_y is ptr_x and len(x) == len(y) else _sizes("ptr_y", ptr_y, len(y))
    clouds = max(len(of_x), len(of_y), 1)
    if clouds > 1 and (ptr_x is None or ptr_y is None):
        raise InputError(f"one of x and y is a batch of {clouds} clouds, so the other needs a batch vector too")
    first, second = (
        Clouds(as_floats(points.to(dtype)).contiguous(), sizes + [0] * (clouds - len(sizes)))
        for points, sizes in ((x, of_x), (y, of_y))
    )
    return first, second


def _new_pairs(x: Tensor, *_: object) -> Tensor:
    return x.new_empty((2, unknown_size()), dtype=torch.int64)


def _new_ids(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape[0], dtype=torch.int64)


@opaque(_new_pairs)
def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """(2, pairs): each row of y, and its k nearest rows of x, nearest first. A short cloud gives fewer."""
    if k < 1:
        raise InputError(f"k must be at least 1, but is {k}")
    (points, sizes), (queries, query_sizes) = _both(x, y, ptr_x, ptr_y)
    if cosine:
        points, queries = (
            torch.nn.functional.normalize(rows, eps=torch.finfo(rows.dtype).tiny) for rows in (points, queries)
        )
    found = neighbors.knn(points, queries, sizes, query_sizes, k := min(k, max(sizes)), False)
    pairs = torch.stack([owners_of(found), found.view(-1)])
    return pairs if min(sizes) >= k else pairs[:, pairs[1] >= 0].contiguous()


@opaque(_new_pairs)
def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    """(2, pairs): each row of y, and the rows of x that are less than r away. Of too many, the first are kept."""
    if not r > 0 or max_num_neighbors < 0:
        raise InputError(
            f"r must be positive and max_num_neighbors at least 0, but they are {r} and {max_num_neighbors}"
        )
    return radius_search(*_both(x, y, ptr_x, ptr_y), r * r, max_num_neighbors, ignore_same_index)


@opaque(_new_ids)
def nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None) -> Tensor:
    """For each row of x, the nearest row of y."""
    (queries, query_sizes), (points, sizes) = _both(x, y, ptr_x, ptr_y)
    if lacking := [cloud for cloud, size in enumerate(sizes) if query_sizes[cloud] and not size]:
        raise InputError(f"cloud {lacking[0]} has points in x, but none in y")
    return neighbors.knn(points, queries, sizes, query_sizes, 1, False).view(-1)


@opaque(lambda src, *_: src.new_empty(unknown_size(), dtype=torch.int64), is_random=True)
def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    """Picks that share of each cloud's rows, rounded up. Each is the farthest from those before it."""
    if not 0 < ratio <= 1:
        raise InputError(f"ratio must be above 0 and at most 1, but is {ratio}")
    points = as_floats(_as_rows("src", src))
    sizes = _sizes("ptr", ptr, len(points))
    counts = torch.tensor(sizes, dtype=torch.int64, device="cpu")
    picks = (counts.float() * ratio).ceil().long().minimum(counts).tolist()  # pyg-lib rounds in float32
    starts = torch.randint_like(counts, 2**62) % counts.clamp(min=1) if random_start else torch.zeros_like(counts)
    offsets, pick_offsets = offsets_of(sizes, src.device), offsets_of(picks, src.device)
    return farthest_points(points, offsets, to_device(starts, src.device), pick_offsets, sum(picks))


@opaque(_new_ids)
def grid_cluster(pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None) -> Tensor:
    """The voxel of each point, in a grid from `start` to `end`. The first axis varies fastest."""
    points = _as_rows("pos", pos)
    for name, values in (("size", size), ("start", start), ("end", end)):
        if values is not None and values.numel() != points.shape[1]:
            raise InputError(f"{name} must have a value for each of {points.shape[1]} axes, but has {values.numel()}")
    if not len(points):
        return _new_ids(points)
    size = size.flatten().to(pos.device)
    start = points.amin(0) if start is None else start.flatten().to(pos.device)
    end = points.amax(0) if end is None else end.flatten().to(pos.device)
    spans = (end - start).div(size, rounding_mode="trunc")
    if not ((size > 0) & (spans >= 0)).all() & ((spans.double() + 1).prod() < 2.0**63):
        raise InputError(f"voxels of size {size.tolist()} make no grid from {start.tolist()} to {end.tolist()}")
    cells = spans.long() + 1
    return ((points - start).div(size, rounding_mode="trunc").long() * (cells.cumprod(0) // cells)).sum(1)
