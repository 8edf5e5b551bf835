"""Orders a graph's in-edges by time, so that those early enough for a seed are found by bisection."""

from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import coo_to_csr


def check_times(name: str, times: Tensor, count: int | None) -> None:
    """Raises unless the times are (count,) integers. `count` may be None for any."""
    if times.is_floating_point() or times.is_complex():
        raise InputError(f"{name} must be integers, but is {times.dtype}")
    if times.dim() != 1 or count not in (None, times.shape[0]):
        raise InputError(f"{name} must have shape ({'n' if count is None else count},), but has {tuple(times.shape)}")


def csc_by_time(src: Tensor, dst: Tensor, num_dst: int, times: Tensor) -> Csr:
    """The CSC of (nnz,) edges whose rows ascend by the edges' (nnz,) times, and then by id."""
    order = times.argsort(stable=True).to(dst.dtype)
    indptr, edge_ids, _ = coo_to_csr(dst.index_select(0, order), order, num_dst, order.shape[0])
    return Csr(indptr, src.index_select(0, edge_ids), edge_ids, order.shape[0])
