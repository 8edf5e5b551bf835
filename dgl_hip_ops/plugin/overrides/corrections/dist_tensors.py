"""Lets DistDGL's tensors and embeddings, which live on the host, take ids and gradients from a GPU."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.plugin.registry import overrides

_BOOK = "dgl.distributed.graph_partition_book:RangePartitionBook"


def _host_ids(ids: Any) -> Any:
    if not isinstance(ids, Tensor):
        return ids
    return ids.to("cpu", torch.int64 if ids.dtype is torch.int32 else ids.dtype).contiguous()


@overrides("dgl.distributed.dist_tensor:DistTensor.__getitem__")
def read_rows(stock: Any, tensor: Any, idx: Any) -> Any:
    """DGL's store reads only contiguous int64 ids on the CPU, though its own optimisers pass ids from the GPU."""
    return stock(tensor, _host_ids(idx))


@overrides("dgl.distributed.dist_tensor:DistTensor.__setitem__")
def write_rows(stock: Any, tensor: Any, idx: Any, val: Tensor) -> None:
    """DGL's store takes ids and values only on the CPU."""
    stock(tensor, _host_ids(idx), val.cpu())


@overrides(f"{_BOOK}.nid2partid", f"{_BOOK}.eid2partid")
def partitions_of(stock: Any, book: Any, ids: Any, type_name: Any) -> Any:
    """DGL 2.1 makes a NumPy array of the ids without moving them to the CPU."""
    return stock(book, _host_ids(ids), type_name)


@overrides("dgl.distributed.optim.pytorch.sparse_optim:DistSparseGradOptimizer.step")
def step(stock: Any, optimizer: Any) -> None:
    """DGL exchanges gradients on the device that they are on, but only NCCL sends from a GPU."""
    if not (torch.distributed.is_initialized() and torch.distributed.get_backend() == "nccl"):
        for embedding in optimizer._params:
            embedding._trace = [
                (ids.cpu(), SimpleNamespace(grad=None if rows.grad is None else rows.grad.cpu()))
                for ids, rows in embedding._trace
            ]
    stock(optimizer)
