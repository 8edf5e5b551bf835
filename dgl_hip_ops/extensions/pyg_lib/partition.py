"""Stands in for pyg_lib.partition, with the METIS in DGL's library."""

import contextlib
import io

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions.pyg_lib.graphs import as_csr
from dgl_hip_ops.extensions.pyg_lib.left_out import left_out, missing_from
from dgl_hip_ops.primitives.coo_to_csr import expand_rows

__getattr__ = missing_from("pyg_lib.partition")


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """Each node's part, such that few edges cross. It runs on the host, and takes every edge as undirected."""
    if node_weight is not None or edge_weight is not None:
        left_out("metis with node_weight or edge_weight")()
    if num_partitions < 1:
        raise InputError(f"num_partitions must be at least 1, but is {num_partitions}")
    try:
        import dgl
    except ImportError as error:
        raise ImportError("pyg_lib.partition.metis needs pyg-lib itself, or DGL, which has METIS too") from error
    csr, count = as_csr(rowptr.cpu(), col.cpu()), len(rowptr) - 1
    ends = torch.stack([expand_rows(csr.indptr, csr.nnz), csr.indices]).long()
    ends = ends[:, ends[0] != ends[1]]
    if num_partitions == 1 or not ends.numel():  # METIS takes neither
        return torch.arange(count, device=rowptr.device) * num_partitions // max(count, 1)
    with contextlib.redirect_stdout(io.StringIO()):  # DGL prints its timings
        graph = dgl.graph(tuple(ends), num_nodes=count)
        parts: Tensor = dgl.metis_partition_assignment(
            graph, num_partitions, mode="recursive" if recursive else "k-way"
        )
    return parts.to(rowptr.device)
