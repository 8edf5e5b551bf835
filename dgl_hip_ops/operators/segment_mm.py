"""Products of rows with the matrix of their type, as in R-GCN and HGT. The products are torch's."""

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.operators.binary_reduce import binary_reduce
from dgl_hip_ops.operators.common.checks import check_features
from dgl_hip_ops.operators.common.message import Message
from dgl_hip_ops.operators.common.sparse import DST, EDGE, Csr, Formats
from dgl_hip_ops.operators.pick import ragged
from dgl_hip_ops.operators.validate import check_ranges

_FEW_SEGMENTS = 16
# A product of this many multiplications lasts longer than the call that starts it.
_WORTH_A_CALL = 1 << 27


def _check_factors(rows: Tensor, matrices: Tensor) -> None:
    check_features("a", rows, None, rows.device)
    check_features("b", matrices, None, rows.device)
    if rows.dim() != 2 or matrices.dim() != 3 or rows.shape[1] != matrices.shape[1]:
        raise InputError(
            f"a must be (N, D1) and b (R, D1, D2), but they are {tuple(rows.shape)} and {tuple(matrices.shape)}"
        )
    if rows.dtype is not matrices.dtype:
        raise InputError(f"the operands' data types differ: {rows.dtype} and {matrices.dtype}")


def _in_tiles(rows: Tensor, matrices: Tensor, lengths: Tensor) -> Tensor:
    """Pads each segment to whole tiles, so that one batched product serves them all."""
    # About a mean segment, so that neither the padding nor the copied matrices outgrow the inputs.
    tile = min(max(len(rows) // len(lengths), 1), max(matrices.shape[2], 128))
    tiles, segments = ragged((lengths + tile - 1) // tile), ragged(lengths)
    places = tiles.offsets[segments.groups] * tile + segments.places
    padded = rows.new_zeros((len(tiles.groups) * tile, rows.shape[1])).index_copy(0, places, rows)
    count = len(tiles.groups)
    by_type = Formats(0, len(matrices), count, None, Csr(tiles.offsets, tiles.offsets, None, count))
    repeated = binary_reduce(matrices, None, by_type, Message("copy", DST, out_target=EDGE))
    products = torch.bmm(padded.view(count, tile, rows.shape[1]), repeated)
    return products.flatten(0, 1).index_select(0, places)


def segment_mm(rows: Tensor, matrices: Tensor, lengths: Tensor) -> Tensor:
    """The i-th run of `lengths[i]` rows is multiplied by matrices[i]."""
    _check_factors(rows, matrices)
    sizes = lengths.tolist()
    if lengths.shape != matrices.shape[:1] or min(sizes, default=0) < 0 or sum(sizes) != len(rows):
        raise InputError(f"seglen_a must be {len(matrices)} lengths that sum to {len(rows)}, but is {lengths}")
    if not sizes:
        return rows.new_zeros((0, matrices.shape[2]))
    if len(sizes) <= _FEW_SEGMENTS or rows.numel() * matrices.shape[2] >= _WORTH_A_CALL * len(sizes):
        return torch.cat([part @ matrix for part, matrix in zip(rows.split(sizes), matrices.unbind(), strict=True)])
    return _in_tiles(rows, matrices, lengths.to(rows.device, torch.int64))


def gather_mm(rows: Tensor, matrices: Tensor, types: Tensor) -> Tensor:
    """Row i is multiplied by matrices[types[i]]."""
    _check_factors(rows, matrices)
    if types.shape != rows.shape[:1]:
        raise InputError(f"idx_b must have an id for each of {len(rows)} rows, but has shape {tuple(types.shape)}")
    check_ranges([("idx_b", types, len(matrices))])
    sorted_types, order = types.sort(stable=True)
    lengths = torch.searchsorted(sorted_types, torch.arange(len(matrices) + 1).to(types)).diff()
    products = segment_mm(rows.index_select(0, order), matrices, lengths)
    return torch.empty_like(products).index_copy(0, order, products)
