"""Keeps the edges that pass a test, in order. Each operator waits once, and checks its ids on the way."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import BadValuesError
from dgl_hip_ops.primitives import offsets
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.compaction import Compaction
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_csr, skewed_graph, skewed_ids
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.relabel import positions_in
from dgl_hip_ops.primitives.sample_rows import whole_rows
from dgl_hip_ops.primitives.validate import check_ranges


def _where(is_kept: Tensor, *arrays: Tensor) -> list[Tensor]:
    positions = is_kept.nonzero().flatten()
    return [ids[positions] for ids in arrays]


def _fake(ids: Tensor, arrays: int) -> tuple[Tensor, ...]:
    size = unknown_size()
    return tuple(ids.new_empty(size) for _ in range(arrays))


def _reference_drop(src: Tensor, dst: Tensor, ids: Tensor | None) -> list[Tensor]:
    every = torch.arange(len(src), dtype=src.dtype, device=src.device)
    if ids is not None and bool(((ids < 0) | (ids >= len(src))).any()):
        raise BadValuesError
    return _where(src != dst if ids is None else ~torch.isin(every, ids), src, dst, every)


def _select_edges(test: str, src: Tensor, dst: Tensor | None, ids: Tensor | None, limit: int) -> list[Tensor]:
    num_listed = 0 if ids is None else ids.shape[0]
    compaction = Compaction("select_edges", src, num_listed, limit)
    program = compaction.program
    args = program.Selection(
        test=test,
        src=src,
        dst=dst,
        count=src.shape[0],
        listed=ids,
        num_listed=num_listed,
        limit=limit,
        compaction=compaction.packed,
    )
    program.launch("list_ids", program.blocks_for(num_listed), args)
    return compaction.keep(args, 2 if dst is None else 3)


def _launch_drop(src: Tensor, dst: Tensor, ids: Tensor | None) -> list[Tensor]:
    test, limit = ("no_loop", 0) if ids is None else ("unlisted_id", src.shape[0])
    return _select_edges(test, src, dst, ids, limit)


def _drop_examples() -> Iterator[tuple[Any, ...]]:
    yield skewed_ids(), skewed_ids(), torch.randint(EDGES, (2000,)), "ids"
    yield skewed_ids(EDGES, torch.int32), skewed_ids(EDGES, torch.int32), None, "ids"


@register(fake=lambda src, *_: _fake(src, 3), examples=_drop_examples, replayable=False)
def drop_edges(src: Tensor, dst: Tensor, ids: Tensor | None, name: str, /) -> tuple[Tensor, Tensor, Tensor]:
    """The endpoints and ids of (nnz,) edges without the (n,) `ids`, which an error calls `name`; or without loops."""
    try:
        kept = backend(src.device, _launch_drop, _reference_drop)(src, dst, ids)
    except BadValuesError:
        check_ranges([] if ids is None else [(name, ids, src.shape[0])])
        raise
    return kept[0], kept[1], kept[2]


def _reference_unlisted(keys: Tensor, listed: Tensor) -> Tensor:
    return torch.isin(keys, listed, invert=True).nonzero().flatten()


def _launch_unlisted(keys: Tensor, listed: Tensor) -> Tensor:
    try:
        return _select_edges("unlisted_key", keys, None, listed, 2**63 - 1)[0]
    except BadValuesError:  # the table holds no negative key
        return _reference_unlisted(keys, listed)


@register(
    fake=lambda keys, _: keys.new_empty(unknown_size()),
    examples=lambda: [(skewed_ids() << 32, torch.arange(50) << 32)],
    replayable=False,
)
def unlisted_keys(keys: Tensor, listed: Tensor, /) -> Tensor:
    """The ascending positions of those of (n,) keys that are not among the (m,) listed. All are int64."""
    return backend(keys.device, _launch_unlisted, _reference_unlisted)(keys, listed)


def _entries(csr: Csr, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each entry of those rows: its row's position among them, its column and its edge id."""
    picks = whole_rows(csr, rows, "nodes")
    positions = torch.repeat_interleave(picks.offsets.diff(), output_size=len(picks.cols))
    return positions.to(rows.dtype), picks.cols, picks.edge_ids


