"""SAGEConv and GraphConv on a block."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion import log, summing_first
from dgl_hip_ops.graph.messages import pass_messages
from dgl_hip_ops.patching import FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.patches.layers.blocks import conditions
from dgl_hip_ops.plugin.patches.messages.operands import autocast
from dgl_hip_ops.primitives.common.library import is_dense
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.precision import computed_dtype
from dgl_hip_ops.primitives.common.sparse import DST, SRC

_SAGE = "dgl.nn.pytorch.conv.sageconv:SAGEConv.forward"
_BY_COST = "Sums first where that costs less, as on a block. DGL goes by the numbers of features alone."
_MEAN = Message("copy", SRC, reduce="mean")


def _may_wait(x: Tensor) -> bool:
    """Whether a dense layer may come after a sum of x. In 16 bits, that would round before anything cancels."""
    return computed_dtype(x).itemsize > 2


def _sums_first(g: Any, x: Tensor, weight: Tensor | None, edge_weight: Tensor | None) -> bool:
    """Whether a convolution that would first map x by an (inputs, outputs) weight is to sum first."""
    relation = conditions.narrowing_relation(g)
    if relation is None or not relation.num_edges or weight is None or not (is_dense(x) and _may_wait(x)):
        return False
    if edge_weight is not None:
        saves_more = edge_weight.requires_grad and not weight.requires_grad  # x, which the program may then change
        if saves_more or edge_weight.numel() != relation.num_edges:
            return False
    return weight.dim() == 2 and summing_first.is_cheaper(relation, *weight.shape)


def _sage_sums_first(layer: Any, g: Any, x: Tensor, edge_weight: Tensor | None) -> bool:
    is_plain = conditions.narrowing_relation(g) is not None and conditions.commutes_with_sums(layer.fc_neigh)
    return is_plain and _sums_first(g, x, layer.fc_neigh.weight.T, edge_weight)


edits(
    FAST_PATH,
    _SAGE,
    _BY_COST,
    {"> self._out_feats": "> self._out_feats and not _sums_first(self, graph, feat_src, edge_weight)"},
    _sums_first=_sage_sums_first,
)
edits(
    FAST_PATH,
    "dgl.nn.pytorch.conv.graphconv:GraphConv.forward",
    _BY_COST,
    {"> self._out_feats": "> self._out_feats and not _sums_first(graph, feat_src, weight, edge_weight)"},
    _sums_first=_sums_first,
)


@replaces(FAST_PATH, _SAGE, traceable=True)
def sage_forward(stock: Any, layer: Any, g: Any, feat: Any, edge_weight: Any) -> Any:
    """Maps a block's destinations and their means in one product. DGL takes two, and adds their results."""
    relation, is_pair = conditions.narrowing_relation(g), type(feat) is tuple and len(feat) == 2
    if relation is None or layer._aggre_type != "mean" or edge_weight is not None or not (is_pair or g.is_block):
        return stock(layer, g, feat, edge_weight)
    own, neighbors, drop, sources = layer.fc_self, layer.fc_neigh, layer.feat_drop, feat[0] if is_pair else feat
    if not (
        conditions.is_linear(own)
        and conditions.commutes_with_sums(neighbors)
        and conditions.is_dropout(drop)
        and conditions.takes(neighbors.weight, sources, relation, SRC)
        and conditions.takes(own.weight, feat[1] if is_pair else feat, relation, DST if is_pair else SRC)
        and (sources.shape[1] <= layer._out_feats or _may_wait(sources))  # DGL sums first unless the layer narrows
        and summing_first.is_cheaper(relation, sources.shape[1], layer._out_feats)
    ):
        return stock(layer, g, feat, edge_weight)

    log.debug("SAGEConv sums %d sources first", relation.sizes[SRC])
    sources = drop(sources)
    destinations = drop(feat[1]) if is_pair else sources[: relation.sizes[DST]]
    rows = torch.cat([autocast(destinations), pass_messages(relation, _MEAN, autocast(sources))], 1)
    result = torch.nn.functional.linear(rows, torch.cat([own.weight, neighbors.weight], 1), own.bias)
    result = result if layer.activation is None else layer.activation(result)
    return result if layer.norm is None else layer.norm(result)
