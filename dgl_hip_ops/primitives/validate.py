"""Checks the values of ids, in one pass that also learns what other operators may assume about them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import NODES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_log2
from dgl_hip_ops.primitives.common.library import register

_FIELDS = 3  # of the kernel's IdStats


class IdStats(NamedTuple):
    extreme: int  # a negative id if there is one, or else the largest, or else 0
    is_sorted: bool
    max_repeats: int | None = None  # no id occurs more often


def _reference_stats(ids: Tensor, buckets: int) -> list[Tensor]:
    zero = ids.new_zeros((), dtype=torch.int64)
    if not len(ids):
        return [zero] * _FIELDS
    extreme = (ids.long() ^ -(2**63)).max() ^ -(2**63)  # the largest as unsigned
    return [extreme, (ids[1:] < ids[:-1]).any().long(), (ids & buckets - 1).bincount().max() if buckets else zero]


def _reference(arrays: Sequence[Tensor], buckets: int) -> Tensor:
    return torch.stack([field for ids in arrays for field in _reference_stats(ids, buckets)])


def _launch(arrays: Sequence[Tensor], buckets: int) -> Tensor:
    driver, total, number = runtime.driver(arrays[0].device), len(arrays), 0
    stats = arrays[0].new_zeros(total * (_FIELDS + buckets // 2), dtype=torch.int64)
    while number < total:
        first, *rest = arrays[number : number + 2]
        second = rest[0] if rest and rest[0].dtype is first.dtype else None
        first_count = first.shape[0]
        taken, second_count = (1, 0) if second is None else (2, second.shape[0])
        program = driver.program("validate", index_t=C_TYPES[first.dtype])
        blocks = program.blocks_for(min(max(first_count, second_count), driver.properties.resident_threads // taken))
        args = program.ValidateArgs(
            first_ids=first,
            second_ids=second,
            first_count=first_count,
            second_count=second_count,
            blocks=blocks,
            stats=stats,
            number=number,
            arrays=total,
            buckets=buckets,
        )
        program.launch("validate", blocks * taken, args)
        number += taken
    return stats[: total * _FIELDS] if buckets else stats


def _examples() -> Iterator[tuple[list[Tensor], int]]:
    yield [skewed_ids(), skewed_ids().sort().values, skewed_ids(5, torch.int32) - 9, skewed_ids(0)], 0
    yield [skewed_ids()], 256


@register(fake=lambda arrays, _: arrays[0].new_empty(len(arrays) * _FIELDS, dtype=torch.int64), examples=_examples)
def validate(arrays: list[Tensor], buckets: int, /) -> Tensor:
    """(3 * len(arrays),): each array's extreme id, whether it ever descends, and its fullest of `buckets`."""
    return backend(arrays[0].device, _launch, _reference)([ids.contiguous() for ids in arrays], buckets)


def id_stats(arrays: list[Tensor], count_repeats: bool = False) -> list[IdStats]:
    """The IdStats of (n,) arrays, with one wait. Repeats are counted only in short ones, where they save launches."""
    buckets = 0
    if count_repeats and (driver := runtime.find_driver(arrays[0].device)) is not None:
        length = max([ids.shape[0] for ids in arrays])
        buckets = 2 << ceil_log2(length) if length <= driver.tuning.count_repeats_up_to else 0
    found = validate(arrays, buckets).tolist()
    return [IdStats(found[at], not found[at + 1], found[at + 2] or None) for at in range(0, len(found), _FIELDS)]


def check_extreme(name: str, stats: IdStats, count: int, limit: int) -> None:
    """Raises unless all `count` ids that have those stats are in [0, limit)."""
    if count and not 0 <= stats.extreme < limit:
        raise InputError(f"{name} holds {stats.extreme}, but must be at least 0 and below {limit}")


def check_ranges(arrays: Sequence[tuple[str, Tensor, int]]) -> list[IdStats]:
    """Raises unless each (name, (n,) ids, limit) has its ids in [0, limit). Returns their stats, with one wait."""
    found = id_stats([ids for _, ids, _ in arrays]) if arrays else []
    for (name, ids, limit), stats in zip(arrays, found, strict=True):
        check_extreme(name, stats, ids.shape[0], limit)
    return found


def check_indptr(indptr: Tensor, nnz: int) -> None:
    """Raises unless the indptr rises from 0 to `nnz`, and never falls."""
    if not len(indptr):
        raise InputError("indptr must have at least one value")
    if not check_ranges([("indptr", indptr, nnz + 1)])[0].is_sorted:
        at = int((indptr.diff() < 0).nonzero()[0])
        raise InputError(f"indptr must not decrease, but has {indptr[at : at + 2].tolist()} at position {at}")
    if (ends := [int(indptr[0]), int(indptr[-1])]) != [0, nnz]:
        raise InputError(f"indptr must run from 0 to the {nnz} entries, but runs from {ends[0]} to {ends[1]}")


def _checked_examples() -> Iterator[tuple[Tensor, str, int, bool]]:
    yield skewed_ids(), "ids", NODES, False
    yield (csr := skewed_csr()).indptr, "indptr", csr.nnz, True


@register(fake=lambda ids, *_: ids.new_empty(ids.shape), examples=_checked_examples, replayable=False)
def checked_ids(ids: Tensor, name: str, limit: int, is_indptr: bool, /) -> Tensor:
    """The (n,) ids, once they are known to be below `limit`, or to be an indptr of that many entries.

    Compiled code goes on with the result, which keeps the check from being dropped or moved after a use.
    """
    if is_indptr:
        check_indptr(ids, limit)
    else:
        check_ranges([(name, ids, limit)])
    return ids


@register(fake=lambda ids, _: ids.new_empty(ids.shape), examples=lambda: [(torch.randperm(9), "ids")], replayable=False)
def distinct_ids(ids: Tensor, name: str, /) -> Tensor:
    """The (n,) ids, once it is known that none repeats."""
    ascending = ids.sort().values
    if len(repeated := ascending[1:][ascending.diff() == 0]):
        raise InputError(f"{name} must not repeat an id, but repeats {int(repeated[0])}")
    return ids
