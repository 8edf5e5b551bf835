"""Fused messages: any expression on the edges and its reduction, in one generated kernel.

It is not a torch.library operator, because a schema cannot hold an expression. Nothing is fused while torch traces.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.binary_reduce import binary_reduce
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.batched import taking_batches
from dgl_hip_ops.primitives.common.engine import stay_on_this_thread
from dgl_hip_ops.primitives.common.examples import NODES, features, skewed_graph
from dgl_hip_ops.primitives.common.library import as_one_operation, is_plain_eager, lean_apply
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Csr, Formats, csr_by
from dgl_hip_ops.primitives.fused_messages import launch, reference
from dgl_hip_ops.primitives.fused_messages.passes import Output, Pass, backward_passes, for_training, quotient_of
from dgl_hip_ops.primitives.fused_messages.source import fits
from dgl_hip_ops.primitives.fused_messages.terms import SHARED, Table, apply, at_depth, number, read, where
from dgl_hip_ops.runtime import tuning_of


@as_one_operation("fused_messages")
def _run(work: Pass, graph: Formats, numbers: tuple[float, ...], tables: tuple[Any, ...]) -> tuple[Tensor, ...]:
    # Callers split what does not fit, but a higher derivative can still outgrow the registers.
    run = (
        backend(csr_by(graph, work.side).indptr.device, launch.run_pass, reference.run_pass)
        if fits(work)
        else reference.run_pass
    )
    return tuple(run(work, graph, numbers, tables))


def _sum_of_rows(rows: Tensor) -> Tensor:
    """(1, *F). torch keeps few blocks busy with many short rows, which are therefore summed as one segment."""
    if len(rows) < tuning_of(rows.device).own_row_sum_from_rows or not is_plain_eager():
        return rows.sum(0, keepdim=True)
    ends = torch.arange(0, 2 * len(rows), len(rows), device=rows.device)
    segment = Formats(0, 1, len(rows), None, Csr(ends, ends, None, len(rows)))
    return binary_reduce(rows, None, segment, Message("copy", EDGE))


class FusedMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, work: Pass, graph: Formats, numbers: tuple[float, ...], *tables: Tensor | None) -> Any:
        training, needed = for_training(work, ctx.needs_input_grad[3:])
        results = _run(training, graph, numbers, tables)
        ctx.mark_non_differentiable(*results[len(work.outputs) : len(work.results)])
        ctx.set_materialize_grads(False)
        saved = [table if slot in needed else None for slot, table in enumerate((*tables, *results))]
        ctx.save_for_backward(*saved[: len(tables)], *saved[len(tables) + len(work.outputs) :])
        ctx.arguments, ctx.thread = (training, graph, numbers), stay_on_this_thread()
        ctx.shapes = [None if table is None else table.shape for table in tables]
        return results[: len(work.results)]

    @staticmethod
    @taking_batches
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        (work, graph, numbers), saved, is_wanted = ctx.arguments, ctx.saved_tensors, ctx.needs_input_grad[3:]
        gradients = gradients[: len(work.outputs)]
        tables = (*saved[: len(is_wanted)], *gradients, *saved[len(is_wanted) :])
        found: list[Tensor | None] = [None] * len(is_wanted)
        for backward, owners in backward_passes(work, is_wanted, tuple([x is not None for x in gradients])):
            for part, owner in zip(fused_messages(backward, graph, numbers, *tables), owners, strict=True):
                if owner.target == SHARED or owner.heads != work.heads:
                    part = _sum_of_rows(part) if owner.target == SHARED else part
                    part = part.sum_to_size(len(part), owner.heads, part.shape[2]).to(owner.dtype)
                part, earlier = part.view(ctx.shapes[owner.slot]), found[owner.slot]
                found[owner.slot] = part if earlier is None else earlier + part
        return None, None, None, *found


class _AmongTies(torch.autograd.Function):
    """Gives each tie for a maximum its share of the gradient, ahead of the passes, which then hold two tables fewer."""

    @staticmethod
    def forward(ctx: Any, maximum: Tensor, share: Tensor) -> Tensor:
        ctx.mark_dirty(maximum)  # or the result would be a view, which could not be changed in place
        ctx.save_for_backward(share)
        return maximum

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.saved_tensors[0], None


_with_autograd, _among_ties = lean_apply(FusedMessages), lean_apply(_AmongTies)


def fused_messages(work: Pass, graph: Formats, numbers: tuple[float, ...], *tables: Any) -> tuple[Tensor, ...]:
    """The pass's results, each (rows of its target, heads, depth), and differentiable to any order.

    `numbers` and `tables` are by slot; a table may have any shape of the right size. The graph has edges, the CSR
    by the pass's side, and that by the side of each table that needs a gradient.
    """
    if not torch.is_grad_enabled():
        return _run(work, graph, numbers, tables)
    first, *rest = _with_autograd(work, graph, numbers, *tables)
    return _among_ties(first, rest[1]) if work.reduce == "amax" else first, *rest


def loops(count: int, id_dtype: torch.dtype, device: torch.device) -> Formats:
    """A loop at each of that many nodes. A pass over these computes its terms once for each row of its tables."""
    steps = torch.arange(count + 1, dtype=id_dtype, device=device)
    return Formats(count, count, count, None, Csr(steps, steps[:-1], None, count, 1))


def attended(work: Pass, graph: Formats, numbers: tuple[float, ...], *tables: Any) -> Tensor:
    """The mean of a softmax pass's values under its weights, as (num_dst, heads, depth).

    A score's gradient is the difference of two dot products, of which one is the quotient's gradient. As that is a
    pass too, both round alike. So an edge that has all of the weight gives its score no gradient, as in torch.
    """
    sums, totals, *_ = fused_messages(work, graph, numbers, *tables)
    rows = loops(len(sums), csr_by(graph, DST).indptr.dtype, sums.device)
    return fused_messages(quotient_of(work), rows, (), sums, totals)[0]


def examples() -> Iterator[tuple[Any, ...]]:
    """Yields passes for attention with dropout, both maxima, and a value for each edge. `doctor` runs them."""
    edges = 1500  # enough for a hub that is split
    for reduce, target, dtype, depth, id_dtype in (
        ("softmax", DST, torch.float32, 12, torch.int64),
        ("max", DST, torch.float16, 8, torch.int32),
        ("amax", DST, torch.float32, 5, torch.int32),
        ("sum", EDGE, torch.float64, 3, torch.int64),
    ):
        u, v, shared = (read(Table(slot, at, 2, dtype), depth) for slot, at in enumerate((SRC, DST, SHARED)))
        weight, noise = read(Table(3, EDGE, 1, dtype), 1), read(Table(4, EDGE, 2, torch.int64), 1)
        terms = [where(noise < number(0), 0, u * weight + v * shared)]
        if reduce in ("softmax", "sum"):
            terms.append(at_depth(apply("sigmoid", u - v) * shared, 1))
        acc_dtype = torch.promote_types(dtype, torch.float32)
        work = Pass(DST, 2, tuple(Output(term, target, dtype) for term in terms), acc_dtype, reduce)
        shapes = (NODES, 2, depth), (NODES, 2, depth), (2, depth), (edges,)
        tables = [features(*shape, dtype=dtype).requires_grad_() for shape in shapes]
        yield work, skewed_graph(id_dtype, edges), (0.25,), *tables, torch.tensor([7])
