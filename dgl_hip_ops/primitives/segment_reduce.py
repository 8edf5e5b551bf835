"""Reductions over consecutive runs of rows: DGL's SegmentReduce. It is offsets.cu, and then spmm.cu."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.binary_reduce import binary_reduce, check_sizes
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.primitives.common.checks import check_choice, check_count, check_features
from dgl_hip_ops.primitives.common.examples import EDGES, skewed_csr
from dgl_hip_ops.primitives.common.library import is_traced, register
from dgl_hip_ops.primitives.common.memo import TensorMemo
from dgl_hip_ops.primitives.common.message import Message, message_shape
from dgl_hip_ops.primitives.common.sparse import EDGE, Csr, Formats
from dgl_hip_ops.primitives.offsets import offsets
from dgl_hip_ops.primitives.spmm import spmm_argmax
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime.streams import is_capturing

REDUCERS = ("sum", "mean", "max", "min")

# The sums of lengths that hold nothing negative. A batch's sizes are noted here while they are on the host.
known_totals = TensorMemo[int]()


def note_total(lengths: Tensor, source: Tensor) -> None:
    """Notes the sum of (n,) lengths from a `source` with the same values. It waits unless that is on the host."""
    if source.dim() == 1 and not is_capturing(source.device) and min(values := source.tolist(), default=0) >= 0:
        known_totals.put(lengths, sum(values))


def _check_total(lengths: Tensor, indptr: Tensor, rows: int) -> None:
    """Raises unless the lengths sum to `rows`. It waits once for a tensor, and a recording relies on its warm-up."""
    if (known_totals.get(lengths) == rows and not lengths.is_cpu) or is_capturing(lengths.device):
        return
    if (total := int(indptr[-1])) != rows:
        check_ranges([("lengths", lengths, rows + 1)])
        raise InputError(f"lengths must sum to the {rows} rows of the values, but sum to {total}")
    known_totals.put(lengths, total)


@register(
    fake=lambda lengths, _: lengths.new_empty(lengths.shape[0] + 1, dtype=torch.int64),
    examples=lambda: [(skewed_csr().indptr.diff(), EDGES)],
)
def segment_offsets(lengths: Tensor, rows: int, /) -> Tensor:
    """The (n + 1,) int64 offsets of (n,) lengths, which must sum to `rows`."""
    indptr = offsets(lengths, rows + 1)
    _check_total(lengths, indptr, rows)
    return indptr


def segment_reduce(
    values: Tensor, lengths: Tensor, reduce: str, find_argmax: bool = False
) -> tuple[Tensor, Tensor | None]:
    """Reduces (rows, *F) to (n, *F) by (n,) lengths. If asked, it also gives the row of each max or min, or -1."""
    check_choice("reducer", reduce, REDUCERS)
    check_features("values", values, None, lengths.device)
    message_shape("copy", values, None)
    rows, count, message = values.shape[0], lengths.shape[0], Message("copy", EDGE, reduce=reduce)
    check_sizes((0, count, rows))
    # The kernel is safe on any offsets, so it is queued first, and runs during the wait for the check.
    checks_last = not is_traced() and has_kernels(lengths.device) and count > 0
    indptr = offsets(lengths, rows + 1) if checks_last else segment_offsets(lengths, rows)
    # The rows are edges into their segments. They have no sources, so the indices are never read.
    segments = Formats(0, count, rows, None, Csr(indptr, indptr, None, rows))
    if find_argmax:
        check_count("the number of rows", rows, lengths.dtype)
        out, low_bits = spmm_argmax(values, None, segments, message)
        argmax = ((low_bits.long() + 1 & 2**32 - 1) - 1).to(lengths.dtype)  # they are unsigned, but for -1
    else:
        out, argmax = binary_reduce(values, None, segments, message), None
    if checks_last:
        _check_total(lengths, indptr, rows)
    return out, argmax
