"""Arguments that mean something only to DGL's CUDA build."""

from typing import Any

from dgl._ffi.object import ObjectBase, register_object
from torch import Tensor

from dgl_hip_ops import ops
from dgl_hip_ops.plugin.registry import overrides


@overrides("dgl.random:seed")
def seed(stock: Any, val: int) -> None:
    """DGL's CPU build seeds only the host's generator."""
    stock(val)
    ops.seed(val)


@overrides("dgl.transforms.functional:knn")
def knn(stock: Any, k: int, x: Tensor, x_segs: Any, y: Any, y_segs: Any, algorithm: str, dist: str) -> Any:
    """DGL's CPU build lacks "bruteforce-sharemem", which finds the same neighbours as "bruteforce"."""
    return stock(k, x, x_segs, y, y_segs, algorithm if x.is_cpu else algorithm.removesuffix("-sharemem"), dist)


@register_object("partition.NDArrayPartition")
class _Partition(ObjectBase):
    """libdgl's object, with room for attributes."""


@overrides("dgl.partition:NDArrayPartition.__init__")
def make_partition(stock: Any, partition: Any, array_size: int, num_parts: int, mode: str, part_ranges: Any) -> None:
    """libdgl does not tell the sizes of a partition by remainder, which the handlers need."""
    stock(partition, array_size, num_parts, mode, part_ranges)
    if mode == "remainder":
        vars(partition.get()).update(array_size=array_size, num_parts=num_parts)
