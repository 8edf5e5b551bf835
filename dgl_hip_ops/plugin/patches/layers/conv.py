"""Repairs convolutions and encoders for a current torch, and for graphs without edges or destinations."""

from dgl_hip_ops.patching import CORRECTION, REPAIR, edits

_CONV = "dgl.nn.pytorch.conv"
_NO_EDGES = "Takes a graph without edges, such as a single atom."

edits(
    REPAIR,
    f"{_CONV}.densechebconv:DenseChebConv.forward",
    "Finds the largest eigenvalue without torch.eig, which is gone.",
    {"th.eig(L)[0][:, 0]": "th.linalg.eigvals(L).real"},
)

for _layer in ("gatconv:GATConv", "gatv2conv:GATv2Conv", "edgegatconv:EdgeGATConv"):
    edits(
        CORRECTION,
        f"{_CONV}.{_layer}.forward",
        "Takes a residual on a block without destinations. torch cannot infer a size of -1 when there are no rows.",
        {
            "self.res_fc(h_dst).view(": "(residual := self.res_fc(h_dst)).view(",
            "-1, self._out_feats": "residual.shape[-1] // self._out_feats, self._out_feats",
        },
    )

# A graph without edges has no least edge type, and user-defined functions do not run on it.
edits(
    CORRECTION,
    f"{_CONV}.gatedgraphconv:GatedGraphConv.forward",
    _NO_EDGES,
    {
        "etypes.min() >= 0": "not len(etypes) or etypes.min() >= 0",
        'graph.ndata["h"] = feat': 'graph.ndata["h"] = feat;'
        ' graph.edata.update({} if graph.num_edges() else {"W_e*h": feat[:0]})',
    },
)
edits(
    CORRECTION,
    f"{_CONV}.pnaconv:PNAConvTower.forward",
    _NO_EDGES,
    {
        'graph.ndata["h_neigh"]': 'graph.ndata["h_neigh"] if graph.num_edges()'
        " else node_feat.new_zeros(len(node_feat), self.U.in_features - self.in_size)"
    },
)
edits(
    CORRECTION,
    f"{_CONV}.atomicconv:AtomicConv.forward",
    _NO_EDGES,
    {
        "graph.update_all(msg_func, reduce_func)": "graph.update_all(msg_func, reduce_func) if graph.num_edges()"
        " else graph.ndata.update(hv_new=feat.new_zeros(len(feat), feat.shape[1] * len(radial_pooled_values))"
        " + radial_pooled_values.sum())",  # an empty sum, through which the parameters get a gradient of zero
    },
)

edits(
    CORRECTION,
    "dgl.nn.pytorch.gt.lap_pos_encoder:LapPosEncoder.forward",
    "Masks a copy. DGL overwrites the output of a ReLU, which its backward pass needs.",
    {"pos_encoding[empty_mask[:, :, 1]] = 0": "pos_encoding = pos_encoding.masked_fill(empty_mask[:, :, 1:], 0)"},
)
