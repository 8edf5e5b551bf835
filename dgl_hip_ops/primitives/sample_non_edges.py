"""Pairs of nodes that are not edges: DGL's CSRGlobalUniformNegativeSampling."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.compaction import Compaction
from dgl_hip_ops.primitives.common.examples import NODES
from dgl_hip_ops.primitives.common.keys import derive_key
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.common.random import below, derive
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.lookup import ascending_example, find_pairs
from dgl_hip_ops.primitives.relabel import number_ids


class Draws(NamedTuple):
    tries: int
    wanted: int
    allow_loops: bool
    replace: bool
    key: int


def _reference(csr: Csr, num_dst: int, draws: Draws) -> list[Tensor]:
    num_src, dtype, numbers = len(csr.indptr) - 1, csr.indptr.dtype, torch.arange(draws.tries, device=csr.indptr.device)
    src, dst = (
        below(derive(derive_key(draws.key, side), numbers), numbers.new_full((), limit))
        for side, limit in ((SRC, num_src), (DST, num_dst))
    )
    is_kept = (find_pairs(csr, num_dst, src.to(dtype), dst.to(dtype), False) < 0) & ((src != dst) | draws.allow_loops)
    pairs = (src * num_dst + dst)[is_kept]
    if not draws.replace:
        pairs = number_ids(pairs[:0], pairs, num_src * num_dst, "pairs").nodes
    pairs, width = pairs[: draws.wanted], max(num_dst, 1)
    return [(pairs // width).to(dtype), (pairs % width).to(dtype)]


def _launch(csr: Csr, num_dst: int, draws: Draws) -> list[Tensor]:
    num_src = csr.indptr.shape[0] - 1
    table = (0, 0) if draws.replace else (draws.tries, num_src * num_dst)
    compaction = Compaction("sample_non_edges", csr.indptr, *table)
    program, slots = compaction.program, csr.indptr.new_empty(draws.tries, dtype=torch.int32)
    args = program.Draws(
        indptr=csr.indptr,
        indices=csr.indices,
        num_src=num_src,
        num_dst=num_dst,
        src_key=derive_key(draws.key, SRC),
        dst_key=derive_key(draws.key, DST),
        count=draws.tries,
        allow_loops=draws.allow_loops,
        replace=draws.replace,
        slots=slots,
        compaction=compaction.packed,
    )
    program.launch("draw_pairs", program.blocks_for(draws.tries), args)
    return compaction.keep(args, 2, draws.wanted)


def _fake(csr: Csr, *_: object) -> tuple[Tensor, Tensor]:
    size = unknown_size()
    return csr.indptr.new_empty(size), csr.indptr.new_empty(size)


def _examples() -> Iterator[tuple[Any, ...]]:
    yield ascending_example(), NODES, Draws(4000, 3000, False, False, 7)
    yield ascending_example(), 1 << 40, Draws(900, 900, True, False, 7)


@register(fake=_fake, examples=_examples, replayable=False)
def sample_non_edges(csr: Csr, num_dst: int, draws: Draws, /) -> tuple[Tensor, Tensor]:
    """Draws up to (wanted,) pairs that are no edges: the first uniform draws that pass. Rows of `csr` must ascend."""
    src, dst = backend(csr.indptr.device, _launch, _reference)(csr, num_dst, draws)
    return src, dst
