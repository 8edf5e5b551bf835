"""Sets the spare rows of padded tensors to zero, in place.

It is not a torch.library operator, because autograd and the version counters must not see the write.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.checks import check_device
from dgl_hip_ops.primitives.common.examples import NODES, features
from dgl_hip_ops.primitives.common.launching import ceil_div
from dgl_hip_ops.primitives.common.real_rows import check_row_count, real_rows

TENSORS = 4  # the most that one launch clears


def _reference(tensors: Sequence[Tensor], count: Tensor) -> None:
    for tensor in tensors:
        # As bytes, since torch cannot fill every type.
        rows = tensor.data.as_strided((tensor.numel(),), (1,)).view(torch.uint8).view(tensor.shape[0], -1)
        rows.masked_fill_(~real_rows(rows, count), 0)


def _launch(tensors: Sequence[Tensor], count: Tensor) -> None:
    driver, capacity = runtime.driver(count.device), tensors[0].shape[0]
    program = driver.program("clear_rows", TENSORS=TENSORS)
    for start in range(0, len(tensors), TENSORS):
        group = tensors[start : start + TENSORS]
        rows = [program.Rows(bytes=tensor, row_bytes=tensor.nbytes // capacity) for tensor in group]
        threads = ceil_div(max([tensor.nbytes for tensor in group]), driver.tuning.bytes_a_clearing_thread)
        args = program.ClearRowsArgs(count=count, capacity=capacity) + b"".join(rows).ljust(
            TENSORS * len(rows[0]), b"\0"
        )
        program.launch("clear_rows", program.blocks_for(min(threads, driver.properties.resident_threads)), args)


def clear_rows(tensors: Sequence[Tensor], count: Tensor) -> None:
    """Sets the rows from `count` on to zero bytes, without a wait. Neither autograd nor version counters see it.

    The tensors are contiguous, of any type, and (capacity, *F) with one capacity. `count` is a 0-d int64 on their
    device. One that is out of range counts as 0 or as the capacity.
    """
    check_row_count(count, count.device)
    for tensor in tensors:
        check_device("each tensor", tensor, count.device)
        if not tensor.dim() or tensor.shape[0] != tensors[0].shape[0]:
            raise InputError(f"the tensors must have one capacity, but have shapes {[tuple(x.shape) for x in tensors]}")
        if not tensor.is_contiguous():
            raise InputError(f"each tensor must be contiguous, but one has strides {tensor.stride()}")
    if filled := [tensor for tensor in tensors if tensor.numel()]:
        backend(count.device, _launch, _reference)(filled, count)


def examples() -> Iterator[tuple[list[Tensor], Tensor]]:
    """Yields inputs with rows that are aligned and rows that are not. `doctor` runs them."""
    tensors = [features(NODES, 64), features(NODES, 3, dtype=torch.float16), features(NODES, dtype=torch.uint8)]
    yield tensors, torch.tensor(NODES - 43)
