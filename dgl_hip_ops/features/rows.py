"""Reading rows of a feature table wherever it lies."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.pinned import can_map
from dgl_hip_ops.features.read_ahead import read_pinned
from dgl_hip_ops.primitives.common.checks import ID_DTYPES
from dgl_hip_ops.primitives.common.launching import VECTOR_BYTES
from dgl_hip_ops.primitives.common.library import is_dense, is_traced
from dgl_hip_ops.primitives.common.memo import TensorMemo
from dgl_hip_ops.primitives.gather_rows import ON_DEVICE, gather_rows
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import to_device

# A bound that all of a tensor's ids are known to be below. The sampler knows one, which saves reading features a wait.
LIMITS = TensorMemo[int]()


def are_known_below(ids: Tensor, count: int) -> bool:
    """Whether the ids need no check against `count` rows."""
    return (limit := LIMITS.get(ids)) is not None and limit <= count


def _checked_rows(ids: Tensor, count: int) -> Tensor:
    """Checks ids against `count` rows, since torch's check ends the process on a GPU. Negative ids wrap, as in DGL."""
    if are_known_below(ids, count):
        return ids
    if ids.is_floating_point() and len(ids):
        raise IndexError(f"ids must be integers, but are {ids.dtype}")
    ids = ids.contiguous() if ids.dtype in ID_DTYPES else ids.long()
    try:
        check_ranges([("ids", ids, count)])
    except InputError:
        for extreme in torch.stack(ids.aminmax()).tolist():
            if not -count <= extreme < count:
                raise IndexError(f"index {extreme} is out of bounds for a table of {count} rows") from None
        return ids % count
    return ids


def is_quicker_than_torch(table: Tensor, ids: Tensor) -> bool:
    """Whether `index_select` has a kernel for this table on a GPU, and needs no check of these ids.

    torch starts a block of threads for each aligned row, which takes longer than moving a narrow one.
    """
    if table.is_cpu or table.requires_grad or is_traced() or not are_known_below(ids, table.shape[0]):
        return False
    tuning, row_bytes = tuning_of(table.device), table.shape[1:].numel() * table.element_size()
    is_narrow = row_bytes <= tuning.own_gather_up_to_bytes and not row_bytes % VECTOR_BYTES
    is_plain = is_dense(table) and table.is_contiguous() and table.device == ids.device
    return ids.shape[0] >= tuning.own_gather_from_rows and is_narrow and is_plain


def index_select(table: Tensor, ids: Tensor) -> Tensor:
    """table[ids], for a table (rows, *F) and ids (n,). The result is on a GPU if either of them is."""
    if is_quicker_than_torch(table, ids):
        return gather_rows(table, ids, ON_DEVICE)
    rows = _checked_rows(ids, len(table))
    if rows.is_cpu or not table.is_cpu:
        return table.index_select(0, rows.to(table.device))
    if table.is_contiguous() and table.is_pinned() and not table.requires_grad and can_map(rows.device):
        return read_pinned(table, rows)
    return table.index_select(0, rows.cpu()).to(rows.device)


def wrapped_on_host(ids: Tensor, count: int) -> Tensor:
    """The (n,) ids of a table of `count` rows, checked and not negative, as int64 on the host."""
    if ids.dim() != 1 or ids.dtype is torch.bool:
        raise IndexError(f"ids must be a vector of integers, but are {ids.dtype} of shape {list(ids.shape)}")
    return _checked_rows(ids.to("cpu", copy=True), count).long()  # a copy has no remembered limit to spare it the check


def read_on_host(
    read_into: Callable[[Tensor, Tensor], None],
    ids: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """The rows `ids`, (n,), of a table of that shape, on `device`. `read_into(out, ids)` fetches them on the host."""
    rows = wrapped_on_host(ids, shape[0])
    is_pinned = device.type == "cuda" or (torch.cuda.is_initialized() and ids.is_pinned())
    out = torch.empty((len(rows), *shape[1:]), dtype=dtype, device="cpu", pin_memory=is_pinned)
    read_into(out, rows)
    return to_device(out, device)
