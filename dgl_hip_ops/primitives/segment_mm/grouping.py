"""Groups rows by their type."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.examples import NODES, skewed_ids
from dgl_hip_ops.primitives.common.library import build_to_keep, register
from dgl_hip_ops.primitives.common.memo import TensorMemo
from dgl_hip_ops.primitives.coo_to_csr import coo_to_csr
from dgl_hip_ops.primitives.validate import check_ranges
from dgl_hip_ops.runtime.streams import Shared, is_capturing


class _Checked(NamedTuple):
    limit: int  # all types are below it
    offsets: tuple[Tensor, Shared[Tensor]] | None  # as they were first found, on the host and on the device


class Guess(NamedTuple):
    """Lets torch multiply by offsets that are on the device, without a wait. A kernel then mends a wrong guess."""

    on_host: Tensor
    is_wrong: Tensor  # a scalar on the device
    to_mend: Tensor  # the true offsets if it is wrong, and else zeros


_checked = TensorMemo[_Checked]()
guesses = TensorMemo[Guess]()  # for offsets that `group_by_type` made


def checked_limit(types: Tensor) -> int | None:
    """What these types have been found to be below, if they have been checked."""
    known = _checked.get(types)
    return None if known is None else known.limit


def check_types(types: Tensor, count: int) -> None:
    """Raises unless types are below `count`. It waits once for a tensor, and a recording relies on its warm-up."""
    if checked_limit(types) != count and not is_capturing(types.device):
        build_to_keep(check_ranges, [("idx_b", types, count)])
        _checked.put(types, _Checked(count, None))


def _fake(types: Tensor, count: int, _: bool) -> tuple[Tensor, Tensor]:
    return types.new_empty(count + 1, dtype=torch.int64), types.new_empty(types.shape)


@register(fake=_fake, examples=lambda: [(skewed_ids(), NODES, False)])
def group_by_type(types: Tensor, count: int, with_guess: bool, /) -> tuple[Tensor, Tensor]:
    """Groups rows by (n,) types below `count`. Returns the (count + 1,) int64 offsets, and the rows in order.

    The guess, if one is asked for, is the offsets that these types had when they were first seen.
    """
    check_types(types, count)
    in_range = types.clamp(0, max(count - 1, 0))  # the sort must be safe on whatever a replay brings
    offsets, _, order = coo_to_csr(in_range, in_range, count, count)
    if not with_guess or (known := _checked.get(types)) is None:
        return offsets.long(), order
    with torch.inference_mode(False):  # or no memo would take them
        offsets = offsets.to(torch.int64, copy=True)
    on_host, on_device = known.offsets or (offsets.cpu(), Shared(offsets.clone(), offsets.device))
    _checked.put(types, _Checked(count, (on_host, on_device)))
    is_wrong = (offsets != on_device.get()).any()
    guesses.put(offsets, Guess(on_host, is_wrong, offsets * is_wrong))
    return offsets, order
