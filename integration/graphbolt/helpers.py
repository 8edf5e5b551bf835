"""GraphBolt graphs and pipelines over DGL graphs, which then serve as the oracle."""

import dgl
import dgl.graphbolt as gb
import torch


def converted(g):
    return gb.from_dglgraph(g, is_homogeneous=g.is_homogeneous, include_original_edge_id=True)


def items(seeds, batch_size=100, **options):
    if isinstance(seeds, dict):
        item_set = gb.HeteroItemSet({name: gb.ItemSet(ids, names="seeds") for name, ids in seeds.items()})
    else:
        item_set = gb.ItemSet(seeds, names="seeds")
    return gb.ItemSampler(item_set, batch_size, **options)


def batches(datapipe, **options):
    return list(gb.DataLoader(datapipe, **options))


def by_type(value, untyped):
    return value if isinstance(value, dict) else {untyped: value}


def picked_edges(g, batch):
    """For each layer and edge type, the ids in `g` of its edges, each checked to join the nodes that it should."""
    layers = []
    for subgraph, block in zip(batch.sampled_subgraphs, batch.blocks, strict=True):
        sources, destinations = (
            by_type(subgraph.original_row_node_ids, "_N"),
            by_type(subgraph.original_column_node_ids, "_N"),
        )
        layers.append({})
        for etype in g.canonical_etypes:
            src, dst = block.edges(etype=etype)
            edge_ids = block.edges[etype].data[dgl.EID].cpu().to(g.idtype)
            ends = sources[etype[0]][src].cpu(), destinations[etype[2]][dst].cpu()
            assert [ids.tolist() for ids in ends] == [ids.tolist() for ids in g.find_edges(edge_ids, etype)]
            layers[-1][etype] = edge_ids
    return layers


def picks_per_seed(g, edge_ids, etype, seeds):
    return torch.bincount(g.find_edges(edge_ids, etype)[1], minlength=g.num_nodes(etype[2]))[seeds.cpu()]


def star_graph(weights):
    """Node 0 has an edge from each other node, and node k's is at position k - 1."""
    count = len(weights)
    indptr = torch.tensor([0] + [count] * (count + 1))
    return gb.fused_csc_sampling_graph(indptr, torch.arange(1, count + 1), edge_attributes={"w": torch.tensor(weights)})
