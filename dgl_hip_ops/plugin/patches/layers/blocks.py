"""Has convolutions take the cheaper order on a block, where DGL runs their dense layers on all the sources."""

from typing import Any

import torch
from dgl.nn.pytorch.utils import Identity
from torch import Tensor, nn

from dgl_hip_ops.fusion import log, scope, summing_first
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.patching import FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.patches.layers import fusion  # noqa: F401 (first, so that the order is chosen ahead of it)
from dgl_hip_ops.plugin.patches.layers.zero_degrees import has_zero_in_degree
from dgl_hip_ops.primitives.common.library import is_plain_tensor, real_sizes
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import has_hooks

_CONV = "dgl.nn.pytorch.conv"
_DROPOUTS = (nn.Dropout, nn.Identity, Identity)


def _narrowing_relation(g: Any) -> Adjacency | None:
    """The one relation of a GPU graph, if it has fewer destinations than sources, and fusion is not off."""
    if type(getattr(g, "_graph", None)) is not DeviceIndex or scope.mode() is scope.Mode.OFF:
        return None
    relation, *others = g._graph.graph.relations
    num_src, num_dst, _ = real_sizes(relation.sizes)
    return relation if num_dst < num_src and not others else None


def _is_dense(x: Any) -> bool:
    return is_plain_tensor(x) and x.layout is torch.strided


def _are_unwatched(parts: list[Any]) -> bool:
    """Whether no user's code runs when these modules are called."""
    return not has_hooks(parts) and not any(["forward" in vars(part) for part in parts])


def _is_a_plain_map(part: Any) -> bool:
    """Whether the module only multiplies by a matrix, and so commutes with a sum."""
    return type(part) is nn.Linear and part.bias is None and _is_dense(part.weight) and _are_unwatched([part])


def _computed_dtype(x: Tensor) -> torch.dtype:
    """The type that a dense layer gives for x."""
    is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype is not torch.float64
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype


def _sums_first(g: Any, x: Tensor, inputs: int, outputs: int, edge_weight: Tensor | None) -> bool:
    """Whether a convolution that would map first is to sum first. In float16, other sums could overflow."""
    if (relation := _narrowing_relation(g)) is None or not _is_dense(x) or _computed_dtype(x) is torch.float16:
        return False
    weighs_whole_rows = edge_weight is None or edge_weight.numel() == relation.num_edges
    return relation.num_edges > 0 and weighs_whole_rows and summing_first.is_cheaper(relation, inputs, outputs)


def _sage_sums_first(layer: Any, g: Any, x: Tensor, edge_weight: Tensor | None) -> bool:
    keeps_the_type = layer._aggre_type == "mean" or not torch.is_autocast_enabled(x.device.type)
    sizes = layer._in_src_feats, layer._out_feats
    return keeps_the_type and _sums_first(g, x, *sizes, edge_weight) and _is_a_plain_map(layer.fc_neigh)


_BY_COST = "Sums first where that costs less, as on a block. DGL goes by the numbers of features alone."
edits(
    FAST_PATH,
    f"{_CONV}.sageconv:SAGEConv.forward",
    _BY_COST,
    {"> self._out_feats": "> self._out_feats and not _sums_first(self, graph, feat_src, edge_weight)"},
    _sums_first=_sage_sums_first,
)
edits(
    FAST_PATH,
    f"{_CONV}.graphconv:GraphConv.forward",
    _BY_COST,
    {
        "> self._out_feats": "> self._out_feats"
        " and not _sums_first(graph, feat_src, self._in_feats, self._out_feats, edge_weight)"
    },
    _sums_first=_sums_first,
)


def _mapped_rows(linear: Any, g: Any, feat: Any, x: Tensor) -> Tensor:
    """The rows of x that the destinations' dense layer must map: on a block, only theirs."""
    has_all = g.is_block and not isinstance(feat, tuple) and _narrowing_relation(g) is not None and _is_dense(x)
    return (
        x[: g.num_dst_nodes()]
        if has_all and x.dim() == 2 and type(linear) is nn.Linear and _are_unwatched([linear])
        else x
    )


edits(
    FAST_PATH,
    f"{_CONV}.gatv2conv:GATv2Conv.forward",
    "Maps only a block's destinations with their dense layer. DGL maps all the sources, and then drops most.",
    {"self.fc_dst(h_dst)": "self.fc_dst(_mapped_rows(self.fc_dst, graph, feat, h_dst))"},
    _mapped_rows=_mapped_rows,
)


