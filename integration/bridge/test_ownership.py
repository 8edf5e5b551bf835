"""A result is the caller's own: it shares no more with the graph, or with another result, than on stock DGL."""

import itertools
import weakref

import dgl
import dgl.function as fn
import pytest
import torch
from dgl import dataloading

from integration import support_table
from integration.helpers import assert_same
from integration.support_table import example, ids, typed

pytestmark = pytest.mark.filterwarnings("ignore")


def sampler(g, fanouts):
    """With several threads, stock DGL would take a path on the CPU that its CUDA build never takes."""
    return dataloading.NeighborSampler(fanouts, fused=g.device.type != "cpu")


def typed_ids(g):
    return {"a": ids(g), "b": ids(g)}


def parallel(g):
    """Relations between the same types, which share launches."""
    g = dgl.heterograph({("a", name, "a"): g.edges() for name in "rst"})
    g.edata["w"] = {name: torch.rand(g.num_edges(name), device=g.device) for name in "rst"}
    return g


CALLS = {
    **{
        name: call.run
        for name, call in support_table.CALLS.items()
        if call.status == support_table.NATIVE and name not in support_table.NEED_A_GPU
    },
    "blocks": lambda g: sampler(g, [2, 2, 2]).sample(g, ids(g)),
    "typed blocks": lambda g: sampler(g, [2, 2]).sample(typed(g), typed_ids(g)),
    "blocks without new nodes": lambda g: sampler(g, [0, 0]).sample(g, ids(g)),
    "blocks hop by hop": lambda g: dataloading.NeighborSampler([2, 2], fused=False).sample(g, ids(g)),
    "LABOR blocks": lambda g: dataloading.LaborSampler([2, 2]).sample(g, ids(g)),
    "ShaDow": lambda g: dataloading.ShaDowKHopSampler([2, 2]).sample(g, ids(g)),
    "link blocks": lambda g: dataloading.as_edge_prediction_sampler(
        sampler(g, [2]), "self", negative_sampler=dataloading.negative_sampler.Uniform(1)
    ).sample(g, ids(g)),
    "typed frontier": lambda g: typed(g).sample_neighbors(typed_ids(g), 2),
    "frontier with an empty relation": lambda g: typed(g).sample_neighbors({"a": ids(g)}, 2),
    "typed to_block": lambda g: dgl.to_block(parallel(g)),
    "to_block of all nodes": dgl.to_block,
    "typed subgraph": lambda g: typed(g).subgraph(typed_ids(g)),
    "typed softmax": lambda g: dgl.ops.edge_softmax(parallel(g), parallel(g).edata["w"]),
    "formats": lambda g: [g.adj_tensors(name) for name in ("coo", "csr", "csc")],
    "edges twice": lambda g: [g.edges(), g.edges(), g.edges("all", "srcdst"), g.edges("all", "srcdst")],
    "graph of given ids": lambda g: [ends := (ids(g), ids(g)), dgl.graph(ends), dgl.create_block(ends)],
    "subgraph of given ids": lambda g: [nodes := ids(g), g.subgraph(nodes), g.edge_subgraph(nodes)],
}


def tensors(value, path=""):
    """Every tensor that a caller can get from a result, by the way to it."""
    if isinstance(value, dgl.DGLGraph):
        frames = list(map(dict, value._node_frames + value._edge_frames))
        has_coo = any("coo" in names for names in value.formats().values())
        ends = [value.edges(etype=etype) for etype in value.canonical_etypes if has_coo]
        value = {"frames": frames, "edges": ends}
    if isinstance(value, torch.Tensor):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    return {way: tensor for key, item in items for way, tensor in tensors(item, f"{path}/{key}").items()}


def sharing(call, g):
    """What the result shares or holds on to, as sentences."""
    g.create_formats_()
    everything = {"result": call(g), "graph": g}
    found = {way: tensor for way, tensor in tensors(everything).items() if tensor.numel()}
    found |= tensors(g.adj_tensors("csc"), "csc")
    facts = {f"{way} holds more" for way, tensor in found.items() if tensor.untyped_storage().nbytes() > tensor.nbytes}
    for (way, one), (other_way, other) in itertools.combinations(sorted(found.items()), 2):
        if one is other:
            facts.add(f"{way} is {other_way}")
        if one.data_ptr() < other.data_ptr() + other.nbytes and other.data_ptr() < one.data_ptr() + one.nbytes:
            facts.add(f"{way} overlaps {other_way}")
    for tensor in tensors(everything["result"]).values():
        if not tensor._is_view():
            tensor.unsqueeze_(0)
    again = tensors(everything) | tensors(g.adj_tensors("csc"), "csc")
    facts |= {f"{way} is reshaped" for way, ids in again.items() if ("csc" in way or "edges" in way) and ids.dim() > 1}
    return facts


@pytest.mark.parametrize("name", CALLS)
def test_a_result_shares_no_more_than_on_stock(kernel_device, name):
    g = example()
    extra = sharing(CALLS[name], g.to(kernel_device)) - sharing(CALLS[name], g)
    assert not extra, "; ".join(sorted(extra))


def test_changing_the_input_nodes_leaves_the_labels(kernel_device):
    g = example().to(kernel_device)
    input_nodes, _, blocks = sampler(g, [2, 2]).sample(g, ids(g))
    input_nodes += 1
    assert_same(blocks[-1].dstdata["x"], g.ndata["x"][ids(g)])


def test_reshaping_ids_leaves_the_graph(device):
    src, dst = torch.tensor([0, 1], device=device), torch.tensor([1, 2], device=device)
    graphs = dgl.graph((src, dst)), dgl.heterograph({("a", "to", "a"): (src, dst)})
    for array in (src, dst, *graphs[0].edges(), *graphs[1].adj_tensors("csc")):
        array.unsqueeze_(0)
    for g in graphs:
        assert ([end.tolist() for end in g.edges()], g.in_degrees().tolist()) == ([[0, 1], [1, 2]], [0, 1, 1])


def test_a_max_over_many_relations_keeps_one_result_for_the_backward_pass(device):
    g = dgl.heterograph({("n", f"r{i}", "n"): tuple(torch.randint(500, (2, 20))) for i in range(30)}, {"n": 500})
    x, results, saved = torch.randn(500, 8), [], weakref.WeakSet()

    def save(tensor):
        saved.add(kept := tensor.detach())
        return kept

    for graph in (g, g.to(device)):
        graph.ndata["x"] = x.to(graph.device, copy=True).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(save, lambda kept: kept):
            graph.update_all(fn.copy_u("x", "m"), fn.max("m", "y"))
        held = sum(tensor.nbytes for tensor in saved)
        results.append([graph.ndata["y"], torch.autograd.grad(graph.ndata["y"].square().sum(), graph.ndata["x"])])
    assert_same(*results)
    assert x.nbytes <= held < 2 * x.nbytes


def test_reshaping_a_blocks_edge_ids_leaves_the_graph(device):
    g = example().to(device).formats("csc")
    dgl.to_block(g, g.nodes()).edata[dgl.EID].unsqueeze_(0)
    assert g.adj_tensors("csc")[2].dim() == 1
