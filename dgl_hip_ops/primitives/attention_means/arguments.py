"""What the operators of additive attention take and give. All but the features are in float32 or more."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.sparse import Formats

_WIDEST_BYTES = 3072  # of a row of scorers; with 4,096 the gradient outgrows the registers of a wave of 32


class Scored(NamedTuple):
    """An edge's attention is the softmax of leaky_relu(source . scorers[:, 0] + destination . scorers[:, 1], slope)."""

    sources: Tensor  # (num_src, width)
    destinations: Tensor  # (num_dst, width), of the same type
    scorers: Tensor  # (heads, 2, width)
    factors: Tensor | None  # (nnz, heads, 1), by which the attention is multiplied
    slope: float


class Attended(NamedTuple):
    means: Tensor  # (num_dst, heads, width)
    logits: Tensor  # (nnz, heads)
    normalizers: Tensor  # (num_dst, heads, 2): the highest score, and the sum of exp(score - that), or 1 for no edges


class Gradients(NamedTuple):
    sources: Tensor  # (nnz, width): what each edge adds to its source's; (0, width) unless asked for
    destinations: Tensor  # (num_dst, width); (0, width) unless asked for
    scorers: Tensor
    factors: Tensor


def widest(dtype: torch.dtype) -> int:
    """The most features that the kernels take, for scorers of that type."""
    return _WIDEST_BYTES // dtype.itemsize


def new_results(scored: Scored, graph: Formats) -> Attended:
    """Empty results of `attention_means`."""
    (heads, _, width), new = scored.scorers.shape, scored.scorers.new_empty
    return Attended(new((graph.num_dst, heads, width)), new((graph.nnz, heads)), new((graph.num_dst, heads, 2)))


def new_gradients(scored: Scored, graph: Formats, to_features: bool) -> Gradients:
    """Empty results of `attention_gradients`."""
    (heads, _, width), new = scored.scorers.shape, scored.scorers.new_empty
    features = [new((rows if to_features else 0, width)) for rows in (graph.nnz, graph.num_dst)]
    return Gradients(features[0], features[1], new((heads, 2, width)), new((graph.nnz, heads, 1)))
