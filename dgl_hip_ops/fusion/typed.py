"""Products of each edge's source features with the matrix of the edge's type, as in R-GCN and HGT."""

import math
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion import budget
from dgl_hip_ops.fusion.deferred import defer, real
from dgl_hip_ops.fusion.hoisting import is_open
from dgl_hip_ops.fusion.rules import dense
from dgl_hip_ops.fusion.value import Rows, Value, table
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import gather
from dgl_hip_ops.primitives.common.batched import taking_batches
from dgl_hip_ops.primitives.common.checks import ID_DTYPES
from dgl_hip_ops.primitives.common.library import is_compiled, lean_apply
from dgl_hip_ops.primitives.common.precision import wide_dtype
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.coo_to_csr import coo_to_csr
from dgl_hip_ops.primitives.segment_mm import segment_product
from dgl_hip_ops.primitives.segment_mm.grouping import check_types
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import without_autocast

_NAN, _INFINITY = 2.0**15, 2.0**-14  # marks that any float type holds. No count of the second reaches the first.


def are_edge_types(types: object, relation: Adjacency) -> bool:
    """Whether `types` is a tensor of (nnz,) ids on the relation's device."""
    is_ids = isinstance(types, Tensor) and types.dtype in ID_DTYPES and types.device == relation.device
    return is_ids and getattr(types, "shape", None) == (relation.num_edges,)


def can_hoist(relation: Adjacency, num_types: int, inputs: int, outputs: int, dtype: torch.dtype) -> bool:
    """Whether a table with a row for each source and type is small enough, beside the edges' rows and products."""
    rows, edges = relation.sizes[SRC] * num_types, relation.num_edges
    size = rows * outputs * max(dtype.itemsize, 4)
    is_small = size <= budget.ALLOWANCE * edges * (inputs + outputs) * dtype.itemsize
    return is_small and rows <= edges * tuning_of(relation.device).typed_rows_an_edge


def _checked(types: Tensor, count: int) -> Tensor:
    """Checks the types and returns them clamped, since a replay brings types that nothing has checked."""
    check_types(types, count)
    return types.clamp(0, count - 1)


def of_each_type(values: Tensor, types: Tensor) -> Tensor:
    """values[types], for (count,) values and (n,) types. torch sums each value's gradient in a single wave."""
    if types.is_cpu or types.dtype not in ID_DTYPES or is_compiled():
        return values[types]
    return gather(values, _checked(types, len(values)))


def _finite(values: Tensor) -> Tensor:
    huge = torch.finfo(values.dtype).max / 4
    return values.nan_to_num(0, huge, -huge)


def _marks(values: Tensor, finite: Tensor) -> Tensor:
    """Gives 0 for each finite value, and its mark for any other."""
    return (values.detach() - finite.detach()).nan_to_num_(_NAN, _INFINITY, _INFINITY)


def _spoilers(is_read: Tensor, marks: Tensor) -> Tensor:
    """For (m, n) flags and (n, *F) marks, (m, *F) factors: NaN or infinity where such a value is read, or else 1."""
    met = (is_read.to(marks.dtype) @ marks.flatten(1)).unflatten(1, marks.shape[1:])
    return torch.ones_like(met).masked_fill_(met > 0, math.inf).masked_fill_(met >= _NAN, math.nan)


