"""GraphBolt's pipelines, from items to blocks."""

import itertools
import multiprocessing
import pickle

import dgl
import dgl.graphbolt as gb
import pytest
import torch

from integration.graphbolt.helpers import batches, by_type, converted, items, picked_edges, picks_per_seed, star_graph
from integration.helpers import assert_same, random_graph, typed_graph
from tests.support.laws import assert_follows, subset_chances, subsets

STAGES = ["sample_neighbor", "sample_layer_neighbor"]


def placed(graph, place, device):
    return graph.pin_memory_() if place == "pinned" else graph.to(device if place == "device" else "cpu")


def test_a_hand_worked_batch(device):
    graph = gb.fused_csc_sampling_graph(torch.tensor([0, 2, 3, 3, 4]), torch.tensor([3, 1, 2, 0])).to(device)
    (batch,) = batches(items(torch.tensor([0])).copy_to(device).sample_neighbor(graph, [-1, -1]))
    assert batch.input_nodes.tolist() == [0, 3, 1, 2]
    cscs = [subgraph.sampled_csc for subgraph in batch.sampled_subgraphs]
    assert [(csc.indptr.tolist(), csc.indices.tolist()) for csc in cscs] == [
        ([0, 2, 3, 4], [1, 2, 0, 3]),
        ([0, 2], [1, 2]),
    ]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("place", ["cpu", "device", "pinned"])
@pytest.mark.parametrize("make", [random_graph, typed_graph])
def test_each_seed_gets_its_fanout_of_real_edges(device, make, place, stage):
    g = make()
    seeds = torch.tensor([5, 0, 9]) if g.is_homogeneous else {"user": torch.tensor([7, 2]), "item": torch.tensor([3])}
    fanouts = torch.tensor([3, 1, 2, 4][: len(g.etypes)])
    pipe = items(seeds).copy_to("cpu" if place == "cpu" else device)
    (batch,) = batches(getattr(pipe, stage)(placed(converted(g), place, device), [fanouts, fanouts]).copy_to(device))
    for layer, subgraph in zip(picked_edges(g, batch), batch.sampled_subgraphs, strict=True):
        for (etype, edge_ids), fanout in zip(layer.items(), fanouts, strict=True):
            rows = by_type(subgraph.original_column_node_ids, "_N")[etype[2]].cpu()
            assert len(edge_ids.unique()) == len(edge_ids)
            assert torch.equal(picks_per_seed(g, edge_ids, etype, rows), g.in_degrees(rows, etype).clamp(max=fanout))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("place", ["device", "pinned"])
def test_one_fanout_counts_over_all_edge_types(device, place, stage):
    g, seeds = typed_graph(), {"item": torch.arange(6), "user": torch.tensor([4, 1])}
    (batch,) = batches(getattr(items(seeds).copy_to(device), stage)(placed(converted(g), place, device), [4, 4]))
    assert_same(batch.sampled_subgraphs[-1].original_column_node_ids, seeds, device)
    for layer, subgraph in zip(picked_edges(g, batch), batch.sampled_subgraphs, strict=True):
        rows, into_items = subgraph.original_column_node_ids["item"].cpu(), [e for e in layer if e[2] == "item"]
        picks = sum(picks_per_seed(g, layer[etype], etype, rows) for etype in into_items)
        assert torch.equal(picks, sum(g.in_degrees(rows, etype) for etype in into_items).clamp(max=4))


@pytest.mark.parametrize("make", [random_graph, typed_graph])
def test_the_fused_kernels_pick_what_the_cpu_picks(kernel_device, make):
    g = make()
    seeds = torch.arange(8) if g.is_homogeneous else {"user": torch.arange(8)}
    fanouts, found = [torch.full((len(g.etypes),), 2)] * 3, []
    for place in ("cpu", "device", "pinned"):
        gb.seed(1)
        pipe = items(seeds).copy_to("cpu" if place == "cpu" else kernel_device)
        (batch,) = batches(pipe.sample_neighbor(placed(converted(g), place, kernel_device), fanouts))
        found.append([batch.input_nodes, batch.blocks])
    # The CPU's blocks are dgl.create_block's.
    assert_same(found[1], found[0], kernel_device)
    assert_same(found[2], found[0], kernel_device)
    assert [(block.idtype, block.canonical_etypes) for block in found[1][1]] == [
        (block.idtype, block.canonical_etypes) for block in found[0][1]
    ]


