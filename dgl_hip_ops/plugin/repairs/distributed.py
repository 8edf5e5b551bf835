"""Repairs of dgl.distributed."""

import dgl_import_repair
from dgl_hip_ops.plugin.repairs.mechanism import repair

# Naming GraphBolt's class would load GraphBolt into every server.
repair(
    "dgl.distributed.dist_graph:_format_partition",
    "isinstance(graph, gb.FusedCSCSamplingGraph)",
    "not isinstance(graph, DGLGraph)",
)

# A lone trainer has no process group, which the rest of the optimiser allows for.
repair(
    "dgl.distributed.optim.pytorch.sparse_optim:DistSparseGradOptimizer.step",
    "if th.distributed.get_backend()",
    "if th.distributed.is_initialized() and th.distributed.get_backend()",
)

# torch.load no longer builds classes that it has not been told of.
if not dgl_import_repair.has_library("dgl.graphbolt"):
    repair(
        "dgl.distributed.partition:load_partition",
        "torch.load(partition_path)",
        "__import__('dgl_hip_ops.plugin.graphbolt', fromlist=['load_graph']).load_graph(partition_path)",
    )
