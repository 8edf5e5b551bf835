"""GATConv and GATv2Conv on a block."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_hip_ops.fusion import log, summing_first
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.patching import FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.patches.layers import fusion  # noqa: F401 (first, so that the order is chosen ahead of it)
from dgl_hip_ops.plugin.patches.layers.blocks import conditions
from dgl_hip_ops.plugin.patches.layers.zero_degrees import has_zero_in_degree
from dgl_hip_ops.primitives.common.library import is_dense
from dgl_hip_ops.primitives.common.precision import computed_dtype
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.runtime import tuning_of

_CONV = "dgl.nn.pytorch.conv"


def _mapped_rows(linear: Any, g: Any, feat: Any, x: Tensor) -> Tensor:
    """The rows of x that the destinations' dense layer must map: on a block, only theirs."""
    has_all = g.is_block and not isinstance(feat, tuple) and conditions.narrowing_relation(g) is not None
    is_spared = has_all and is_dense(x) and x.dim() == 2 and conditions.is_linear(linear)
    return x[: g.num_dst_nodes()] if is_spared else x


edits(
    FAST_PATH,
    f"{_CONV}.gatv2conv:GATv2Conv.forward",
    "Maps only a block's destinations with their dense layer. DGL maps all the sources, and then drops most.",
    {"self.fc_dst(h_dst)": "self.fc_dst(_mapped_rows(self.fc_dst, graph, feat, h_dst))"},
    _mapped_rows=_mapped_rows,
)


def _has_plain_attention(layer: Any, relation: Adjacency, edge_weight: Any) -> bool:
    """Whether no user's code would be shown the attention, and an edge has at most one weight."""
    is_plain = type(layer.leaky_relu) is nn.LeakyReLU and conditions.is_unwatched(layer.leaky_relu)
    if not (is_plain and conditions.is_dropout(layer.feat_drop) and conditions.is_dropout(layer.attn_drop)):
        return False
    return edge_weight is None or (
        is_dense(edge_weight)
        and edge_weight.shape == (relation.num_edges,)
        and (edge_weight.dtype, edge_weight.device) == (layer.attn_l.dtype, relation.device)
    )


def _as_saved(x: Tensor, weight: Tensor) -> Tensor:
    """x, or a copy where a dense layer would not save x itself, and the program may therefore change it."""
    return x.to(computed_dtype(x), copy=torch.is_grad_enabled() and not weight.requires_grad)


@replaces(FAST_PATH, f"{_CONV}.gatconv:GATConv.forward", traceable=True)
def gat_forward(stock: Any, layer: Any, g: Any, feat: Any, edge_weight: Any, get_attention: bool) -> Any:
    """Sums the sources' own features and maps the sums, where that costs less. DGL maps every source first."""
    relation, is_pair = conditions.narrowing_relation(g), type(feat) is tuple and len(feat) == 2
    if relation is None or get_attention or not (is_pair or g.is_block):
        return stock(layer, g, feat, edge_weight, get_attention)
    (num_src, num_dst, nnz), heads, outputs = relation.sizes, layer._num_heads, layer._out_feats
    maps = (layer.fc_src, layer.fc_dst) if is_pair and hasattr(layer, "fc_src") else (layer.fc, layer.fc)
    sources, allowance = feat[0] if is_pair else feat, tuning_of(relation.device).attention_launches_spared // heads
    if not (
        all(map(conditions.commutes_with_sums, {*maps}))
        and conditions.takes(maps[0].weight, sources, relation, SRC)
        and (not is_pair or conditions.takes(maps[1].weight, feat[1], relation, DST))
        and _has_plain_attention(layer, relation, edge_weight)
        and summing_first.is_cheaper(relation, sources.shape[1], outputs, allowance)
        and (layer._allow_zero_in_degree or not has_zero_in_degree(g))
    ):
        return stock(layer, g, feat, edge_weight, get_attention)

    log.debug("GATConv sums %d sources first", num_src)
    dtype, sources = computed_dtype(sources), layer.feat_drop(sources)
    destinations = layer.feat_drop(feat[1]) if is_pair else sources[:num_dst]
    factors = None if edge_weight is None else edge_weight.clone()[:, None, None].expand(nnz, heads, 1)
    if layer.attn_drop.training and getattr(layer.attn_drop, "p", 0):
        kept = layer.attn_drop(sources.new_ones((nnz, heads, 1), dtype=dtype))  # the very draws of DGL's order
        factors = kept if factors is None else kept * factors
    weights, scorers = (maps[0].weight, maps[1].weight), (layer.attn_l, layer.attn_r)
    slope = layer.leaky_relu.negative_slope
    saved = _as_saved(sources, weights[SRC])
    features = saved, _as_saved(destinations, weights[DST]) if is_pair else saved[:num_dst]
    result = summing_first.attend(relation, features, weights, scorers, slope, factors).to(dtype)
    if layer.res_fc is not None:
        result = result + layer.res_fc(destinations).unflatten(1, (-1, outputs))
    if layer.has_explicit_bias:
        result = result + layer.bias.view(heads, outputs)
    return layer.activation(result) if layer.activation else result
