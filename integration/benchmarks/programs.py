"""Programs as people write them. A step has the loader, the upload, the model, Adam and `loss.item()`."""

import copy
import functools
import itertools

import dgl
import torch
from dgl import dataloading as load
from torch.nn import functional

from integration.benchmarks import models
from integration.benchmarks.cases import IS_TRIAL, Case, assert_near, features, workload
from integration.benchmarks.graphs import molecules, with_two_types
from integration.benchmarks.models import CLASSES, WIDTH, NodeModel
from integration.benchmarks.sampling import check_block, link_sampler, shuffled_nodes
from integration.benchmarks.training import GROUP, Program, trains

HIDDEN = 16 if IS_TRIAL else 256


@functools.cache
def molecule_set():
    """Graphs on the host, each with a number to predict."""
    g = molecules(4 if IS_TRIAL else 1280)
    g.ndata["kind"], g.ndata["position"] = g.nodes() % models.ATOMS, features(g, g.num_nodes(), 3)
    g.edata["kind"] = g.edges("eid") % models.BONDS
    return list(zip(dgl.unbatch(g), features(g, g.batch_size, 1), strict=True))


def molecule_batches(device):
    loader = load.GraphDataLoader(molecule_set(), batch_size=128, shuffle=True)
    return lambda: ((batch.to(device), target.to(device)) for batch, target in loader)


@trains({"GINE": ("GINE", 10), "GatedGCN": ("GatedGCN", 10), "PNA": ("PNA", 3)}, "molecules")
def regression(g, kind, steps):
    return Program(models.MoleculeModel(kind), molecule_batches(g.device), functional.l1_loss, steps)


@trains({"force field": ()}, "molecules")
def force_field(g):
    def loss(predicted, target):
        energies, forces = predicted
        return functional.l1_loss(energies, target) + forces.square().mean()

    return Program(models.ForceField(), molecule_batches(g.device), loss)


@trains({"GCN, small": ("GCN", (64,), {})}, "cora")
@trains({"GCN": ("GCN", (HIDDEN, HIDDEN), {"steps": 3})}, "arxiv")
@trains({"attention in a reduce function": ("own reducer", (64,), {"steps": 2})}, "arxiv/64")
@trains({"MeshGraphNet in bf16": ("MeshGraphNet", (HIDDEN // 2,) * 3, {"steps": 2, "in_bf16": True})}, "mesh/8")
def whole_graph(g, kind, hidden, options):
    if IS_TRIAL:  # a reduce function takes a call for each distinct degree
        g = g.edge_subgraph(g.edges("eid")[:300])
    batch = g, features(g, g.num_nodes(), WIDTH), g.nodes() % CLASSES
    return Program(NodeModel(kind, *hidden, CLASSES), lambda: itertools.repeat(batch), **options)


def with_features(g):
    g = g.local_var()
    for ntype in g.ntypes:
        g.nodes[ntype].data.update(x=features(g, g.num_nodes(ntype), WIDTH), y=g.nodes(ntype) % CLASSES)
    return g


@trains({"GraphSAGE, sampled from the host": ("GraphSAGE", True)}, "products")
@trains({f"{kind}, sampled": (kind, False) for kind in ("GraphSAGE", "GAT")}, "products")
def sampled(g, kind, is_on_host):
    source = with_features(g).formats("csc").cpu() if is_on_host else with_features(g)
    sampler = load.NeighborSampler([10] * 3, prefetch_node_feats=["x"], prefetch_labels=["y"])
    loader = load.DataLoader(
        source, shuffled_nodes(g), sampler, g.device, batch_size=1024, shuffle=True, use_uva=source.device != g.device
    )
    return Program(
        NodeModel(kind, HIDDEN, HIDDEN, CLASSES),
        lambda: ((blocks, blocks[0].srcdata["x"], blocks[-1].dstdata["y"]) for *_, blocks in loader),
    )


@trains({"R-GAT, sampled": ()}, "products")
def typed(g):
    source, seeds = with_features(with_two_types(g)), {"a": shuffled_nodes(g)}
    loader = load.DataLoader(source, seeds, load.NeighborSampler([4] * 3), batch_size=512, shuffle=True)
    return Program(
        models.TypedModel("GAT", source.etypes, HIDDEN, HIDDEN, CLASSES),
        lambda: ((blocks, blocks[0].srcdata["x"], blocks[-1].dstdata["y"]["a"]) for *_, blocks in loader),
    )


@trains({"link prediction": ()}, "products")
def links(g):
    def loss(scores, _):
        return -functional.logsigmoid(torch.cat([scores[0], -scores[1]])).mean()

    loader = load.DataLoader(with_features(g), shuffled_nodes(g), link_sampler([10, 5]), batch_size=512, shuffle=True)
    return Program(
        models.LinkModel("GraphSAGE", HIDDEN, HIDDEN),
        lambda: ((pair_graphs, blocks, blocks[0].srcdata["x"], None) for _, *pair_graphs, blocks in loader),
        loss,
    )


@workload(GROUP, {"layer-wise inference": ()}, ("products",))
def inference(g):
    x, layer = features(g, g.num_nodes(), WIDTH), models.LAYERS["GraphSAGE"](WIDTH, HIDDEN).to(g.device)
    out = x.new_empty(g.num_nodes(), HIDDEN)
    loader = load.DataLoader(g, g.nodes(), load.MultiLayerFullNeighborSampler(1), batch_size=4096)

    @torch.no_grad()
    def infer():
        for src, dst, (block,) in itertools.islice(loader, 20):
            out[dst] = layer(block, x[src])
        return src, dst, block

    def check(last):
        src, dst, block = last
        check_block(g, block)
        assert_near(out[dst].cpu(), copy.deepcopy(layer).cpu()(block.cpu(), x[src].cpu()))

    return Case(infer, check)
