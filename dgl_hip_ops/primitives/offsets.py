"""Turns lengths into offsets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_ids
from dgl_hip_ops.primitives.common.launching import C_TYPES, split_for_scan
from dgl_hip_ops.primitives.common.library import register

_ITEMS = 4  # for each thread, as in the kernel


def running_sum(values: Tensor) -> Tensor:
    """The (n + 1,) int64 running sums of (n,) values, with a zero in front, by torch."""
    return torch.nn.functional.pad(values.cumsum(0), (1, 0))


def _reference(lengths: Tensor, limit: int) -> Tensor:
    bad = (lengths < 0) | (lengths.long() >= limit)
    result = running_sum(lengths.masked_fill(bad, 0))
    result[-1:].masked_fill_(bad.any(), -1)
    return result


def launch(values: Tensor, limit: int, indptr: Tensor | None = None, fanout: int = 0, replace: bool = False) -> Tensor:
    """Launches the running sum of lengths. Given `indptr`, the values are row ids, with a uniform sample's lengths."""
    driver, count = runtime.driver(values.device), values.shape[0]
    program = driver.program("offsets", index_t=C_TYPES[values.dtype])
    parts, part = split_for_scan(driver, count, program.block * _ITEMS)
    out = values.new_empty(count + 1 + (2 * parts if parts > 1 else 0), dtype=torch.int64)
    args = program.OffsetsArgs(
        values=values, indptr=indptr, limit=limit, fanout=fanout, replace=replace, count=count, part=part, offsets=out
    )
    if parts > 1:
        program.launch("sum_parts", parts, args)
    program.launch("scan_parts", parts, args)
    return out[: count + 1] if parts > 1 else out


def _examples() -> Iterator[tuple[Tensor, int]]:
    yield skewed_ids(EDGES, torch.int32), NODES
    yield skewed_ids(100), 5


@register(fake=lambda lengths, _: lengths.new_empty(lengths.shape[0] + 1, dtype=torch.int64), examples=_examples)
def offsets(lengths: Tensor, limit: int, /) -> Tensor:
    """The (n + 1,) int64 running sums of (n,) lengths from 0. The last is -1 if a length is not in [0, limit)."""
    return backend(lengths.device, launch, _reference)(lengths, limit)
