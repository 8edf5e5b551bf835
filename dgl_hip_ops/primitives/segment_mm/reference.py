"""One of torch's products for each segment. Where those are large, this is also the fastest way."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor


def _segments(offsets: Tensor, order: Tensor | None) -> Iterator[slice | Tensor]:
    for begin, end in itertools.pairwise(offsets.tolist()):
        yield slice(begin, end) if order is None else order[begin:end]


def segment_product(rows: Tensor, matrices: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    """Multiplies each segment's rows by its matrix, with one torch.mm each."""
    out = rows.new_empty((rows.shape[0], matrices.shape[2]))
    for segment, matrix in zip(_segments(offsets, order), matrices.unbind(), strict=True):
        if order is None:
            torch.mm(rows[segment], matrix, out=out[segment])
        else:  # with `out`, autocast leaves the product's type alone
            out[segment] = torch.mm(rows[segment], matrix, out=out.new_empty(0))
    return out


def segment_outer(rows: Tensor, others: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    """Multiplies each segment's transposed rows by its rows of `others`, with one torch.mm each."""
    out = rows.new_empty((offsets.shape[0] - 1, rows.shape[1], others.shape[1]))
    for segment, matrix in zip(_segments(offsets, order), out.unbind(), strict=True):
        torch.mm(rows[segment].T, others[segment], out=matrix)
    return out
