"""Products of each edge's source features with the matrix of the edge's type, as in R-GCN and HGT."""

import torch
from torch import Tensor

from dgl_hip_ops.formats.adjacency import Adjacency
from dgl_hip_ops.fusion.deferred import defer, real
from dgl_hip_ops.fusion.value import table
from dgl_hip_ops.graph.messages import gather
from dgl_hip_ops.operators.common.checks import ID_DTYPES
from dgl_hip_ops.operators.common.library import is_traced
from dgl_hip_ops.operators.common.sparse import DST, SRC
from dgl_hip_ops.operators.coo_to_csr import coo_to_csr
from dgl_hip_ops.operators.segment_mm import segment_product
from dgl_hip_ops.operators.segment_mm.grouping import check_types
from dgl_hip_ops.runtime import Tuning


def are_edge_types(types: object, relation: Adjacency) -> bool:
    """Whether they are (nnz,) ids on the relation's device."""
    is_ids = isinstance(types, Tensor) and types.dtype in ID_DTYPES and types.device == relation.device
    return is_ids and getattr(types, "shape", None) == (relation.num_edges,)


def can_hoist(relation: Adjacency, num_types: int) -> bool:
    """Whether a table with a row for each source and type is small enough."""
    return relation.sizes[SRC] * num_types <= relation.num_edges * Tuning.typed_rows_an_edge


def _checked(types: Tensor, count: int) -> Tensor:
    """Clamped as well, since a replay brings types that nothing has checked."""
    check_types(types, count)
    return types.clamp(0, count - 1)


def of_each_type(values: Tensor, types: Tensor) -> Tensor:
    """values[types], for (count,) values and (n,) types. torch sums each value's gradient in a single wave."""
    if types.is_cpu or types.dtype not in ID_DTYPES or is_traced():
        return values[types]
    return gather(values, _checked(types, len(values)))


def on_nodes(relation: Adjacency, types: Tensor, *factors: tuple[Tensor, Tensor]) -> list[Tensor]:
    """For each (num_src, blocks * D1) features and (types, blocks, D1, D2) weights, a deferred (nnz, blocks * D2).

    Every source is multiplied once for each type. The edges then gather as if each such pair were a source.
    """
    (num_src, num_dst, _), num_types = relation.sizes, len(factors[0][1])
    id_dtype = relation.id_dtype if num_src * num_types < 2**31 else torch.int64
    pairs = torch.add(_checked(types, num_types).to(id_dtype), relation.ids(SRC).to(id_dtype), alpha=num_types)
    sources = Adjacency.from_coo(pairs, relation.ids(DST).to(id_dtype), num_src * num_types, num_dst)
    products = [(rows @ _side_by_side(weights)).view(num_src * num_types, -1) for rows, weights in factors]
    return [defer(table(product, SRC, relation, sources)) for product in products]


def _side_by_side(weights: Tensor) -> Tensor:
    """Each type's block-diagonal matrix. One dense product is faster than a batch of thin ones and a transpose."""
    _, blocks, inner, _ = weights.shape
    diagonal = torch.eye(blocks, dtype=weights.dtype, device=weights.device)[:, None, None, :, None]
    return (weights.permute(1, 2, 0, 3).unsqueeze(3) * diagonal).reshape(blocks * inner, -1)


def on_edges(types: Tensor, *factors: tuple[Tensor, Tensor]) -> list[Tensor]:
    """As `on_nodes`, for (nnz, blocks * D1) features. Each block of each type counts as a type of its own."""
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