def test_three_hops_their_features_and_their_blocks_wait_once(kernel_device):
    if kernel_device.type == "cuda":
        pytest.skip("only the simulated device counts waits")
    from tests.support.simulated import WAITS

    graph, x = converted(random_graph()).to(kernel_device), gb.TorchBasedFeature(torch.randn(30, 2).to(kernel_device))
    pipe = items(torch.arange(8), 4).copy_to(kernel_device).sample_neighbor(graph, [2] * 3)
    loader = iter(gb.DataLoader(pipe.fetch_feature(gb.BasicFeatureStore({("node", None, "x"): x}), ["x"])))
    next(loader)
    before = WAITS.total()
    assert len(next(loader).blocks) == 3
    assert WAITS.total() - before == 1


def test_excluding_seed_edges_waits_once_a_hop(kernel_device):
    if kernel_device.type == "cuda":
        pytest.skip("only the simulated device counts waits")
    from tests.support.simulated import WAITS

    g = random_graph()
    pipe = items(torch.stack(g.edges(), 1)[:8]).copy_to(kernel_device)
    (batch,) = batches(pipe.sample_neighbor(converted(g).to(kernel_device), [2] * 3))
    before = WAITS.total()
    assert len(gb.exclude_seed_edges(batch).blocks) == 3
    assert WAITS.total() - before == 3


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("as_given", [lambda pairs: pairs, lambda pairs: pairs.unbind(1)], ids=["table", "two arrays"])
def test_every_copy_of_an_excluded_edge_goes_and_no_other(kernel_device, dtype, as_given):
    def ids(*values):
        return torch.tensor(values, dtype=dtype).to(kernel_device)

    last = 2**31 - 1
    csc = gb.CSCFormatBase(ids(0, 3, 5), ids(0, 1, 1, 0, 2))
    subgraph = gb.SampledSubgraphImpl(csc, ids(7, last), ids(7, last, 0), ids(10, 11, 12, 13, 14))
    left = subgraph.exclude_edges(as_given(ids([last, 7], [0, last], [7, 0])))
    assert left.original_edge_ids.tolist() == [10, 13]
    assert (left.sampled_csc.indptr.tolist(), left.sampled_csc.indices.tolist()) == ([0, 1, 2], [0, 0])


@pytest.mark.parametrize(("indptr_dtype", "dtype"), [(torch.int32, torch.int64), (torch.int64, torch.int32)])
@pytest.mark.parametrize("stage", STAGES)
def test_ids_keep_their_types(device, stage, indptr_dtype, dtype):
    graph = gb.fused_csc_sampling_graph(torch.tensor([0, 1, 2], dtype=indptr_dtype), torch.tensor([1, 0], dtype=dtype))
    strided = torch.tensor([1, 9, 0], dtype=dtype).to(device)[::2]
    (batch,) = batches(getattr(items(strided), stage)(graph.to(device), [1]))
    csc = batch.sampled_subgraphs[0].sampled_csc
    assert (csc.indptr.dtype, csc.indices.dtype, batch.input_nodes.dtype) == (indptr_dtype, dtype, dtype)
    assert csc.indices.tolist() == [1, 0]


def test_a_subgraph_that_the_user_cut_is_checked(device):
    (batch,) = batches(items(torch.tensor([0])).sample_neighbor(star_graph([1.0] * 5).to(device), [-1]))
    batch.sampled_subgraphs[0].original_row_node_ids = batch.input_nodes[:3]
    with pytest.raises(dgl.DGLError, match=r"must be larger than the max ID|below 3"):
        _ = batch.blocks


def test_repeated_seeds_stay_in_line_with_their_labels(device):
    g, seeds = random_graph(), torch.tensor([4, 7, 4])
    (batch,) = batches(items(seeds).copy_to(device).sample_neighbor(converted(g).to(device), [-1]))
    assert torch.equal(batch.blocks[0].in_degrees().cpu(), g.in_degrees(seeds).int())
    assert torch.equal(batch.input_nodes[batch.compacted_seeds], batch.seeds)


def test_the_positions_of_seeds_follow_a_batch_that_is_pickled_and_moved(device):
    (batch,) = batches(items(torch.tensor([4, 7, 2])).sample_neighbor(converted(random_graph()), [2]))
    moved = pickle.loads(pickle.dumps(batch)).to(device)
    assert (moved.compacted_seeds.tolist(), moved.compacted_seeds.device) == ([0, 1, 2], device)
    assert gb.MiniBatch(seeds=batch.seeds).compacted_seeds is None


