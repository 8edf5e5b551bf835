"""Sums over the edges ahead of a dense layer, which then runs on the destinations. A block has few of those."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.primitives.common.library import real_sizes
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.fused_messages import fused_messages
from dgl_hip_ops.primitives.fused_messages.passes import Output, Pass, backward_passes
from dgl_hip_ops.primitives.fused_messages.source import fits
from dgl_hip_ops.primitives.fused_messages.terms import SHARED, Table, at_depth, number, read, where
from dgl_hip_ops.primitives.head_products import head_product
from dgl_hip_ops.runtime import tuning_of

_PASSES_OVER_A_ROW = 4  # it is written and read, and so is its gradient


def is_cheaper(relation: Adjacency, inputs: int, outputs: int) -> bool:
    """Whether summing `inputs` features and then mapping them to `outputs` costs no more than the other order."""
    num_src, num_dst, nnz = real_sizes(relation.sizes)
    of_a_value = tuning_of(relation.device).multiplications_a_value

    def cost(mapped_rows: int, summed_width: int) -> int:
        return mapped_rows * inputs * outputs + of_a_value * summed_width * (nnz + _PASSES_OVER_A_ROW * mapped_rows)

    return cost(num_dst, inputs) <= cost(num_src, outputs)


class AttentionEnd(NamedTuple):
    """One end of the edges in additive attention. A node's score for a head is scorer . (weight @ features)."""

    features: Tensor  # (nodes, inputs)
    weight: Tensor  # (heads * outputs, inputs)
    scorer: Tensor  # (1, heads, outputs)


@functools.lru_cache(maxsize=256)
def attention_pass(heads: int, inputs: int, dtype: torch.dtype, has_factors: bool) -> Pass | None:
    """The pass that scores the sources' own features and sums them, or None if they are too wide for one kernel."""
    wide = torch.promote_types(dtype, torch.float32)
    features, scorer = read(Table(0, SRC, 1, dtype), inputs), read(Table(1, SHARED, heads, wide), inputs)
    logit = at_depth(features * scorer, 1) + read(Table(2, DST, heads, wide), 1)
    value = features * read(Table(3, EDGE, heads, wide), 1) if has_factors else features
    score = logit * where(logit > 0, 1, number(0))
    work = Pass(DST, heads, (Output(value, DST, wide), Output(score, DST, wide)), wide, "softmax")
    gradients = backward_passes(work, (True,) * len(work.reads), (True, True))
    return work if fits(work) and all([fits(backward) for backward, _ in gradients]) else None


def attend(
    work: Pass,
    relation: Adjacency,
    ends: tuple[AttentionEnd, AttentionEnd],
    slope: float,
    factors: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """Graph attention, to (num_dst, heads, outputs) in float32 or more. The sources are read once, and never mapped.

    `work` is from `attention_pass`, and the relation has edges. The (nnz, heads, 1) `factors` scale the attention.
    """
    (sources, destinations), wide = [end.features for end in ends], work.acc_dtype
    with torch.autocast(relation.device.type, enabled=False):
        weights = [end.weight.to(wide).unflatten(0, (work.heads, -1)) for end in ends]
        scorers = [torch.bmm(end.scorer.to(wide).transpose(0, 1), w) for end, w in zip(ends, weights, strict=True)]
        tables = [sources, scorers[SRC], torch.nn.functional.linear(destinations.to(wide), scorers[DST].squeeze(1))]
        tables += [] if factors is None else [factors.to(wide)]
        graph = relation.formats((SRC, DST) if sources.requires_grad and torch.is_grad_enabled() else (DST,))
        sums, totals, _ = fused_messages(work, graph, (slope,), *tables)
        mapped = head_product(sums, weights[SRC].mT)
        return mapped / totals if bias is None else torch.addcdiv(bias.view(work.heads, -1), mapped, totals)