class _Products(torch.autograd.Function):
    """Multiplies (n, blocks, D1) features by each type's weights. `is_read` is (n, types), for the pairs with an edge.

    The other pairs' gradient is 0, which must not meet a NaN. So each factor's gradient is taken from finite values of
    the other, and then spoiled where an edge reads one that was not.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, is_read: Tensor) -> tuple[Tensor, Tensor]:
        finite = _finite(features)
        ctx.save_for_backward(finite, weights, is_read, _spoilers(is_read.T, _marks(features, finite)))
        ctx.set_materialize_grads(False)
        return torch.einsum("nbi,tbio->ntbo", features, weights), finite  # as a result, it has second derivatives

    @staticmethod
    @taking_batches
    def backward(ctx: Any, gradient: Tensor | None, of_features: Tensor | None) -> tuple[Tensor | None, ...]:
        (features, weights, is_read, spoilers), of_weights = ctx.saved_tensors, None
        if gradient is not None and ctx.needs_input_grad[0]:
            part = torch.einsum("ntbo,tbio->nbi", gradient, finite := _finite(weights))
            part = part * _spoilers(is_read, _marks(weights, finite).amax(3))
            of_features = part if of_features is None else of_features + part
        if gradient is not None and ctx.needs_input_grad[1]:
            of_weights = torch.einsum("nbi,ntbo->tbio", features, gradient) * spoilers[..., None]
        return of_features, of_weights, None


_products = lean_apply(_Products)


def _on_nodes(rows: Rows, sources: Adjacency, weights: Tensor) -> Value:
    """Multiplies (num_src, blocks * D1) by (types, blocks, D1, D2) weights, as an expression of (nnz, blocks * D2).

    Every source is multiplied once for each type. The edges then gather as if each such pair were a source.
    For a gradient the products are at least float32, since theirs is a sum over edges that is still to cancel.
    """
    features = rows.tensor.to(weights.dtype).unflatten(1, (weights.shape[1], -1))
    with without_autocast():
        if torch.is_grad_enabled() and (features.requires_grad or weights.requires_grad):
            is_read = sources.csr(SRC).indptr.diff().view(len(features), -1) > 0
            products = _products(features.to(wide := wide_dtype(weights)), weights.to(wide), is_read)[0]
        else:
            products = torch.einsum("nbi,tbio->ntbo", features, weights)
    return table(products.reshape(sources.sizes[SRC], -1), SRC, rows.relation, sources)


def _by_pairs(relation: Adjacency, types: Tensor, num_types: int) -> Adjacency:
    """The same edges, from pairs of a source and a checked type."""
    num_src, num_dst, _ = relation.sizes
    id_dtype = relation.id_dtype if num_src * num_types < 2**31 else torch.int64
    pairs = torch.add(types.to(id_dtype), relation.ids(SRC).to(id_dtype), alpha=num_types)
    return Adjacency.from_coo(pairs, relation.ids(DST).to(id_dtype), num_src * num_types, num_dst)


def of_sources(x: Value, types: Tensor, weights: Tensor) -> Tensor | None:
    """The deferred product of gathered sources with (types, blocks, D1, D2) weights; None if torch would refuse it."""
    types = _checked(types, len(weights))

    def hoist(product: Value, _: object) -> Value | None:
        if not is_open(x):
            return None
        x.is_bypassed = True
        return _on_nodes(x.detail, _by_pairs(x.relation, types, len(weights)), product.args[1].detail.tensor)

    width = weights.shape[1] * weights.shape[3]
    product = dense(x, [weights], width, "TypedLinear", lambda *factors: on_edges(types, factors)[0], hoist)
    size = len(x.detail.tensor) * (len(weights) - 1) * width * max(weights.itemsize, 4)  # beyond any hoisted product's
    return defer(product) if product and budget.affords(product, size) else None


def on_nodes(relation: Adjacency, types: Tensor, *factors: tuple[Tensor, Tensor]) -> list[Tensor]:
    """The deferred typed product of each pair of node features and weights, where nothing else sees the gathered rows.

    Its blocks are heads that the layer mixes anyway, so one's NaN may spread to the others.
    """
    sources = _by_pairs(relation, _checked(types, num_types := len(factors[0][1])), num_types)
    tables = [(table(x, SRC, relation).detail, _side_by_side(weights.to(x.dtype))) for x, weights in factors]
    return [defer(_on_nodes(rows, sources, weights)).to(weights.dtype) for rows, weights in tables]


def _side_by_side(weights: Tensor) -> Tensor:
    """Each type's blocks as one block-diagonal matrix. One dense product is faster than thin ones and a transpose."""
    types, blocks, inner, _ = weights.shape
    diagonal = torch.eye(blocks, dtype=weights.dtype, device=weights.device)[:, None, :, None]
    return (weights.unsqueeze(3) * diagonal).reshape(types, 1, blocks * inner, -1)


def on_edges(types: Tensor, *factors: tuple[Tensor, ...]) -> list[Tensor]:
    """The real typed product of each pair of (nnz, blocks * D1) features and weights. Each block counts as a type."""
    num_types, blocks = factors[0][1].shape[:2]
    firsts = _checked(types, num_types)[:, None] * blocks
    groups = (firsts + torch.arange(blocks, device=types.device)).flatten()
    offsets, _, order = coo_to_csr(groups, groups, num_types * blocks, num_types * blocks)
    products = [
        segment_product(
            real(rows, "a typed product").reshape(len(groups), -1),
            weights.flatten(0, 1).to(rows.dtype),
            offsets.long(),
            order,
        )
        for rows, weights in factors
    ]
    return [product.view(len(types), -1) for product in products]
