"""NDArrayPartition. One by range is the (parts + 1,) tensor of its bounds; one by remainder is libdgl's object."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.operators.common.checks import as_ids
from dgl_hip_ops.operators.validate import check_ranges
from dgl_hip_ops.plugin.registry import handles
from dgl_hip_ops.plugin.router import wrap


@handles("DGLNDArrayPartitionCreateRangeBased")
def by_range(array_size: int, num_parts: int, bounds: Tensor) -> Tensor:
    return as_ids("part_ranges", bounds)


@handles("DGLNDArrayPartitionGetPartSize")
def part_size(bounds: Tensor, part: int) -> int:
    return int(bounds.diff()[part])


def _parts_and_local_ids(partition: Any, ids: Tensor) -> tuple[Tensor, Tensor]:
    ids = as_ids("idxs", ids)
    if not isinstance(partition, Tensor):
        check_ranges([("idxs", ids, partition.array_size)])
        return ids % partition.num_parts, ids // partition.num_parts
    check_ranges([("idxs", ids, int(partition[-1]))])
    bounds = partition.to(ids)
    parts = torch.bucketize(ids, bounds, right=True) - 1
    return parts, ids - bounds[parts]


@handles("DGLNDArrayPartitionMapToLocal")
def to_local(partition: Any, ids: Tensor) -> Tensor:
    return _parts_and_local_ids(partition, ids)[1]


@handles("DGLNDArrayPartitionMapToGlobal")
def to_global(partition: Any, ids: Tensor, part: int) -> Tensor:
    return ids + int(partition[part]) if isinstance(partition, Tensor) else ids * partition.num_parts + part


@handles("DGLNDArrayPartitionGeneratePermutation")
def group_by_part(partition: Any, ids: Tensor) -> Any:
    parts = _parts_and_local_ids(partition, ids)[0]
    count = len(partition) - 1 if isinstance(partition, Tensor) else partition.num_parts
    return lambda position: wrap(parts.bincount(minlength=count) if position else parts.argsort(stable=True).to(ids))