def _suits(x: Any, rows: int, linear: Any, relation: Adjacency) -> bool:
    """Whether x is a plain table of that many rows, which the dense layer takes."""
    if not _is_dense(x) or not _is_a_plain_map(linear):
        return False
    weight = linear.weight
    is_in_place = x.device == weight.device == relation.device and x.is_floating_point()
    return is_in_place and x.shape == (rows, weight.shape[1]) and _computed_dtype(x) is _computed_dtype(weight)


def _has_plain_attention(layer: Any, relation: Adjacency, edge_weight: Any) -> bool:
    """Whether no user's code would be shown the attention, and an edge has at most one weight."""
    drops = [layer.feat_drop, layer.attn_drop]
    if type(layer.leaky_relu) is not nn.LeakyReLU or not all([type(part) in _DROPOUTS for part in drops]):
        return False
    return _are_unwatched([layer.leaky_relu, *drops]) and (
        edge_weight is None
        or (
            (_is_dense(edge_weight) and edge_weight.shape == (relation.num_edges,))
            and (edge_weight.dtype, edge_weight.device) == (layer.attn_l.dtype, relation.device)
        )
    )


@replaces(FAST_PATH, f"{_CONV}.gatconv:GATConv.forward", traceable=True)
def gat_forward(stock: Any, layer: Any, g: Any, feat: Any, edge_weight: Any, get_attention: bool) -> Any:
    """Sums the sources' own features and maps the sums, where that costs less. DGL maps every source first."""
    relation, is_pair = _narrowing_relation(g), type(feat) is tuple and len(feat) == 2
    if relation is None or get_attention or not (is_pair or g.is_block):
        return stock(layer, g, feat, edge_weight, get_attention)
    (num_src, num_dst, nnz), heads, outputs = relation.sizes, layer._num_heads, layer._out_feats
    maps = (layer.fc_src, layer.fc_dst) if is_pair and hasattr(layer, "fc_src") else (layer.fc, layer.fc)
    sources, allowance = feat[0] if is_pair else feat, tuning_of(relation.device).attention_launches_spared // heads
    if not (
        _suits(sources, num_src, maps[0], relation)
        and (not is_pair or _suits(feat[1], num_dst, maps[1], relation))
        and _has_plain_attention(layer, relation, edge_weight)
        and summing_first.is_cheaper(relation, sources.shape[1], outputs, allowance)
        and (layer._allow_zero_in_degree or not has_zero_in_degree(g))
    ):
        return stock(layer, g, feat, edge_weight, get_attention)

    log.debug("GATConv sums %d sources first", num_src)
    dtype, sources = _computed_dtype(sources), layer.feat_drop(sources)
    destinations = layer.feat_drop(feat[1]) if is_pair else sources[:num_dst]
    factors = None if edge_weight is None else edge_weight[:, None, None].expand(nnz, heads, 1)
    if layer.attn_drop.training and getattr(layer.attn_drop, "p", 0):
        kept = layer.attn_drop(sources.new_ones((nnz, heads, 1), dtype=dtype))  # the very draws of DGL's order
        factors = kept if factors is None else kept * factors
    weights, scorers = (maps[0].weight, maps[1].weight), (layer.attn_l, layer.attn_r)
    slope = layer.leaky_relu.negative_slope
    result = summing_first.attend(relation, (sources, destinations), weights, scorers, slope, factors).to(dtype)
    if layer.res_fc is not None:
        result = result + layer.res_fc(destinations).unflatten(1, (-1, outputs))
    if layer.has_explicit_bias:
        result = result + layer.bias.view(heads, outputs)
    return layer.activation(result) if layer.activation else result


def _can_be_added(results: list[Any]) -> bool:
    """Whether additions give the results' sum in no more launches. In half precision they round more."""
    first = results[0]
    if len(results) not in (2, 3) or not all(map(_is_dense, results)) or first.is_cpu or not first.is_floating_point():
        return False
    is_alike = all([(x.shape, x.dtype) == (first.shape, first.dtype) and x.is_contiguous() for x in results])
    return is_alike and first.element_size() >= 4


edits(
    FAST_PATH,
    "dgl.nn.pytorch.hetero:_agg_func",
    "Adds up the results of two or three of HeteroGraphConv's relations. DGL first copies them into one stack.",
    {
        "stacked = th.stack(inputs, dim=0)": "adds = fn is _sum_reduce_func and _can_be_added(inputs)",
        "fn(stacked, dim=0)": "sum(inputs[1:], inputs[0]) if adds else fn(th.stack(inputs, dim=0), dim=0)",
    },
    _can_be_added=_can_be_added,
)
