"""Arguments that mean something only to DGL's CUDA build."""

from typing import Any

from dgl._ffi.object import ObjectBase, register_object

from dgl_hip_ops.plugin.registry import overrides


@register_object("partition.NDArrayPartition")
class _Partition(ObjectBase):
    """libdgl's object, with room for attributes."""


@overrides("dgl.partition:NDArrayPartition.__init__")
def make_partition(stock: Any, partition: Any, array_size: int, num_parts: int, mode: str, part_ranges: Any) -> None:
    """libdgl does not tell the sizes of a partition by remainder, which the handlers need."""
    stock(partition, array_size, num_parts, mode, part_ranges)
    if mode == "remainder":
        vars(partition.get()).update(array_size=array_size, num_parts=num_parts)
