"""dgl_hip_ops.pyg.NeighborLoader."""

import pytest
import torch
from torch_geometric import EdgeIndex, Index, seed_everything
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import k_hop_subgraph

from dgl_hip_ops import ops
from dgl_hip_ops.primitives.common import keys
from dgl_hip_ops.pyg import NeighborLoader


def graph(device):
    return Data(
        x=torch.randn(40, 3), edge_index=torch.randint(40, (2, 160)), edge_attr=torch.rand(160), y=torch.arange(40)
    ).to(device)


def epoch(loader):
    return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


def test_by_hand(kernel_device):
    data = Data(edge_index=torch.tensor([[3, 1, 0, 2, 4], [1, 0, 1, 0, 3]]), num_nodes=5).to(kernel_device)
    (batch,) = NeighborLoader(data, [-1, -1], [0])
    assert (batch.n_id.tolist(), batch.e_id.tolist(), batch.edge_index.tolist()) == (
        [0, 1, 2, 3],
        [1, 3, 0, 2],
        [[1, 2, 3, 0], [0, 0, 1, 1]],
    )
    assert (batch.num_sampled_nodes, batch.num_sampled_edges, batch.batch_size, batch.input_id.tolist()) == (
        [1, 2, 1],
        [2, 2],
        1,
        [0],
    )


def test_whole_neighbourhoods_are_pygs_k_hop_subgraph(kernel_device):
    data = graph("cpu")
    for batch in NeighborLoader(data, [-1, -1], batch_size=7, device=kernel_device):
        nodes, _, _, _ = k_hop_subgraph(batch.n_id[: batch.batch_size], 2, data.edge_index, num_nodes=40)
        expanded = batch.n_id[: sum(batch.num_sampled_nodes[:2])]
        assert sorted(batch.n_id.tolist()) == nodes.tolist()
        assert sorted(batch.e_id.tolist()) == torch.isin(data.edge_index[1], expanded).nonzero().flatten().tolist()


@pytest.mark.parametrize(
    "options", [{}, {"weight_attr": "edge_attr"}, {"sampler": range(20)}, {"shuffle": True, "drop_last": True}]
)
def test_batches_hold_the_datas_edges_and_expand_each_node_once(kernel_device, options):
    data = graph(kernel_device)
    loader, seeds = NeighborLoader(data, [2, 2, 2], data.y % 2 == 1, batch_size=6, **options), []
    for batch in loader:
        torch.testing.assert_close(
            [batch.x.cpu(), batch.edge_attr.cpu()], [data.x[batch.n_id].cpu(), data.edge_attr[batch.e_id].cpu()]
        )
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert batch.edge_index[1].bincount().max() <= 2
        assert batch.input_id.tolist() == batch.y[: batch.batch_size].tolist()
        seeds += batch.input_id.tolist()
    assert (len(loader), len(set(seeds))) == ((3, 18) if "drop_last" in options else (4, 20))


def test_heterogeneous_data(kernel_device):
    data = HeteroData()
    data["paper"].x, data["author"].x, data["venue"].num_nodes = torch.randn(30, 2), torch.randn(20, 2), 3
    cites, writes = ("paper", "cites", "paper"), ("author", "writes", "paper")
    data[cites].edge_index, data[writes].edge_index = torch.randint(30, (2, 200)), torch.randint(20, (2, 200))
    data = data.to(kernel_device)
    batch = next(
        iter(NeighborLoader(data, {cites: [2, 0], writes: [0, 1]}, ("paper", torch.tensor([4, 9])), batch_size=2))
    )
    assert (batch["paper"].batch_size, batch["paper"].n_id[:2].tolist(), batch["venue"].num_nodes) == (2, [4, 9], 0)
    assert (
        batch[cites].num_sampled_edges,
        batch[writes].num_sampled_edges[0],
        batch["author"].num_sampled_nodes[:2],
    ) == ([4, 0], 0, [0, 0])
    for source, name, destination in (cites, writes):
        src, dst = batch[name].edge_index
        assert torch.equal(
            torch.stack([batch[source].n_id[src], batch[destination].n_id[dst]]),
            data[name].edge_index[:, batch[name].e_id],
        )


