"""A pass in torch, with a tensor for each term. Edges are in the order of the pass's CSR."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.random import derive
from dgl_hip_ops.primitives.common.sparse import EDGE, Formats, csr_by
from dgl_hip_ops.primitives.fused_messages.passes import Pass
from dgl_hip_ops.primitives.fused_messages.primitives import PRIMITIVES
from dgl_hip_ops.primitives.fused_messages.terms import SHARED, Term
from dgl_hip_ops.primitives.spmm.reference import first_maximum, reduce_rows

_NOISE_BITS = 24


def _read(term: Term, table: Tensor, ids: dict[int, Tensor]) -> Tensor:
    _, target, heads, dtype = term.detail
    edges = ids[EDGE][:, None, None]
    if dtype is torch.int64:
        features = torch.arange(heads * term.depth, device=table.device).view(heads, term.depth)
        bits = derive(table, edges.long() * features.numel() + features)
        return (bits >> 64 - _NOISE_BITS & 2**_NOISE_BITS - 1) * 2.0**-_NOISE_BITS
    rows = table.reshape(-1, heads, term.depth)
    rows = rows if target == SHARED else rows[ids[target]]
    return rows == edges.int() if dtype is torch.int32 else rows


def _outputs(work: Pass, ids: dict[int, Tensor], numbers: Sequence[float], tables: Sequence[Tensor]) -> list[Tensor]:
    """Evaluates the terms on every edge: (nnz, heads * depth) for each output, and then for each test."""
    values: dict[Term, Tensor] = {}
    for term in work.terms:
        args = [values[arg] for arg in term.args]
        if term.op == "table":
            value = _read(term, tables[term.detail.slot], ids).to(work.acc_dtype)
        elif term.op == "sum":
            value = args[0].sum(2, keepdim=True)
        elif args:
            value = PRIMITIVES[term.op].in_torch(*args)
        else:
            scalar = numbers[term.detail] if term.op == "number" else term.detail
            value = ids[EDGE].new_full((1, 1, 1), scalar, dtype=torch.float64).to(work.acc_dtype)
        values[term] = value.expand(-1, -1, term.depth)
    wanted = [*(output.term for output in work.outputs), *work.tests]
    return [values[term].expand(len(ids[EDGE]), work.heads, -1).flatten(1) for term in wanted]


def _attend(values: Tensor, scores: Tensor, indptr: Tensor, rows: Tensor) -> list[Tensor]:
    top = reduce_rows(scores, indptr, "max", torch.finfo(scores.dtype).min)
    weights = (scores - top[rows]).exp()
    weighted = values.unflatten(1, (scores.shape[1], -1)) * weights[:, :, None]
    total = reduce_rows(weights, indptr, "sum", 0).masked_fill(indptr.diff()[:, None] == 0, 1)
    return [reduce_rows(weighted.flatten(1), indptr, "sum", 0), total, top]


def _shared_maximum(values: Tensor, indptr: Tensor, rows: Tensor) -> list[Tensor]:
    zeros = values.new_zeros(len(indptr) - 1, values.shape[1])
    best = zeros.scatter_reduce(0, rows.long()[:, None].expand_as(values), values, "amax", include_self=False)
    ties = reduce_rows((values == best[rows]).to(values.dtype), indptr, "sum", 0) + (best == 0)
    return [best, best, 1 / ties]


def run_pass(work: Pass, graph: Formats, numbers: Sequence[float], tables: Sequence[Tensor]) -> list[Tensor]:
    """Runs a pass in torch. `fused_messages` describes the arguments and results."""
    indptr, indices, edge_ids, nnz, _ = csr_by(graph, work.side)
    rows = torch.repeat_interleave(indptr.diff(), output_size=nnz)
    edges = torch.arange(nnz, device=rows.device) if edge_ids is None else edge_ids.long()
    outputs = _outputs(work, {work.side: rows, 1 - work.side: indices, EDGE: edges}, numbers, tables)
    if work.reduce == "softmax":
        results = _attend(outputs[0], outputs[1], indptr, rows)
    elif work.reduce == "amax":
        results = _shared_maximum(outputs[0], indptr, rows)
    elif work.reduce == "max":
        best, entry = first_maximum(outputs[0], indptr, rows)
        results = [best, torch.nn.functional.pad(edges, (0, 1), value=-1)[entry]]
    else:
        results = [
            values.index_copy(0, edges, values) if output.target == EDGE else reduce_rows(values, indptr, "sum", 0)
            for values, output in zip(outputs, work.outputs, strict=False)
        ]
    results += [values.index_copy(0, edges, values) for values in outputs[len(work.outputs) :]]
    # Copied, since autograd forbids changing a view that a custom function returned.
    return [
        result.unflatten(1, (work.heads, -1)).to(output.dtype, copy=True)
        for result, output in zip(results, work.results, strict=True)
    ]
