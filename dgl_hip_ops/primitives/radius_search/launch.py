"""Launches the radius search."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.clouds import offsets_of
from dgl_hip_ops.primitives.common.launching import C_TYPES
from dgl_hip_ops.primitives.offsets import offsets
from dgl_hip_ops.primitives.radius_search.arguments import Clouds, grid_for


def radius_search(among: Clouds, queries: Clouds, bound: float, limit: int, excludes_self: bool) -> Tensor:
    """Sorts large clouds by cell, counts each query's points, and writes them."""
    points, count = among.points, queries.points.shape[0]
    driver, (width, bits) = runtime.driver(points.device), grid_for(among, bound)
    program = driver.program("radius_search", scalar_t=C_TYPES[points.dtype])
    point_offsets = offsets_of(among.sizes, points.device)
    query_offsets = point_offsets if queries.sizes == among.sizes else offsets_of(queries.sizes, points.device)
    grid, keys, ids = program.Grid(width=width, bits=bits), None, None

    def packed(rows: Tensor, starts: Tensor) -> bytes:
        return program.Clouds(
            points=rows, offsets=starts, count=rows.shape[0], clouds=len(among.sizes), dims=rows.shape[1]
        )

    if max(among.sizes, default=0) >= driver.tuning.grid_from_points:
        keys = point_offsets.new_empty(points.shape[0])
        args = program.KeyArgs(of=packed(points, point_offsets), grid=grid, keys=keys)
        program.launch("cell_keys", program.blocks_for(points.shape[0]), args)
        keys, ids = keys.sort(stable=True)
        points = points.index_select(0, ids)

    counts = point_offsets.new_empty(count)

    def search(kernel: str, starts: Tensor | None, pairs: Tensor | None) -> None:
        args = program.SearchArgs(
            among=packed(points, point_offsets),
            queries=packed(queries.points, query_offsets),
            grid=grid,
            keys=keys,
            ids=ids,
            bound=bound,
            limit=limit,
            excludes_self=excludes_self,
            counts=counts,
            offsets=starts,
            total=0 if pairs is None else pairs.shape[1],
            pairs=pairs,
        )
        program.launch(kernel, program.blocks_for(count * driver.properties.wave), args)

    search("count_near", None, None)
    starts = offsets(counts, limit + 1)
    pairs = points.new_empty((2, int(starts[-1])), dtype=torch.int64)
    search("write_near", starts, pairs)
    return pairs
