"""Tells PyG which of the stand-ins to use. It was imported without them, or before them.

A flag is turned on only where PyG would otherwise raise, so a program that runs without extensions runs as it did.
WITH_TORCH_SCATTER would give a tied max's gradient to one winner, and WITH_SEGMM can change RGCNConv's mean.
"""

import importlib

import torch
from torch import Tensor

from dgl_hip_ops import extension_finder
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions import pyg_lib, torch_scatter
from dgl_hip_ops.extensions.pyg_lib.library import opaque
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, MISSING, edits, sets
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.common.library import unknown_size
from dgl_hip_ops.primitives.validate import check_extreme, id_stats

_FLAGS = {
    "typing": (
        "WITH_PYG_LIB",
        "WITH_EDGE_TIME_NEIGHBOR_SAMPLE",
        "WITH_WEIGHTED_NEIGHBOR_SAMPLE",
        "WITH_FPS",
        "WITH_GRACLUS",
        "WITH_GRID_CLUSTER",
        "WITH_KNN",
        "WITH_METIS",
        "WITH_NEAREST",
        "WITH_RADIUS",
        "WITH_SPLINE",
    ),
    "nn.models.node2vec": ("WITH_PYG_LIB",),
    "testing.decorators": ("WITH_PYG_LIB", "WITH_METIS"),
}
_COPIES = {
    "typing:pyg_lib": pyg_lib,
    "loader.cluster:pyg_lib": pyg_lib,
    "nn.conv.spline_conv:spline_basis": pyg_lib.ops.spline_basis,
    "nn.conv.spline_conv:spline_weighting": pyg_lib.ops.spline_weighting,
}


@opaque(lambda batch, size=None: batch.new_empty(unknown_size() if size is None else size + 1))
def cloud_offsets(batch: Tensor, size: int | None = None) -> Tensor:
    """The offsets of the clouds that a batch vector names. Raises if it is unsorted or out of range."""
    batch = as_ids("batch", batch)
    (stats,) = id_stats([batch])
    if stats.extreme < 0:
        raise InputError(f"batch must not be negative, but holds {stats.extreme}")
    size = stats.extreme + bool(len(batch)) if size is None else size
    check_extreme("batch", stats, len(batch), size)
    if not stats.is_sorted:
        raise InputError(f"batch must be sorted, but falls after position {int((batch.diff() < 0).nonzero()[0])}")
    clouds = torch.arange(size + 1, dtype=batch.dtype, device=batch.device)
    return torch.searchsorted(batch, clouds, out_int32=batch.dtype is torch.int32)


def _batch_to_ptr(batch: Tensor | None, batch_size: int | None = None) -> Tensor | None:
    return None if batch is None else cloud_offsets(batch, batch_size)


def _use_pyg_lib() -> None:
    importlib.import_module("pyg_lib")  # which fills torch.ops.pyg
    for module, flags in _FLAGS.items():
        for flag in flags:
            sets(MISSING, f"torch_geometric.{module}:{flag}", True, "Is on, since the stand-in has what it promises.")
    for target, value in _COPIES.items():
        sets(MISSING, f"torch_geometric.{target}", value, "Is the stand-in's, where PyG's import left a placeholder.")
    reason = "Turns a batch vector into offsets, and raises if it is unsorted or out of range. PyG does not check."
    for target in ("pool:_batch_to_ptr", *(f"conv.{layer}_conv:index2ptr" for layer in ("edge", "gravnet", "x"))):
        sets(CORRECTION, f"torch_geometric.nn.{target}", _batch_to_ptr, reason)
    edits(
        FAST_PATH,
        "torch_geometric.nn.to_hetero_module:ToHeteroLinear.dict_forward",
        "Multiplies each type's rows where they lie, as without pyg-lib. With it, PyG joins and splits them.",
        {"not torch_geometric.typing.WITH_PYG_LIB": "self.hetero_module.bias is not None"},
    )


if extension_finder.stands_in("pyg_lib"):
    _use_pyg_lib()
if extension_finder.stands_in("torch_scatter"):
    edits(
        MISSING,
        "torch_geometric.utils._segment:segment",
        "Reduces along any axis, through the stand-in for torch_scatter. Without that, PyG has only the first.",
        {"_torch_segment(src, ptr, ": "(_segment_csr if ptr.dim() > 1 else _torch_segment)(src, ptr, reduce="},
        _segment_csr=torch_scatter.segment_csr,
    )
