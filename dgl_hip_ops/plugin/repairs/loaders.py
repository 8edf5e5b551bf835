"""Repairs of dgl.dataloading and dgl.sampling."""

from torch.utils.data import get_worker_info

from dgl_hip_ops.plugin.repairs.mechanism import repair

# torch takes a batch from each worker in turn, so a worker that holds consecutive batches mixes up the order.
repair(
    "dgl.dataloading.dataloader:_divide_by_worker",
    "dataset[start:end]",
    "dataset[torch.arange(num_samples, device=dataset.device) // batch_size % worker_info.num_workers"
    " == worker_info.id]",
)

# A worker reseeds its copy of the sampler, unless the program has done so there.
repair(
    "dgl.dataloading.labor_sampler:LaborSampler.set_seed",
    "self.rng = default_rng(random_seed)",
    "self.rng, self._is_seeded_in_worker = default_rng(random_seed), get_worker_info() is not None",
    get_worker_info=get_worker_info,
)

# These samplers make int64 ids on the CPU, whatever the graph's id type and device.
repair(
    "dgl.dataloading.graphsaint:SAINTSampler.walk_sampler",
    "nodes=sampled_roots",
    "nodes=sampled_roots.to(g.device, g.idtype)",
)
repair(
    "dgl.dataloading.cluster_gcn:ClusterGCNSampler.sample",
    "node_ids, relabel",
    "node_ids.to(g.device, g.idtype), relabel",
)

# choice runs on the CPU only, so each batch would copy a probability for every edge there.
repair(
    "dgl.dataloading.graphsaint:SAINTSampler.edge_sampler",
    "choice(len(prob), size=self.budget, prob=prob)",
    "choice(len(prob), size=self.budget, prob=prob) if prob.is_cpu else torch.searchsorted("
    "(sums := prob.double().cumsum(0))[:-1], sums[-1] * torch.rand(self.budget, dtype=sums.dtype, device=sums.device))",
)

# NumPy 2 deprecates the way that torch wraps the result of a NumPy function of a tensor.
repair(
    "dgl.dataloading.cluster_gcn:ClusterGCNSampler.__init__",
    "np.cumsum(partition_size)",
    "np.cumsum(F.asnumpy(partition_size))",
)

# The path for GPU graphs excludes edges afterwards, refuses lists of them, and leaves their importances in.
repair("dgl.sampling.labor:sample_labors", 'F.device_type(g.device) == "cpu" and not g.is_pinned()', "True")