def test_weights_follow_their_edges_and_their_law(device):
    g = dgl.graph(([0, 1, 2, 3, 4], [4, 0, 0, 0, 0]))
    g.edata["w"] = torch.tensor([9.0, 1, 0, 2, 3])
    pipe = items(torch.zeros(2000, dtype=torch.int64), 2000).sample_neighbor(
        converted(g).to(device), [2], prob_name="w"
    )
    edge_ids = batches(pipe)[0].sampled_subgraphs[0].original_edge_ids.cpu()
    assert_follows(subsets(edge_ids - 1, 2), subset_chances([1, 0, 2, 3], 2))


def test_weights_follow_typed_edges():
    g = typed_graph()
    graph = converted(g)
    by_position = zip(graph.type_per_edge.tolist(), graph.edge_attributes[gb.ORIGINAL_EDGE_ID].tolist(), strict=True)
    assert graph.edge_attributes["w"].tolist() == [g.edata["w"][g.canonical_etypes[t]][i] for t, i in by_position]


@pytest.mark.parametrize("degree", [4, 60])
def test_labor_is_uniform_and_its_seeds_agree(device, degree):
    graph, seeds = star_graph([1.0] * degree).to(device), torch.zeros(2, dtype=torch.int64).to(device)
    picks = [graph.sample_layer_neighbors(seeds, torch.tensor([2])).sampled_csc.indices.tolist() for _ in range(80)]
    assert all(found[:2] == found[2:] for found in picks)
    quarters = [(node - 1) * 4 // degree for found in picks for node in found[:2]]
    assert_follows(quarters, dict.fromkeys(range(4), 1 / 4))


def test_labor_keeps_its_noise_when_asked():
    def picks(**options):
        pipe = items(torch.zeros(6, dtype=torch.int64), 1).sample_layer_neighbor(
            star_graph([1.0] * 50), [3, 3], **options
        )
        return [
            [set(s.original_row_node_ids[s.sampled_csc.indices].tolist()) for s in b.sampled_subgraphs] for b in pipe
        ]

    assert all(first != second for first, second in picks())
    same_in_layers = picks(layer_dependency=True)
    assert all(first == second for first, second in same_in_layers)
    assert same_in_layers[0] != same_in_layers[1]
    assert all(a[1] == b[1] for a, b in itertools.pairwise(picks(batch_dependency=10**6)))


def test_temporal_sampling_takes_only_earlier_edges(device):
    graph = star_graph([1.0, 1, 0, 1])
    graph.add_edge_attribute("time", torch.tensor([5, 1, 2, 3]))
    seeds, times = torch.tensor([0, 0]).to(device), torch.tensor([4, 2]).to(device)
    found = graph.to(device).temporal_sample_neighbors(seeds, times, torch.tensor([3]), False, "w", None, "time")
    assert (found.sampled_csc.indptr.tolist(), found.sampled_csc.indices.tolist()) == ([0, 2, 3], [2, 4, 2])


@pytest.mark.parametrize("make", [random_graph, typed_graph])
def test_a_link_pipeline_has_negatives_and_hides_its_seed_edges(device, make):
    g = make()
    etype, graph = g.canonical_etypes[0 if g.is_homogeneous else 2], converted(g).to(device)
    name, pairs = ":".join(etype), torch.stack(g.edges(etype=etype), 1)[:10]
    pipe = items(pairs if g.is_homogeneous else {name: pairs}).copy_to(device, non_blocking=True)
    pipe = pipe.sample_uniform_negative(graph, 2).sample_neighbor(
        graph, [-1, -1], overlap_fetch=True, asynchronous=True
    )
    (batch,) = batches(pipe.exclude_seed_edges(asynchronous=True))
    seeds, labels, local = (by_type(part, name)[name] for part in (batch.seeds, batch.labels, batch.compacted_seeds))
    assert_same(labels, torch.tensor([1.0] * 10 + [0.0] * 20), device)
    nodes = by_type(batch.sampled_subgraphs[-1].original_column_node_ids, "_N")
    assert_same([nodes[etype[0]][local[:, 0]], nodes[etype[2]][local[:, 1]]], list(seeds.T))

    hidden, edges = set(map(tuple, seeds.tolist())), torch.stack(g.edges(etype=etype), 1).tolist()
    for layer, subgraph in zip(picked_edges(g, batch), batch.sampled_subgraphs, strict=True):
        rows = by_type(subgraph.original_column_node_ids, "_N")[etype[2]].tolist()
        expected = [number for number, (src, dst) in enumerate(edges) if dst in rows and (src, dst) not in hidden]
        assert sorted(layer[etype].tolist()) == expected


def test_workers_share_the_items_and_draw_their_own_numbers():
    store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(torch.arange(201.0)[:, None])})
    pipe = items(torch.zeros(4, dtype=torch.int64), 1).sample_neighbor(star_graph([1.0] * 200), [5])
    loader = gb.DataLoader(pipe.fetch_feature(store, ["x"]).copy_to("cpu"), num_workers=2, persistent_workers=False)
    found = [*loader, *loader]
    assert len({tuple(batch.input_nodes.tolist()) for batch in found}) == len(found) == 8
    assert all(torch.equal(batch.node_features["x"].flatten().long(), batch.input_nodes) for batch in found)


