"""Turns fusion on in DGL's layers, and moves their typed products to the nodes."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion import scope, typed
from dgl_hip_ops.fusion.checkpoints import in_every_run
from dgl_hip_ops.fusion.deferred import leaving_only_real, open_value
from dgl_hip_ops.fusion.parts import are_plain
from dgl_hip_ops.patching import FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge.edge_batch import AllEdges
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.library import is_compiled
from dgl_hip_ops.primitives.common.precision import computed_dtype
from dgl_hip_ops.primitives.common.sparse import SRC
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import hide_from_dynamo, tree_map_only

_CONV = "dgl.nn.pytorch.conv"
# The layers whose last argument is get_attention.
_ATTENTION = ("DotGatConv", "EdgeGATConv", "GATConv", "GATv2Conv")
_OTHERS = ("AGNNConv", "EdgeConv", "EGNNConv", "GINEConv", "HGTConv", "RelGraphConv")
_ONLY_SCORES = ("AGNNConv", "DotGatConv", "GATConv")  # their only edge values are scores, so fusion gains less
# The backward pass of these may read their arguments again, where torch's would not.
_REREADS = ("AGNNConv", "EdgeConv", "EGNNConv")
# The parts that are given edge values, or run while one waits.
_EDGE_PARTS = (
    "leaky_relu",
    "attn_drop",
    "theta",
    "phi",
    "bn",
    "edge_mlp",
    "coord_mlp",
    "linear_r",
    "relation_att",
    "relation_msg",
)


def _is_watched(layer: torch.nn.Module) -> bool:
    """Whether a user's code is shown the edge values that the layer gives to its parts: a hook, or a part itself."""
    parts = [part for name in _EDGE_PARTS if (part := getattr(layer, name, None)) is not None]
    return not in_every_run(layer, are_plain(parts, "dgl.nn"))


def _gains(layer: Any, g: Any) -> bool:
    has_only_scores = any([kind.__name__ in _ONLY_SCORES for kind in type(layer).__mro__])
    return not has_only_scores or g._graph.num_edges(0) >= tuning_of(g._graph.graph.device).fuse_scores_from_edges


@hide_from_dynamo
def _fused(stock: Any, layer: Any, g: Any, *rest: Any, **options: Any) -> Any:
    """Runs a layer fused, where safe and worthwhile. A subclass's own message function is fused only as a user's is."""
    is_the_users = not getattr(layer, "message", stock).__module__.startswith("dgl.")
    if is_the_users or scope.mode() is scope.Mode.OFF:
        return stock(layer, g, *rest, **options)
    name = stock.__qualname__.partition(".")[0]
    if (name in _ATTENTION and rest[-1]) or not _gains(layer, g) or _is_watched(layer):
        with scope.Scope(scope.Mode.OFF):
            return stock(layer, g, *rest, **options)
    if torch.is_grad_enabled() and name in _REREADS:  # the caller may change them first, as in h += conv(g, h)
        rest, options = tree_map_only(Tensor, lambda x: x.clone() if x.is_floating_point() else x, (rest, options))
    with scope.Scope(scope.Mode.LAYER):
        return leaving_only_real(lambda: stock(layer, g, *rest, **options), "outliving the layer")


@replaces(FAST_PATH, *[f"{_CONV}.{layer.lower()}:{layer}.forward" for layer in (*_ATTENTION, *_OTHERS)], traceable=True)
def forward(stock: Any, layer: Any, g: Any, *rest: Any, **options: Any) -> Any:
    """Runs a layer with its edge values fused. DGL stores a tensor of edges x features at each step."""
    if type(getattr(g, "_graph", None)) is DeviceIndex:
        relation = g._graph.graph.relations[0]
        leaves_the_graph = scope.is_better_uncompiled(relation) and _gains(layer, g)
        if leaves_the_graph or scope.mode_for(relation) is not scope.Mode.OFF:
            return _fused(stock, layer, g, *rest, **options)
    return stock(layer, g, *rest, **options)


def _weights(linear: Any) -> Tensor:
    """A TypedLinear's weights, as (types, blocks, inputs, outputs)."""
    if linear.regularizer == "bdd":
        return linear.get_weight().view(linear.num_types, -1, linear.submat_in, linear.submat_out)
    return linear.get_weight()[:, None]


@replaces(FAST_PATH, "dgl.nn.pytorch.linear:TypedLinear.forward", traceable=True)
def typed_linear(stock: Any, linear: Any, x: Any, x_type: Any, sorted_by_type: bool) -> Any:
    """Multiplies each source's row once for each type. DGL multiplies each edge's copy of it."""
    value = None if is_compiled() else open_value(x)
    if value is None or value.op != "table" or value.shape != (linear.in_size,):
        return stock(linear, x, x_type, sorted_by_type)
    rows, relation = value.detail, value.relation
    is_on_sources = rows.target == SRC and rows.sources is None
    is_small = typed.can_hoist(relation, linear.num_types, linear.in_size, linear.out_size, computed_dtype(x))
    if not (is_on_sources and typed.are_edge_types(x_type, relation) and is_small):
        return stock(linear, x, x_type, sorted_by_type)
    product = typed.of_sources(value, x_type, _weights(linear))
    return stock(linear, x, x_type, sorted_by_type) if product is None else product


@replaces(FAST_PATH, f"{_CONV}.hgtconv:HGTConv.message", traceable=True)
def hgt_message(stock: Any, layer: Any, edges: Any) -> Any:
    """Computes the keys and values of all heads together.

    DGL takes the heads one by one, and looks up each edge's prior, whose gradient is slow to scatter.
    """
    types = edges.data["etype"]
    is_ours = type(edges) is AllEdges and not is_compiled()
    if not (is_ours and typed.are_edge_types(types, edges.relation)) or _is_watched(layer):
        return stock(layer, edges)
    priors = torch.stack(list(layer.relation_pri), 1)[:, :, None, None] / layer.sqrt_d
    of_keys = torch.cat([_weights(head) for head in layer.relation_att], 1) * priors
    of_values = torch.cat([_weights(head) for head in layer.relation_msg], 1)
    is_small = typed.can_hoist(edges.relation, len(priors), layer.head_size, layer.head_size, computed_dtype(priors))
    hoists = is_small and scope.mode_for(edges.relation) is scope.Mode.LAYER
    features = edges._graph.srcdata if hoists else edges.src
    factors = (features["k"].flatten(1), of_keys), (features["v"].flatten(1), of_values)
    products = typed.on_nodes(edges.relation, types, *factors) if hoists else typed.on_edges(types, *factors)
    keys, values = (product.unflatten(1, (layer.num_heads, -1)) for product in products)
    return {"a": (keys * edges.dst["q"]).sum(-1), "m": values}


edits(
    FAST_PATH,
    f"{_CONV}.hgtconv:HGTConv.forward",
    "Picks each node's skip weight with a quick gradient. With few types, DGL's took a sixth of the layer's time.",
    {"self.skip[dstntype]": "of_each_type(self.skip, dstntype)"},
    of_each_type=typed.of_each_type,
)
