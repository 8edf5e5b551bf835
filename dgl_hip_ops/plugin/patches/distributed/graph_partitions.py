"""Cutting a graph into parts, and opening them."""

import dgl_import_repair
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, REPAIR, edits, replaces
from dgl_hip_ops.plugin.bridge.round_trip import on_host_and_back
from dgl_hip_ops.versions import has_dgl_2

replaces(CORRECTION, "dgl.partition:metis_partition_assignment", "dgl.partition:partition_graph_with_halo")(
    on_host_and_back
)

if has_dgl_2():
    edits(
        FAST_PATH,
        "dgl.distributed.dist_graph:_format_partition",
        "Tells the kinds of graph apart without loading GraphBolt into every server.",
        {"isinstance(graph, gb.FusedCSCSamplingGraph)": "not isinstance(graph, DGLGraph)"},
    )

if has_dgl_2() and not dgl_import_repair.has_library("dgl.graphbolt"):
    edits(
        REPAIR,
        "dgl.distributed.partition:load_partition",
        "Opens a GraphBolt graph. torch.load no longer builds classes that it has not been told of.",
        {
            "torch.load(partition_path)": "__import__('dgl_hip_ops.plugin.graphbolt', fromlist=['load_graph'])"
            ".load_graph(partition_path)"
        },
    )
