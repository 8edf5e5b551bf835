"""Makes SAINTSampler and ClusterGCNSampler work on GPU graphs, and with a current NumPy."""

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, REPAIR, edits

_SAINT, _CLUSTERS = "dgl.dataloading.graphsaint:SAINTSampler", "dgl.dataloading.cluster_gcn:ClusterGCNSampler"
_AS_THE_GRAPH = "Gives its ids the graph's type and device. DGL makes them int64 on the CPU."

edits(
    CORRECTION,
    f"{_SAINT}.walk_sampler",
    _AS_THE_GRAPH,
    {"nodes=sampled_roots": "nodes=sampled_roots.to(g.device, g.idtype)"},
)
edits(
    CORRECTION, f"{_CLUSTERS}.sample", _AS_THE_GRAPH, {"node_ids, relabel": "node_ids.to(g.device, g.idtype), relabel"}
)
edits(
    FAST_PATH,
    f"{_SAINT}.edge_sampler",
    "Draws edges on the GPU. DGL copies a probability for every edge to the host, in each batch.",
    {
        "choice(len(prob), size=self.budget, prob=prob)": "choice(len(prob), size=self.budget, prob=prob)"
        " if prob.is_cpu else torch.searchsorted((sums := prob.double().cumsum(0))[:-1],"
        " sums[-1] * torch.rand(self.budget, dtype=sums.dtype, device=sums.device))"
    },
)
edits(
    REPAIR,
    f"{_CLUSTERS}.__init__",
    "Sums an array. NumPy 2 deprecates the way that torch wraps the result for a tensor.",
    {"np.cumsum(partition_size)": "np.cumsum(F.asnumpy(partition_size))"},
)
