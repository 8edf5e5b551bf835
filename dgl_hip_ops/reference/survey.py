"""What can be assumed about arrays of ids."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.layouts import Findings


def _findings(ids: Tensor) -> Tensor:
    if not len(ids):
        return torch.arange(2, device=ids.device)
    least, most = ids.aminmax()
    return torch.stack([torch.where(least < 0, least, most).long(), (ids[1:] >= ids[:-1]).all().long()])


def survey(arrays: Sequence[Tensor], count_repeats: bool = False) -> list[Findings]:
    """Repeats are never counted: only the kernels gain from knowing them."""
    found = torch.stack([_findings(ids) for ids in arrays]).tolist()
    return [Findings(extreme, bool(ascending)) for extreme, ascending in found]
