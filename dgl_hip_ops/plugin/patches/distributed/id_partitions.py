"""Supplies NDArrayPartition on a GPU. One by range is its (parts + 1,) bounds; one by remainder is libdgl's object."""

from typing import Any

import torch
from dgl._ffi.object import ObjectBase, register_object
from torch import Tensor

from dgl_hip_ops.patching import MISSING, replaces
from dgl_hip_ops.plugin.bridge.router import handles, wrap
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.validate import check_ranges


@handles("DGLNDArrayPartitionCreateRangeBased")
def by_range(array_size: int, num_parts: int, bounds: Tensor) -> Tensor:
    """Makes a partition from the bounds of its parts."""
    return as_ids("part_ranges", bounds)


@handles("DGLNDArrayPartitionGetPartSize")
def part_size(bounds: Tensor, part: int) -> int:
    """Counts the ids of one part."""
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
    """Numbers each id within its part."""
    return _parts_and_local_ids(partition, ids)[1]


@handles("DGLNDArrayPartitionMapToGlobal")
def to_global(partition: Any, ids: Tensor, part: int) -> Tensor:
    """Undoes the numbering within a part."""
    return ids + int(partition[part]) if isinstance(partition, Tensor) else ids * partition.num_parts + part


@handles("DGLNDArrayPartitionGeneratePermutation")
def group_by_part(partition: Any, ids: Tensor) -> Any:
    """Gives the order that groups ids by part, and each part's count."""
    parts = _parts_and_local_ids(partition, ids)[0]
    count = len(partition) - 1 if isinstance(partition, Tensor) else partition.num_parts
    return lambda position: wrap(parts.bincount(minlength=count) if position else parts.argsort(stable=True).to(ids))


@register_object("partition.NDArrayPartition")
class _Partition(ObjectBase):
    """libdgl's object, with room for attributes."""


@replaces(MISSING, "dgl.partition:NDArrayPartition.__init__")
def make_partition(stock: Any, partition: Any, array_size: int, num_parts: int, mode: str, part_ranges: Any) -> None:
    """Makes a partition, and keeps its sizes. libdgl does not tell those of a partition by remainder."""
    stock(partition, array_size, num_parts, mode, part_ranges)
    if mode == "remainder":
        vars(partition.get()).update(array_size=array_size, num_parts=num_parts)
