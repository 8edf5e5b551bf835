"""Uniform picks from rows of a CSR: DGL's CSRRowWiseSamplingUniform."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import BadValuesError, InputError
from dgl_hip_ops.primitives import offsets
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.checks import check_weights
from dgl_hip_ops.primitives.common.examples import skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.launching import C_TYPES, integers
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.pick import Picks, pickers, row_wise_pick
from dgl_hip_ops.primitives.validate import check_ranges


@contextlib.contextmanager
def naming_bad_values(name: str, csr: Csr, rows: Tensor, weights: Tensor | None = None) -> Iterator[None]:
    """After a BadValuesError, finds the row id or the weight that caused it. `name` is the caller's for the rows."""
    try:
        yield
    except BadValuesError:
        check_ranges([(name, rows, csr.indptr.shape[0] - 1)])
        if weights is not None:
            check_weights("a weight", weights)
        raise InputError("a weight must be finite and not negative") from None


def write_picks(
    csr: Csr, rows: Tensor, starts: Tensor, fanout: int, replace: bool, key: int, picks: Tensor | None = None
) -> Picks:
    """Writes the picks, after a wait for the total of (n + 1,) `starts`. Without `picks`, it draws them uniformly."""
    program = runtime.driver(rows.device).program("sample_rows", index_t=C_TYPES[rows.dtype])
    if (total := int(starts[-1])) < 0:
        raise BadValuesError
    out = Picks(starts, rows.new_empty(total), rows.new_empty(total), rows.new_empty(total))
    args = program.SampleArgs(
        indptr=csr.indptr,
        indices=integers(program, csr.indices),
        edge_ids=csr.edge_ids,
        rows=rows,
        offsets=starts,
        count=rows.shape[0],
        total=total,
        fanout=fanout,
        replace=replace,
        key=key,
        picks=picks,
        out_rows=out.rows,
        out_cols=out.cols,
        out_edge_ids=out.edge_ids,
    )
    program.launch("sample_rows", program.blocks_for(total), args)
    return out


def _launch(csr: Csr, rows: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    starts = offsets.launch(rows, csr.indptr.shape[0] - 1, csr.indptr, fanout, replace)
    return write_picks(csr, rows, starts, fanout, replace, key)


def _reference(csr: Csr, rows: Tensor, fanout: int, replace: bool, key: int) -> Picks:
    return row_wise_pick(csr, rows, pickers.uniform(fanout, replace), key)


def fake_picks(csr: Csr, rows: Tensor, *_: object) -> Picks:
    """Empty results for any sampler of rows."""
    total = unknown_size()
    return Picks(rows.new_empty(rows.shape[0] + 1).long(), *[rows.new_empty(total) for _ in range(3)])


def _examples() -> Iterator[tuple[Any, ...]]:
    for fanout, replace in ((5, False), (80, False), (5, True)):
        yield skewed_csr(), skewed_ids(1100), fanout, replace, 7, "rows"


@register(fake=fake_picks, examples=_examples, replayable=False)
def sample_rows(csr: Csr, rows: Tensor, fanout: int, replace: bool, key: int, name: str, /) -> Picks:
    """Picks up to `fanout` entries from each of (n,) rows, or all for -1. The picks depend on the key alone.

    It waits once, and checks the rows on the way; `name` is what an error calls them. Results have the type of the
    rows and the indptr, which the indices need not have.
    """
    with naming_bad_values(name, csr, rows):
        return backend(rows.device, _launch, _reference)(csr, rows, fanout, replace, key)


def whole_rows(csr: Csr, rows: Tensor, name: str) -> Picks:
    """Every entry of each of (n,) rows, in order."""
    return sample_rows(csr, rows, -1, False, 0, name)
