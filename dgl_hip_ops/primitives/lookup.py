"""Looks up edges and degrees by ids that a user gave. One launch answers and checks them, and there is one wait."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.launching import C_TYPES
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.primitives.coo_to_csr import csr_transpose, expand_rows
from dgl_hip_ops.primitives.validate import check_ranges


def _program(ids: Tensor) -> runtime.Program:
    return runtime.driver(ids.device).program("lookup", index_t=C_TYPES[ids.dtype])


def _take(values: Tensor, ids: Tensor) -> Tensor:
    """values[ids], with -1 for an id out of range."""
    count = len(values)
    return torch.cat([values, values.new_full((1,), -1)])[ids.where((ids >= 0) & (ids < count), count)]


def _reference_endpoints(src: Tensor, dst: Tensor, ids: Tensor, checks: bool) -> tuple[Tensor, Tensor, bool]:
    return (found := _take(src, ids)), _take(dst, ids), checks and bool((found < 0).any())


def _launch_endpoints(src: Tensor, dst: Tensor, ids: Tensor, checks: bool) -> tuple[Tensor, Tensor, bool]:
    program, count = _program(ids), ids.shape[0]
    out_src, out_dst, failed = torch.empty_like(ids), torch.empty_like(ids), ids.new_zeros(1) if checks else None
    args = program.EndpointsArgs(
        src=src, dst=dst, ids=ids, nnz=src.shape[0], count=count, out_src=out_src, out_dst=out_dst, failed=failed
    )
    program.launch("find_endpoints", program.blocks_for(count), args)
    return out_src, out_dst, failed is not None and bool(failed.item())


@register(
    fake=lambda src, dst, ids, _: (torch.empty_like(ids), torch.empty_like(ids)),
    examples=lambda: [(skewed_ids(), skewed_ids(), torch.randint(EDGES, (700,)), True)],
    replayable=False,
)
def find_endpoints(src: Tensor, dst: Tensor, ids: Tensor, checks: bool, /) -> tuple[Tensor, Tensor]:
    """The ends of (n,) of the (nnz,) edges. Without `checks` it does not wait, and an id out of range gives -1."""
    out_src, out_dst, failed = backend(ids.device, _launch_endpoints, _reference_endpoints)(src, dst, ids, checks)
    if failed:
        check_ranges([("the edge id array", ids, src.shape[0])])
    return out_src, out_dst


def _reference_degrees(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    return (found := _take(indptr.diff(), rows)), (found < 0).any()


def _launch_degrees(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    program, count, out, failed = _program(rows), rows.shape[0], torch.empty_like(rows), rows.new_zeros(1)
    args = program.DegreesArgs(
        indptr=indptr, rows=rows, num_rows=indptr.shape[0] - 1, count=count, out=out, failed=failed
    )
    program.launch("find_degrees", program.blocks_for(count), args)
    return out, failed


@register(
    fake=lambda indptr, rows, _: torch.empty_like(rows),
    examples=lambda: [(skewed_csr().indptr, skewed_ids(700), "rows")],
    replayable=False,
)
def find_degrees(indptr: Tensor, rows: Tensor, name: str, /) -> Tensor:
    """The degrees of (n,) rows. It checks their ids, which an error calls `name`."""
    out, failed = backend(rows.device, _launch_degrees, _reference_degrees)(indptr, rows)
    if failed.item():
        check_ranges([(name, rows, indptr.shape[0] - 1)])
    return out


def _reference_pairs(csr: Csr, num_dst: int, src: Tensor, dst: Tensor, must_exist: bool) -> tuple[Tensor, Tensor]:
    keys, wanted = expand_rows(csr.indptr, csr.nnz).long() * num_dst + csr.indices, src.long() * num_dst + dst
    entries = torch.searchsorted(keys, wanted)
    entries = entries.where(_take(keys, entries) == wanted, -1)
    out = entries.to(src.dtype) if csr.edge_ids is None else _take(csr.edge_ids, entries)
    return out, ((src < 0) | (src >= len(csr.indptr) - 1) | (dst < 0) | (dst >= num_dst) | (out < 0) & must_exist).any()


def _count_pairs(src: Tensor, dst: Tensor) -> int:
    return dst.shape[0] if src.shape[0] == 1 else src.shape[0]


def _launch_pairs(csr: Csr, num_dst: int, src: Tensor, dst: Tensor, must_exist: bool) -> tuple[Tensor, Tensor]:
    program, count = _program(src), _count_pairs(src, dst)
    out, failed = src.new_empty(count), src.new_zeros(1)
    args = program.PairsArgs(
        indptr=csr.indptr,
        indices=csr.indices,
        edge_ids=csr.edge_ids,
        num_src=csr.indptr.shape[0] - 1,
        num_dst=num_dst,
        src=src,
        dst=dst,
        src_step=src.shape[0] > 1,
        dst_step=dst.shape[0] > 1,
        count=count,
        must_exist=must_exist,
        out=out,
        failed=failed,
    )
    program.launch("find_pairs", program.blocks_for(count), args)
    return out, failed


def ascending_example() -> Csr:
    """A NODES x NODES matrix for examples, each of whose rows ascends."""
    return Csr(*csr_transpose(skewed_csr(), NODES), EDGES)


def _pair_examples() -> Iterator[tuple[Any, ...]]:
    for sources in (700, 1):
        yield ascending_example(), NODES, skewed_ids(sources), skewed_ids(700), False


@register(
    fake=lambda csr, num_dst, src, dst, _: src.new_empty(_count_pairs(src, dst)),
    examples=_pair_examples,
    replayable=False,
)
def find_pairs(csr: Csr, num_dst: int, src: Tensor, dst: Tensor, must_exist: bool, /) -> Tensor:
    """The first edge between each of (n,) pairs, or -1. Either side may be (1,). Each row of `csr` must ascend."""
    out, failed = backend(src.device, _launch_pairs, _reference_pairs)(csr, num_dst, src, dst, must_exist)
    if failed.item():
        check_ranges([("u", src, csr.indptr.shape[0] - 1), ("v", dst, num_dst)])
        at = int((out < 0).nonzero()[0])
        raise InputError(f"({int(src[at % len(src)])}, {int(dst[at % len(dst)])}) does not form a valid edge")
    return out