def test_workers_end_with_their_loader():
    others, store = set(multiprocessing.active_children()), gb.BasicFeatureStore({})
    loader = gb.DataLoader(items(torch.arange(2)).fetch_feature(store).copy_to("cpu"), num_workers=1)
    assert len(list(loader)) == 1
    (worker,) = set(multiprocessing.active_children()) - others
    del loader
    assert worker.exitcode == 0


def test_an_epoch_that_was_cut_short_leaves_nothing_behind(device):
    graph = star_graph([1.0] * 5)
    loader = gb.DataLoader(items(torch.arange(6), 2).sample_neighbor(graph, [1]).buffer().copy_to(device))
    next(iter(loader))
    assert [batch.seeds.tolist() for batch in loader] == [[0, 1], [2, 3], [4, 5]]


def test_a_seed_makes_the_shuffle_repeatable():
    first, second = ([b.seeds.tolist() for b in items(torch.arange(50), shuffle=True, seed=3)] for _ in range(2))
    assert first == second != [list(range(50))]


def test_to_pyg_gives_the_edges_of_the_block(device):
    (batch,) = batches(items(torch.arange(4)).sample_neighbor(converted(random_graph()).to(device), [3]))
    x, block = torch.randn(len(batch.input_nodes), 2).to(device), batch.blocks[0]
    expected = [(x, x[:4]), torch.stack(block.edges()).long(), (block.num_src_nodes(), 4)]
    assert_same(batch.sampled_subgraphs[0].to_pyg(x), expected, device)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("indptr", "indices", "seeds", "error", "cause"),
    [
        ([0, 1, 2], [1, 0], torch.tensor([2]), RuntimeError, "holds 2, but must be at least 0 and below 2"),
        ([0, 1, 2], [1, 0], torch.tensor([0], dtype=torch.int32), AssertionError, "Data type of nodes"),
        ([0, 2, 1, 2], [1, 0], torch.tensor([0]), RuntimeError, "indptr must not decrease"),
        ([0, 1, 1], [1, 0], torch.tensor([0]), RuntimeError, "must run from 0 to the 2 entries"),
        ([0, 1, 2], [7, 0], torch.tensor([0]), RuntimeError, "holds 7"),
    ],
)
def test_bad_ids_are_named(device, stage, indptr, indices, seeds, error, cause):
    graph = gb.fused_csc_sampling_graph(torch.tensor(indptr), torch.tensor(indices)).to(device)
    with pytest.raises(error, match=cause):
        batches(getattr(items(seeds).copy_to(device), stage)(graph, [1, 1]).copy_to(device))


@pytest.mark.parametrize("stage", STAGES)
def test_a_bad_weight_is_named(device, stage):
    with pytest.raises(RuntimeError, match=r"not negative, but is -1\.0 for edge 1"):
        batches(getattr(items(torch.tensor([0])), stage)(star_graph([1.0, -1, 1]).to(device), [2], prob_name="w"))


def test_seeds_in_the_wrong_place_or_form_are_named(device):
    graph = converted(typed_graph())
    for seeds, cause in [
        ({"user": torch.tensor([0]).to(device)}, "not pinned"),
        ({"usr": torch.tensor([0])}, r"keys among \['item', 'user'\], but have the keys \['usr'\]"),
        (torch.tensor([0]), "must be a dict"),
        ({"item": torch.tensor([12])}, "holds 12, but must be at least 0 and below 12"),
    ]:
        for fanout in (-1, 2):
            with pytest.raises(RuntimeError, match=cause):
                batches(items(seeds).sample_neighbor(graph, [fanout]))
    graph.type_per_edge = graph.type_per_edge.flip(0)
    with pytest.raises(RuntimeError, match="edge 0 has the type item:sold:user, but leads from a node of type item to"):
        batches(items({"user": torch.tensor([0])}).sample_neighbor(graph, [-1]))
