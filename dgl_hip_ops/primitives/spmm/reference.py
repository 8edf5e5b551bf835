"""SpMM in torch."""

import math

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.message import KEEPS_NAN, Message
from dgl_hip_ops.primitives.common.sparse import Formats, csr_by
from dgl_hip_ops.primitives.sddmm.reference import Messages


def reduce_rows(values: Tensor, indptr: Tensor, reduce: str, start: float) -> Tensor:
    """Reduces (nnz, *F) values in a CSR's order to (rows, *F). Unlike index_add, this has a fixed order on a GPU."""
    return torch.segment_reduce(values, reduce, offsets=indptr, unsafe=True, initial=start)


def first_maximum(values: Tensor, indptr: Tensor, rows: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each row's maximum, skipping NaN, and its entry. Where nothing is left, the entry is one past the last."""
    best = reduce_rows(values.masked_fill(values.isnan(), -math.inf), indptr, "max", -math.inf)
    entries = torch.arange(len(values), device=values.device, dtype=torch.float64)[:, None]
    first = reduce_rows(entries.where(values == best[rows], len(values)), indptr, "min", len(values))
    return best, first.long()


def spmm(
    lhs: Tensor, rhs: Tensor | None, graph: Formats, message: Message, mask: Tensor | None, argmax: Tensor | None
) -> Tensor:
    """Computes an SpMM in torch, and fills `argmax` if it is given. The package's `spmm` describes the rest."""
    side, reduce = message.out_target, message.reduce
    messages, indptr = Messages(lhs, rhs, graph, message, mask, side), csr_by(graph, side).indptr
    edge_or_none = torch.nn.functional.pad(messages.edge_ids, (0, 1), value=-1).int()
    parts, edges = [], []
    for values in messages.tiles():
        if reduce in ("max", "min", *KEEPS_NAN):
            sign = 1 if reduce.startswith("max") else -1
            best, entry = first_maximum(values * sign, indptr, messages.ids[side])
            if reduce in KEEPS_NAN:
                has_nan, first_nan = first_maximum(values.isnan().float(), indptr, messages.ids[side])
                best, entry = best.masked_fill(has_nan > 0, math.nan), first_nan.where(has_nan > 0, entry)
            part = (best * sign).where(entry < graph.nnz, message.empty).to(lhs.dtype)
            if message.finite:
                part, entry = part.masked_fill(part.isinf(), 0), entry.masked_fill(part.isinf(), graph.nnz)
            edges.append(edge_or_none[entry])
        elif reduce == "prod":
            part = reduce_rows(values, indptr, "prod", 1)
        else:
            part = reduce_rows(values, indptr, "sum", 0)
            if reduce == "mean":
                part = part / indptr.diff().clamp(min=1)[:, None]
        parts.append(part.to(lhs.dtype))
    shape = (len(indptr) - 1, *messages.shape)
    if argmax is not None:
        argmax.copy_(torch.cat(edges, 1).view(shape))
    # Cloned, since autograd forbids changing a view that a custom function returned.
    return torch.cat(parts, 1).view(shape).clone()
