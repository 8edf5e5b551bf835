"""Graphs and values that are derived from a graph."""

from typing import Any

import dgl
from dgl.frame import Frame

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph import transforms
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import pass_messages
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, edits, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.plugin.bridge.results import subframes
from dgl_hip_ops.primitives.common.checks import check_choice
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE


def _merged_edge_frames(g: Any, simple: transforms.Simplified, aggregator: str) -> list[Any]:
    """The features of the merged edges: those of the first of each, or their sum or mean."""
    check_choice("aggregator", aggregator, ("arbitrary", "sum", "mean"))
    merges = [
        Adjacency.grouping(ids, len(sizes)) for ids, sizes in zip(simple.new_ids, simple.multiplicities, strict=True)
    ]
    if aggregator == "arbitrary":
        matrices = [merge.csr(DST) for merge in merges]
        firsts = [simple.graph.edge_ids_of(matrix)[matrix.indptr[:-1]].long() for matrix in matrices]
        return subframes(g, g._edge_frames, firsts, dgl.EID)
    message = Message("copy", EDGE, reduce=aggregator)
    return [
        Frame(
            {name: pass_messages(merge, message, values, None) for name, values in frame.items()}, merge.num_nodes(DST)
        )
        for frame, merge in zip(g._edge_frames, merges, strict=True)
    ]


@replaces(CORRECTION, "dgl.transforms.functional:to_simple")
def to_simple(
    stock: Any, g: Any, return_counts: Any, writeback_mapping: bool, copy_ndata: bool, copy_edata: bool, aggregator: str
) -> Any:
    """Merges parallel edges. DGL refuses a GPU graph."""
    if (graph := device_graph(g)) is None:
        return stock(g, return_counts, writeback_mapping, copy_ndata, copy_edata, aggregator)
    if g.is_block:
        raise InputError("a block cannot be made a simple graph")
    simple = transforms.to_simple(graph)
    node_frames = [frame.clone() for frame in g._node_frames] if copy_ndata else None
    edge_frames = _merged_edge_frames(g, simple, aggregator) if copy_edata else None
    result = dgl.DGLGraph(DeviceIndex(simple.graph), g.ntypes, g.etypes, node_frames, edge_frames)
    if return_counts is not None:
        for frame, sizes in zip(result._edge_frames, simple.multiplicities, strict=True):
            frame[return_counts] = sizes
    if not writeback_mapping:
        return result
    return result, simple.new_ids[0] if len(g.etypes) == 1 else dict(
        zip(g.canonical_etypes, simple.new_ids, strict=True)
    )


@replaces(FAST_PATH, "dgl.transforms.functional:line_graph")
def line_graph(stock: Any, g: Any, backtracking: bool, shared: bool) -> Any:
    """Makes the graph whose nodes are the edges. DGL goes through the CPU."""
    if (graph := device_graph(g)) is None or not g.is_homogeneous:
        return stock(g, backtracking, shared)
    index = DeviceIndex(transforms.line_graph(graph, backtracking))
    return dgl.DGLGraph(index, node_frames=[g._edge_frames[0].clone()] if shared else None)


edits(
    CORRECTION,
    "dgl.transforms.functional:random_walk_pe",
    "Takes a weighted GPU graph, whose tensors SciPy cannot read.",
    {
        "(g.edata[eweight_name].squeeze(), g.find_edges(list(range(M))))": "(F.asnumpy(g.edata[eweight_name])"
        ".reshape(M), [F.asnumpy(ids) for ids in g.edges()])"
    },
)
edits(
    CORRECTION,
    "dgl.transforms.functional:laplacian_lambda_max",
    "Takes a graph of one or two nodes, as a batch of molecules may hold. SciPy's sparse solver refuses it.",
    {
        "scipy.sparse.linalg.eigs(": "max(np.linalg.eigvals(laplacian.toarray()), key=abs).real if n < 3"
        " else scipy.sparse.linalg.eigs("
    },
)
edits(
    CORRECTION,
    "dgl.transforms.functional:reorder_graph",
    "Takes the order of a GPU graph's edges as a list. DGL leaves that on the CPU.",
    {"F.tensor(edges_perm)": "F.tensor(edges_perm).to(rg.device)"},
)
