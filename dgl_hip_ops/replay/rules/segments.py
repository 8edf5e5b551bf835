"""Operations on runs of rows that offsets or lengths mark, as a PyG batch's `ptr` does. Spare runs are made empty."""

from typing import Any

import torch

from dgl_hip_ops.replay.axes import Rows, is_padded, is_prefix, length_of
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation, rule
from dgl_hip_ops.torch_compat import assert_on_device


@rule("segment_reduce _segment_reduce_backward")
def _reduce_runs(padding: Padding, operation: Operation) -> Any:
    offsets, rows = operation["offsets"], padding.axis(operation["data"].shape[0])
    if offsets is None or offsets.ndim != 1 or operation["axis"] or (is_padded(rows) and not is_prefix(rows)):
        raise operation.refusal()
    if not is_padded(axis := padding.axis(len(offsets))):
        return operation.run()
    if len(axis) > 1 or not isinstance(ends := axis[0], Rows):
        raise operation.refusal()
    padding.require(f"{length_of(axis)} > 0", "reduces by no offsets")
    padding.register((Rows(ends.position, ends.offset - 1),))
    last = offsets.index_select(0, padding.number(f"{length_of(axis)} - 1").view(1))
    return operation.run(offsets=torch.where(padding.mask(offsets), offsets, last))


@rule("repeat_interleave")
def _owners(padding: Padding, operation: Operation) -> Any:
    """Gives each row the number of its run, and checks the lengths as torch does."""
    lengths, total = operation["repeats"], operation["output_size"]
    axes = [padding.axis(len(lengths)), padding.proposed.get(total) or padding.axis(total)]
    if not all([is_prefix(axis) for axis in axes if is_padded(axis)]):
        raise operation.refusal()
    lengths = padding.filled(lengths, 0)
    assert_on_device((lengths.sum() == padding.number(length_of(axes[1]))) & (lengths >= 0).all())
    ends = lengths.cumsum(0)
    return torch.searchsorted(ends, padding.positions(total, total, ends), right=True).to(lengths.dtype)