@pytest.mark.parametrize("seed", [seed_everything, torch.manual_seed, ops.seed])
@pytest.mark.parametrize("after_ops_seed", [False, True])
def test_each_way_to_seed_repeats_the_samples(device, monkeypatch, seed, after_ops_seed):
    monkeypatch.setattr(keys, "_is_seeded", after_ops_seed)
    loader, runs = NeighborLoader(graph(device), [2], batch_size=20), []
    for value in (1, 2, 1):
        seed(value)
        runs.append([epoch(loader), epoch(loader)])
    assert runs[0] == runs[2] != runs[1]
    assert runs[0][0] != runs[0][1]


@pytest.mark.parametrize("has_generator", [False, True])
def test_the_order_is_that_of_torchs_loader(device, has_generator):
    def orders(make):
        generator = torch.Generator().manual_seed(5) if has_generator else None
        loader, found = make(batch_size=15, shuffle=True, generator=generator), []
        for number in range(2):
            torch.manual_seed(number)
            found.append([getattr(batch, "input_id", batch).tolist() for batch in loader])
        return found

    ours = orders(lambda **options: NeighborLoader(graph(device), [1], **options))
    assert ours == orders(lambda **options: torch.utils.data.DataLoader(range(40), **options))


def test_iterators_have_a_length_and_are_independent(device):
    loader = NeighborLoader(graph(device), [1], batch_size=15)
    first, second = iter(loader), iter(loader)
    assert (len(first), iter(first)) == (3, first)
    assert [next(batches).input_id[0] for batches in (first, second, first, first)] == [0, 0, 15, 30]
    assert next(first, None) is None
    assert epoch(NeighborLoader(graph(device), [1], [])) == []
    assert len(epoch(NeighborLoader(graph(device), [1], sampler=torch.tensor([4, 2])))) == 2
    assert len(epoch(NeighborLoader(graph(device), [1], sampler=iter([4, 2, 1])))) == 3
    assert len(epoch(NeighborLoader(graph(device), [1], batch_sampler=[[4, 2], [1]], num_workers=1))) == 2


def test_fanouts_can_be_changed_between_epochs(device):
    loader = NeighborLoader(graph(device), [1, 1], batch_size=40)
    loader.node_sampler.num_neighbors = [-1]
    assert (len(loader.node_sampler.num_neighbors), next(iter(loader)).num_sampled_edges) == (1, [160])


def test_pygs_index_classes_give_what_plain_tensors_give(kernel_device):
    # The simulated device is a tensor subclass itself, which PyG's cannot wrap.
    data = graph(kernel_device if kernel_device.type == "cuda" else "cpu")
    expected = epoch(NeighborLoader(data, [-1, -1], [3, 5], device=kernel_device))
    data.edge_index = EdgeIndex(data.edge_index)
    assert epoch(NeighborLoader(data, [-1, -1], Index([3, 5]), device=kernel_device)) == expected


@pytest.mark.parametrize("cache", [False, True])
def test_layerwise_inference_of_pygs_models_gives_the_full_graph_result(device, cache):
    data, model = graph("cpu"), GraphSAGE(3, 4, 2).eval()
    expected = model(data.x, data.edge_index)
    loader = NeighborLoader(data.to(device), [-1], batch_size=16)
    options = {"cache": True, "embedding_device": device} if cache else {}
    torch.testing.assert_close(model.to(device).inference(loader, device, **options).cpu(), expected)
    assert next(iter(loader)).n_id.device == device


@pytest.mark.parametrize("option", [{"subgraph_type": "induced"}, {"directed": False}, {"neighbor_sampler": object()}])
def test_options_that_it_lacks_raise(device, option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        NeighborLoader(graph(device), [2], **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"input_nodes": [40]}, "holds 40"), ({"weight_attr": "typo"}, "'typo'"), ({"num_neighbors": [-2]}, "is -2")],
)
def test_bad_input_is_named(device, options, message):
    with pytest.raises(ValueError, match=message):
        list(NeighborLoader(graph(device), **{"num_neighbors": [2]} | options))
