"""The radius search in torch, on the kernel's grid. It also serves the CPU, so it lists few candidates at a time."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from dgl_hip_ops.primitives.pick import ragged
from dgl_hip_ops.primitives.radius_search.arguments import AXES, FARTHEST, Clouds, grid_for

_QUERIES, _CANDIDATES = 1 << 14, 1 << 20  # at a time


def _cells(of: Clouds, width: float) -> tuple[Tensor, Tensor]:
    """Each point's (n,) cloud, and its (n, axes) place in the grid."""
    clouds = torch.repeat_interleave(torch.tensor(of.sizes, dtype=torch.int64, device=of.points.device))
    return clouds, (of.points[:, :AXES].double() / width).nan_to_num(0).clamp(-FARTHEST, FARTHEST).floor().long()


def _keys(clouds: Tensor, places: Tensor, bits: int) -> Tensor:
    for place in places.unbind(-1):
        clouds = clouds << bits | place & (1 << bits) - 1
    return clouds


def _candidates(among: Clouds, queries: Clouds, bound: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs of a query and a point in a cell around it. A query's pairs all come at once."""
    width, bits = grid_for(among, bound)
    keys, ids = _keys(*_cells(among, width), bits).sort(stable=True)
    clouds, places = _cells(queries, width)
    shifts = places.new_tensor(list(itertools.product((-1, 0, 1), repeat=places.shape[1])))
    for first in range(0, len(clouds), _QUERIES):
        around = _keys(clouds[first : first + _QUERIES, None], places[first : first + _QUERIES, None] + shifts, bits)
        begins = torch.searchsorted(keys, around)
        counts = torch.searchsorted(keys, around, right=True) - begins
        sizes = (counts.sum(1).cumsum(0) // _CANDIDATES).unique_consecutive(return_counts=True)[1].tolist()
        for begin, end in itertools.pairwise([0, *itertools.accumulate(sizes)]):
            _, cells, ranks = ragged(counts[begin:end].flatten())
            yield cells // len(shifts) + (first + begin), ids[begins[begin:end].flatten()[cells] + ranks]


def radius_search(among: Clouds, queries: Clouds, bound: float, limit: int, excludes_self: bool) -> Tensor:
    """Searches in torch. The package's `radius_search` describes the arguments."""
    found = [among.points.new_empty((2, 0), dtype=torch.int64)]
    for query, point in _candidates(among, queries, bound):
        distances = among.points.new_zeros(len(query))
        for coordinates, centers in zip(among.points.unbind(1), queries.points.unbind(1), strict=True):
            distances += (coordinates[point] - centers[query]).square_()
        is_near = (distances < bound) & (query != point) if excludes_self else distances < bound
        query, point = query[is_near], point[is_near]
        point = point[(query * len(among.points) + point).argsort()]  # the queries ascend already
        ranks = torch.arange(len(query), device=query.device) - torch.searchsorted(query, query)
        found.append(torch.stack([query, point])[:, ranks < limit])
    return torch.cat(found, 1)
