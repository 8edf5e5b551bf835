"""Reductions over consecutive runs of rows."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import reference
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.layouts import MAX_COUNT, Compressed, Operand
from dgl_hip_ops.ops import compiled
from dgl_hip_ops.ops.adjacency import DST, Adjacency
from dgl_hip_ops.ops.arrays import Array, kind_of, to_kind, to_torch
from dgl_hip_ops.ops.backend import backend
from dgl_hip_ops.ops.checks import as_ids, check_choice, check_count, check_features, check_ranges
from dgl_hip_ops.ops.delivery import EDGE, Message, check_shapes
from dgl_hip_ops.ops.messages import send_with_winners
from dgl_hip_ops.runtime.streams import read_last_later

_MESSAGES = {reducer: Message("copy", EDGE, reducer=reducer) for reducer in ("sum", "mean", "max", "min")}
# From here on, reducing takes longer than arranging not to wait for it.
_LONG_FROM_BYTES = 1 << 27


def _check_total(lengths: Tensor, total: int, rows: int) -> None:
    if total != rows:
        check_ranges([("lengths", lengths, rows + 1)])
        raise InputError(f"lengths must sum to the {rows} rows of the values, but sum to {total}")


def reduce_segments(
    values: Tensor, lengths: Tensor, reducer: str, find_winners: bool = False
) -> tuple[Tensor, Tensor | None]:
    """For `lengths` that is a vector of ids."""
    check_choice("reducer", reducer, _MESSAGES)
    check_features("values", values, None, lengths.device)
    check_shapes("copy", values, None)
    rows, count, run = values.shape[0], lengths.shape[0], backend(lengths.device)
    offsets = run.offsets(lengths, rows)
    # The kernel is safe on any offsets, so it is queued first and runs during the wait.
    check_first = run is reference or not count
    if check_first:
        _check_total(lengths, int(offsets[-1]), rows)
    read_total = read_last_later(offsets) if values.nbytes >= _LONG_FROM_BYTES and values.is_cuda else None
    # The rows are edges into their segments. They have no sources, so no columns are ever read.
    matrix = Compressed(offsets, offsets, None, rows)
    if values.requires_grad or not (count and values.numel()) or max(rows, count) > MAX_COUNT:
        segments = Adjacency.from_compressed(DST, matrix, 0, count)
        out, winners = send_with_winners(segments, _MESSAGES[reducer], values, find_winners=find_winners)
    else:  # the device is idle until this launch
        out, winners = run.binary_reduce(matrix, "copy", reducer, Operand(values.contiguous()), None, 0.0, find_winners)
    if not check_first:
        _check_total(lengths, read_total() if read_total else int(offsets[-1]), rows)
    if not find_winners or winners is None:
        return out, None
    check_count("the number of rows", rows, lengths.dtype)
    return out, (winners.long() + 1 & 2**32 - 1).sub_(1).to(lengths.dtype)  # they are unsigned, but for -1


@compiled.recipe
def segments(words: list[str], indices: list[Any], sizes: list[int], operands: list[Tensor]) -> list[Tensor]:
    out, winners = reduce_segments(operands[0], indices[0].contiguous(), words[0], bool(sizes[0]))
    return [out if winners is None else winners]


def segment_reduce(values: Array, lengths: Array, reducer: str = "sum", *, return_winners: bool = False) -> Array:
    """Reduces each run of `lengths[i]` rows by sum, mean, max or min. An empty run gives 0.

    Max and min skip NaN. With `return_winners` they also return the row that each value came from:
    the first of equals, or -1 if there is none. Deterministic, and differentiable more than once.
    """
    kind, values = kind_of(values), to_torch(values)
    check_choice("reducer", reducer, ("max", "min") if return_winners else _MESSAGES)
    ids = as_ids("lengths", to_torch(lengths))
    if isinstance(lengths, list | tuple) and isinstance(values, Tensor):
        ids = ids.to(values.device)
    if torch.compiler.is_compiling():
        out = compiled.apply(["segments", reducer], [ids], [0], [values], (ids.shape[0], *values.shape[1:]))
        if not return_winners:
            return out
        return out, compiled.index(["segments", reducer], [ids], [1], [values], ids, [out.numel()])[0].view(out.shape)
    out, winners = reduce_segments(values, ids, reducer, return_winners)
    if winners is None:
        return to_kind(out, kind)
    return to_kind(out, kind), to_kind(winners, kind)
