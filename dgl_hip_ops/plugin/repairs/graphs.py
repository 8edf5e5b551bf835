"""Repairs of the functions that build, query and transform graphs."""

from dgl_hip_ops.plugin.repairs.mechanism import repair

# SciPy's sparse arrays, which NetworkX now returns, are no longer instances of spmatrix.
for _name in ("graphdata2tensors", "infer_num_nodes"):
    repair(f"dgl.utils.data:{_name}", "isinstance(data, sp.sparse.spmatrix)", "sp.sparse.issparse(data)")
for _name in ("graph", "heterograph"):
    repair(f"dgl.convert:{_name}", "isinstance(data, spmatrix)", 'hasattr(data, "tocoo")')

# DGL's examples give each edge id as an array of one value, which NumPy 2.4 will not make an int.
for _name in ("networkx2tensor", "networkxbipartite2tensors"):
    repair(
        f"dgl.utils.data:{_name}",
        "int(attr[edge_id_attr_name])",
        'int(eid.item() if hasattr(eid := attr[edge_id_attr_name], "item") else eid)',
    )

# A block has each type name on both sides, so looking types up by name merges the sides and breaks the clone.
repair("dgl.heterograph:DGLGraph.clone", "graph_index.from_edge_list(meta_edges, True)", "self._graph.metagraph")
repair(
    "dgl.heterograph:DGLGraph.clone",
    "self.num_nodes(c_ntype) for c_ntype in self.ntypes",
    "self._graph.num_nodes(ntid) for ntid in range(len(self.ntypes))",
)

# With several pairs that are no edges, writing the message that names one of them fails.
repair("dgl.heterograph:DGLGraph.edge_ids", "F.nonzero_1d(is_neg_one)", "F.nonzero_1d(is_neg_one)[:1]")

# SciPy cannot read weights and ids that are on a GPU.
repair(
    "dgl.transforms.functional:random_walk_pe",
    "(g.edata[eweight_name].squeeze(), g.find_edges(list(range(M))))",
    "(F.asnumpy(g.edata[eweight_name]).reshape(M), [F.asnumpy(ids) for ids in g.edges()])",
)

# SciPy's sparse solver refuses a graph of one or two nodes, which a batch of molecules may well hold.
repair(
    "dgl.transforms.functional:laplacian_lambda_max",
    "scipy.sparse.linalg.eigs(",
    "max(np.linalg.eigvals(laplacian.toarray()), key=abs).real if n < 3 else scipy.sparse.linalg.eigs(",
)

# A permutation that is given as a list stays on the CPU, whatever the graph's device.
repair("dgl.transforms.functional:reorder_graph", "F.tensor(edges_perm)", "F.tensor(edges_perm).to(rg.device)")
