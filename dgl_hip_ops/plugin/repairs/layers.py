"""Repairs of dgl.nn."""

from dgl_hip_ops.plugin.repairs.mechanism import repair

_NN = "dgl.nn.pytorch"

# torch.eig is gone.
repair(f"{_NN}.conv.densechebconv:DenseChebConv.forward", "th.eig(L)[0][:, 0]", "th.linalg.eigvals(L).real")

# torch cannot infer a size of -1 when there are no rows, as in a block without destination nodes.
for _layer in ("gatconv:GATConv", "gatv2conv:GATv2Conv", "edgegatconv:EdgeGATConv"):
    repair(f"{_NN}.conv.{_layer}.forward", "self.res_fc(h_dst).view(", "(residual := self.res_fc(h_dst)).view(")
    repair(
        f"{_NN}.conv.{_layer}.forward", "-1, self._out_feats", "residual.shape[-1] // self._out_feats, self._out_feats"
    )

# A graph without edges, such as a single atom, has no least edge type, and user-defined functions do not run on it.
repair(f"{_NN}.conv.gatedgraphconv:GatedGraphConv.forward", "etypes.min() >= 0", "not len(etypes) or etypes.min() >= 0")
repair(
    f"{_NN}.conv.gatedgraphconv:GatedGraphConv.forward",
    'graph.ndata["h"] = feat',
    'graph.ndata["h"] = feat; graph.edata.update({} if graph.num_edges() else {"W_e*h": feat[:0]})',
)
repair(
    f"{_NN}.conv.pnaconv:PNAConvTower.forward",
    'graph.ndata["h_neigh"]',
    'graph.ndata["h_neigh"] if graph.num_edges()'
    " else node_feat.new_zeros(len(node_feat), self.U.in_features - self.in_size)",
)
repair(
    f"{_NN}.conv.atomicconv:AtomicConv.forward",
    "graph.update_all(msg_func, reduce_func)",
    "graph.update_all(msg_func, reduce_func) if graph.num_edges()"
    " else graph.ndata.update(hv_new=feat.new_zeros(len(feat), feat.shape[1] * len(radial_pooled_values))"
    " + radial_pooled_values.sum())",  # an empty sum, through which the parameters get a gradient of zero
)

# This overwrites the output of a ReLU, which its backward pass needs.
repair(
    f"{_NN}.gt.lap_pos_encoder:LapPosEncoder.forward",
    "pos_encoding[empty_mask[:, :, 1]] = 0",
    "pos_encoding = pos_encoding.masked_fill(empty_mask[:, :, 1:], 0)",
)

# NumPy 2.4 will not make an int of an array of one value.
for _explainer in ("SubgraphX", "HeteroSubgraphX"):
    repair(f"{_NN}.explain.subgraphx:{_explainer}.shapley", "split_point)[0])", "split_point)[0][0])")

# Ids on a GPU can neither index a mask on the CPU nor be read by NumPy.
repair(f"{_NN}.explain.subgraphx:HeteroSubgraphX.shapley", "[subgn]", "[subgn.cpu()]")
repair(
    f"{_NN}.explain.subgraphx:HeteroSubgraphX.get_mcts_children",
    "[chosen_ntype].data[NID])",
    "[chosen_ntype].data[NID].cpu())",
)