def _select_entries(compaction: Compaction, csr: Csr, rows: Tensor, arrays: int, **test: Any) -> list[Tensor]:
    program, starts = compaction.program, offsets.launch(rows, csr.indptr.shape[0] - 1, csr.indptr, -1)
    args = program.Selection(
        indptr=csr.indptr,
        indices=csr.indices,
        edge_ids=csr.edge_ids,
        rows=rows,
        offsets=starts,
        count=rows.shape[0],
        compaction=compaction.packed,
        **test,
    )
    program.launch("list_ids", program.blocks_for(test.get("num_listed", 0)), args)
    return compaction.keep(args, arrays)


def _reference_submatrix(csr: Csr, rows: Tensor, cols: Tensor, num_cols: int) -> list[Tensor]:
    local_rows, columns, ids = _entries(csr, rows)
    local_cols = positions_in(cols, columns, num_cols, False, "nodes")
    return _where(local_cols >= 0, local_rows, local_cols, ids)


def _launch_submatrix(csr: Csr, rows: Tensor, cols: Tensor, num_cols: int) -> list[Tensor]:
    count = cols.shape[0]
    compaction = Compaction("select_edges", rows, count, num_cols)
    return _select_entries(
        compaction, csr, rows, 3, test="listed_column", listed=cols, num_listed=count, limit=num_cols
    )


def _submatrix_examples() -> Iterator[tuple[Any, ...]]:
    for num_cols in (NODES, 1 << 40):  # a direct table, and then a hashed one
        yield skewed_csr(), torch.randperm(NODES)[:200], skewed_ids(200), num_cols


@register(fake=lambda csr, *_: _fake(csr.indptr, 3), examples=_submatrix_examples, replayable=False)
def submatrix(csr: Csr, rows: Tensor, cols: Tensor, num_cols: int, /) -> tuple[Tensor, Tensor, Tensor]:
    """The entries in (n,) rows and (m,) columns, row by row: their positions among each, and their edge ids.

    Each copy of a row gets its entries, and the last copy of a column. It costs the rows' degrees.
    """
    try:
        kept = backend(rows.device, _launch_submatrix, _reference_submatrix)(csr, rows, cols, num_cols)
    except BadValuesError:
        check_ranges([("nodes", rows, csr.indptr.shape[0] - 1), ("nodes", cols, num_cols)])
        raise
    return kept[0], kept[1], kept[2]


def _reference_line(csr: Csr, src: Tensor, dst: Tensor, backtracking: bool) -> list[Tensor]:
    leading, ends, following = _entries(csr, dst)
    return _where((leading != following) & ((src[leading] != ends) | backtracking), leading, following)


def _launch_line(csr: Csr, src: Tensor, dst: Tensor, backtracking: bool) -> list[Tensor]:
    test = "other_edge" if backtracking else "no_way_back"
    return _select_entries(Compaction("select_edges", src, 0, 0), csr, dst, 2, test=test, src=src)


def _line_examples() -> Iterator[tuple[Any, ...]]:
    graph = skewed_graph(nnz=200)
    for backtracking in (False, True):
        yield graph.csr, graph.src, graph.dst, backtracking


@register(fake=lambda csr, *_: _fake(csr.indptr, 2), examples=_line_examples, replayable=False)
def consecutive_edges(csr: Csr, src: Tensor, dst: Tensor, backtracking: bool, /) -> tuple[Tensor, Tensor]:
    """The ids of each edge, and of every other that starts where it ends. `csr` is that of the (nnz,) edges."""
    leading, following = backend(src.device, _launch_line, _reference_line)(csr, src, dst, backtracking)
    return leading, following
