"""Sums over the edges ahead of a dense layer, which then runs on the destinations. A block has few of those."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import pass_messages, softmax_by_destination
from dgl_hip_ops.primitives.attention_means import attention_gradients, attention_means
from dgl_hip_ops.primitives.attention_means.arguments import Attended, Scored, widest
from dgl_hip_ops.primitives.common.batched import taking_batches
from dgl_hip_ops.primitives.common.engine import stay_on_this_thread
from dgl_hip_ops.primitives.common.library import lean_apply, real_sizes
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.primitives.head_products import head_product
from dgl_hip_ops.runtime import tuning_of

_PASSES_OVER_A_ROW = 4  # it is written and read, and so is its gradient


def is_cheaper(relation: Adjacency, inputs: int, outputs: int, allowance: int = 0) -> bool:
    """Whether summing `inputs` features and then mapping them to `outputs` costs no more than the other order.

    Costs are in multiplications, and the other order's has the `allowance` added.
    """
    num_src, num_dst, nnz = real_sizes(relation.sizes)
    of_a_value = tuning_of(relation.device).multiplications_a_value

    def cost(mapped_rows: int, summed_width: int) -> int:
        return mapped_rows * inputs * outputs + of_a_value * summed_width * (nnz + _PASSES_OVER_A_ROW * mapped_rows)

    return cost(num_dst, inputs) <= cost(num_src, outputs) + allowance


def _step_by_step(relation: Adjacency, slope: float, *tables: Any) -> Tensor:
    """The means of `attention_means`, for any rows and widths, and differentiable to any order."""
    *features, scorers, factors = tables
    features = [x.to(scorers.dtype) for x in features]
    scores = map(functional.linear, features, scorers.flatten(1).split([x.shape[1] for x in features], 1))
    logits = pass_messages(relation, Message("add", SRC, DST, EDGE), *scores)
    attention = softmax_by_destination(relation, functional.leaky_relu(logits, slope))[:, :, None]
    weights = attention if factors is None else attention * factors
    return pass_messages(relation, Message("mul", SRC, EDGE), features[SRC][:, None], weights)


class _InOneKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, relation: Adjacency, slope: float, *tables: Any) -> Tensor:
        ctx.graph = relation.formats((DST,))
        attended = attention_means(Scored._make((*tables, slope)), ctx.graph)
        ctx.save_for_backward(*tables, *attended)
        ctx.relation, ctx.slope, ctx.thread = relation, slope, stay_on_this_thread()
        return attended.means

    @staticmethod
    @taking_batches
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (*tables, means, logits, normalizers), is_wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():
            # One table may have been computed from another, and its view keeps that path out.
            tables = [x.view_as(x) if flag else x for x, flag in zip(tables, is_wanted, strict=True)]
            means = _step_by_step(ctx.relation, ctx.slope, *tables)
            wanted = [x for x, flag in zip(tables, is_wanted, strict=True) if flag]
            found = iter(torch.autograd.grad(means, wanted, gradient, create_graph=True))
            return None, None, *[next(found) if flag else None for flag in is_wanted]
        scored, attended = Scored._make((*tables, ctx.slope)), Attended(means, logits, normalizers)
        parts = attention_gradients(gradient, scored, attended, ctx.graph, is_wanted[SRC] or is_wanted[DST], None)
        if is_wanted[SRC]:
            parts = parts._replace(sources=pass_messages(ctx.relation, Message("copy", EDGE, EDGE, SRC), parts.sources))
        return None, None, *[part if flag else None for part, flag in zip(parts, is_wanted, strict=True)]


_in_one_kernel = lean_apply(_InOneKernel)


def _has_short_rows(relation: Adjacency) -> bool:
    bound = relation.degree_bound(DST)
    return (real_sizes(relation.sizes)[EDGE] if bound is None else bound) <= tuning_of(relation.device).attention_degree


def attend(
    relation: Adjacency,
    features: tuple[Tensor, Tensor],
    weights: tuple[Tensor, Tensor],
    scorers: tuple[Tensor, Tensor],
    slope: float,
    factors: Tensor | None,
) -> Tensor:
    """Graph attention, to (num_dst, heads, outputs) in float32 or more. The sources are read but never mapped.

    Each pair is for the sources and the destinations: (nodes, inputs) features, (heads * outputs, inputs) weights and
    (1, heads, outputs) scorers. The (nnz, heads, 1) `factors` scale the attention.
    """
    (sources, destinations), device = features, relation.device.type
    if torch.is_autocast_enabled(device):
        with torch.autocast(device, enabled=False):
            return attend(relation, features, weights, scorers, slope, factors)
    wide, heads = torch.promote_types(sources.dtype, torch.float32), scorers[SRC].shape[1]
    matrices = [weight.to(wide).view(heads, -1, weight.shape[1]) for weight in weights]
    # A score is scorer . (weight @ features), so a scorer goes through its weight once, in place of every node.
    by_head = torch.cat(scorers).to(wide).transpose(0, 1)
    if weights[SRC] is weights[DST]:
        folded = torch.bmm(by_head, matrices[SRC])
    else:
        folded = torch.cat([*map(torch.bmm, by_head.split(1, 1), matrices)], 2)
    width, run = sources.shape[1], _step_by_step
    is_alike = (width, sources.dtype) == (destinations.shape[1], destinations.dtype)
    if is_alike and width <= widest(wide) and _has_short_rows(relation):
        folded, run = folded.view(heads, 2, width), _in_one_kernel
    means = run(relation, slope, *features, folded, None if factors is None else factors.to(wide))
    return head_product(means, matrices[SRC].mT)
