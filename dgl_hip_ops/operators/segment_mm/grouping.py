"""Groups rows by their type."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.operators.common.examples import NODES, skewed_ids
from dgl_hip_ops.operators.common.library import register
from dgl_hip_ops.operators.common.memo import TensorMemo
from dgl_hip_ops.operators.coo_to_csr import coo_to_csr
from dgl_hip_ops.operators.validate import check_ranges
from dgl_hip_ops.runtime.streams import is_capturing


class _Checked(NamedTuple):
    limit: int  # all types are below it
    host_offsets: Tensor | None


_checked = TensorMemo[_Checked]()


def checked_limit(types: Tensor) -> int | None:
    """What these types have been found to be below, if they have been checked."""
    known = _checked.get(types)
    return None if known is None else known.limit


def check_types(types: Tensor, count: int) -> None:
    """Waits only the first time that it sees these types. A recording cannot wait: its warm-up has checked."""
    if checked_limit(types) != count and not is_capturing(types.device):
        check_ranges([("idx_b", types, count)])
        _checked.put(types, _Checked(count, None))


def _fake(types: Tensor, count: int, to_host: bool) -> tuple[Tensor, Tensor]:
    return types.new_empty(count + 1, dtype=torch.int64, device="cpu" if to_host else None), types.new_empty(
        types.shape
    )


@register(fake=_fake, examples=lambda: [(skewed_ids(), NODES, False)])
def group_by_type(types: Tensor, count: int, to_host: bool, /) -> tuple[Tensor, Tensor]:
    """From (n,) types below `count`: the (count + 1,) int64 offsets, on the host if asked, and the rows in order."""
    check_types(types, count)
    known = _checked.get(types)
    in_range = types.clamp(0, max(count - 1, 0))  # the sort must be safe on whatever a replay brings
    offsets, _, order = coo_to_csr(in_range, in_range, count, count)
    if not to_host or known is None:
        return offsets.long(), order
    host_offsets = offsets.long().cpu() if known.host_offsets is None else known.host_offsets
    _checked.put(types, _Checked(count, host_offsets))
    return host_offsets.clone(), order
