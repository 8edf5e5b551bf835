"""DGL's four row-wise pick templates and their pickers, in torch on any device."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.ops.arrays import Array, to_torch
from dgl_hip_ops.ops.matrices import Coo, Csr, Matrix, check_matrix
from dgl_hip_ops.ops.sampling import as_coo
from dgl_hip_ops.primitives.common.checks import as_edge_values, as_fanout, as_ids, check_device
from dgl_hip_ops.primitives.common.keys import derive_key, next_key
from dgl_hip_ops.primitives.pick import Candidates, Picker, pickers, row_wise_per_etype_pick, row_wise_pick
from dgl_hip_ops.primitives.sample_rows import naming_bad_values


def uniform_picker(fanout: int, replace: bool = False) -> Picker:
    """A picker that takes `fanout` entries of each row, all equally likely, as csr_row_wise_sampling_uniform does."""
    return pickers.uniform(as_fanout("fanout", fanout, replace), replace)


def weighted_picker(weights: Array, fanout: int, replace: bool = False) -> Picker:
    """A picker that takes `fanout` entries by a weight or a mask for each edge id, as csr_row_wise_sampling does."""
    given = to_torch(weights)
    given = given if isinstance(given, Tensor) else torch.as_tensor(given)  # it would move one to a default device
    values = as_edge_values("weights", given, len(given) if given.dim() else 1)
    picker = pickers.weighted(values, as_fanout("fanout", fanout, replace), replace)

    def count(candidates: Candidates) -> Tensor:
        check_device("weights", values, candidates.degrees.device)
        if len(beyond := candidates.edge_ids[candidates.edge_ids >= len(values)]):
            raise InputError(f"weights has {len(values)} values, and none for edge {int(beyond[0])}")
        return picker.count(candidates)

    return Picker(count, picker.pick)


def per_type_picker(fanouts: Sequence[int], replace: bool = False, weights: Array | None = None) -> Picker:
    """A picker for the per_etype templates, which takes fanouts[t] of a row's entries of type t.

    It picks uniformly, or by `weights`, which has a value for each edge id.
    """
    if not len(fanouts):
        raise InputError("fanouts must have a value for each type, but is empty")
    make = uniform_picker if weights is None else functools.partial(weighted_picker, weights)
    by_fanout = {fanout: make(fanout, replace) for fanout in set(map(int, fanouts))}
    picker = pickers.per_type([by_fanout[int(fanout)] for fanout in fanouts])

    def count(candidates: Candidates) -> Tensor:
        if candidates.types is None:
            raise InputError("a per-type picker needs one of the per_etype templates")
        if len(beyond := candidates.types[candidates.types >= len(fanouts)]):
            raise InputError(f"fanouts has {len(fanouts)} values, and none for type {int(beyond[0])}")
        return picker.count(candidates)

    return Picker(count, picker.pick)


def _checked_result(name: str, result: object, device: torch.device, length: int) -> Tensor:
    widened = result.long() if isinstance(result, Tensor) and result.dtype is torch.int32 else result
    ids = as_ids(name, widened, torch.int64, device)
    if len(ids) != length:
        raise InputError(f"{name} must have {length} values, but has {len(ids)}")
    return ids


def _guarded(picker: Picker) -> Picker:
    """Wraps a user's picker so that its results are checked. A wrong place would read another row."""

    def count(candidates: Candidates) -> Tensor:
        degrees = candidates.degrees
        counts = _checked_result("the picker's counts", picker.count(candidates), degrees.device, len(degrees))
        if len(counts) and (least := int(counts.min())) < 0:
            raise InputError(f"the picker's counts must not be negative, but hold {least}")
        return counts

    def pick(candidates: Candidates, counts: Tensor) -> Tensor:
        sizes = candidates.degrees.repeat_interleave(counts)
        places = _checked_result("the picker's places", picker.pick(candidates, counts), counts.device, len(sizes))
        if len(wrong := ((places < 0) | (places >= sizes)).nonzero()):
            at = int(wrong[0])
            raise InputError(f"the picker chose place {int(places[at])} among {int(sizes[at])} entries")
        return places

    return Picker(count, pick)


def as_type_starts(name: str, type_offsets: Any, device: torch.device) -> Tensor:
    """The first edge id of each type, on the device. A final total only starts a type that has no edges."""
    starts = as_ids(name, to_torch(type_offsets)).tolist()
    if starts[:1] != [0] or any(a > b for a, b in itertools.pairwise(starts)):
        raise InputError(f"{name} must start at 0 and never decrease, but is {starts}")
    return torch.tensor(starts).to(device)


def _pick(matrix: Matrix, rows: Array, picker: Picker, type_offsets: Any = None, sorted_by_type: bool = False) -> Coo:
    ids, by_row = matrix._as_ids("rows", rows), matrix._by_row()
    starts = None if type_offsets is None else as_type_starts("type_offsets", type_offsets, ids.device)
    key = derive_key(next_key(), 0)
    with naming_bad_values("rows", by_row, ids):
        if starts is None:
            return as_coo(matrix, row_wise_pick(by_row, ids, _guarded(picker), key))
        return as_coo(matrix, row_wise_per_etype_pick(by_row, ids, starts, _guarded(picker), key, sorted_by_type))


def csr_row_wise_pick(matrix: Csr, rows: Array, picker: Picker) -> Coo:
    """The entries that `picker` chooses from each of `rows`, grouped in the order of `rows`."""
    check_matrix(matrix, Csr)
    return _pick(matrix, rows, picker)


def coo_row_wise_pick(matrix: Coo, rows: Array, picker: Picker) -> Coo:
    """The entries of a Coo that `picker` chooses from each of `rows`, grouped in the order of `rows`.

    The first call sorts the matrix, and later ones reuse that.
    """
    check_matrix(matrix, Coo)
    return _pick(matrix, rows, picker)


def csr_row_wise_per_etype_pick(
    matrix: Csr, rows: Array, type_offsets: Any, picker: Picker, sorted_by_type: bool = False
) -> Coo:
    """Picks from each edge type of each row on its own. Type t's edge ids start at type_offsets[t].

    The result is grouped by row and then by type. `sorted_by_type` saves a sort if each row's
    entries really are in order of type.
    """
    check_matrix(matrix, Csr)
    return _pick(matrix, rows, picker, type_offsets, sorted_by_type)


def coo_row_wise_per_etype_pick(
    matrix: Coo, rows: Array, type_offsets: Any, picker: Picker, sorted_by_type: bool = False
) -> Coo:
    """Picks from each edge type of each row of a Coo on its own. Type t's edge ids start at type_offsets[t].

    The result and `sorted_by_type` are as in csr_row_wise_per_etype_pick. The first call sorts the matrix, and later
    ones reuse that.
    """
    check_matrix(matrix, Coo)
    return _pick(matrix, rows, picker, type_offsets, sorted_by_type)
