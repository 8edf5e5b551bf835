"""Lets DistDGL's tensors and embeddings, which live on the host, take ids and gradients from a GPU."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, edits, replaces
from dgl_hip_ops.versions import has_dgl_2

_BOOK = "dgl.distributed.graph_partition_book:RangePartitionBook"


def _host_ids(ids: Any) -> Any:
    if not isinstance(ids, Tensor):
        return ids
    return ids.to("cpu", torch.int64 if ids.dtype is torch.int32 else ids.dtype).contiguous()


@replaces(CORRECTION, "dgl.distributed.dist_tensor:DistTensor.__getitem__")
def read_rows(stock: Any, tensor: Any, idx: Any) -> Any:
    """Reads rows by ids on any device.

    DGL's store reads only contiguous int64 ids on the CPU, though its own optimisers pass ids from the GPU.
    """
    return stock(tensor, _host_ids(idx))


@replaces(CORRECTION, "dgl.distributed.dist_tensor:DistTensor.__setitem__")
def write_rows(stock: Any, tensor: Any, idx: Any, val: Tensor) -> None:
    """Writes rows from any device. DGL's store takes ids and values only on the CPU."""
    stock(tensor, _host_ids(idx), val.cpu())


@replaces(CORRECTION, f"{_BOOK}.nid2partid", f"{_BOOK}.eid2partid")
def partitions_of(stock: Any, book: Any, ids: Any, type_name: Any) -> Any:
    """Finds the partition of ids on any device. DGL 2.1 hands them to NumPy without moving them to the CPU."""
    return stock(book, _host_ids(ids), type_name)


@replaces(CORRECTION, "dgl.distributed.optim.pytorch.sparse_optim:DistSparseGradOptimizer.step")
def step(stock: Any, optimizer: Any) -> None:
    """Steps a sparse optimiser, with the gradients on the host unless NCCL sends them. Gloo cannot send from a GPU."""
    if not (torch.distributed.is_initialized() and torch.distributed.get_backend() == "nccl"):
        for embedding in optimizer._params:
            embedding._trace = [
                (ids.cpu(), SimpleNamespace(grad=None if rows.grad is None else rows.grad.cpu()))
                for ids, rows in embedding._trace
            ]
    stock(optimizer)


if has_dgl_2():
    edits(
        CORRECTION,
        "dgl.distributed.optim.pytorch.sparse_optim:DistSparseGradOptimizer.step",
        "Works for a lone trainer, which has no process group.",
        {"if th.distributed.get_backend()": "if th.distributed.is_initialized() and th.distributed.get_backend()"},
    )
