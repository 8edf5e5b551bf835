"""Links, hyperlinks and their times, and the features of the edges that they lead to."""

import dgl
import dgl.graphbolt as gb
import pytest
import torch

from integration.graphbolt.helpers import batches, by_type, converted, items
from integration.helpers import random_graph, typed_graph

pytestmark = pytest.mark.filterwarnings("ignore:Unknown item name")
TIMES = torch.tensor([1, 9, 5])


def timed_ring(is_typed, dtype=torch.int64):
    """Each of nine nodes has one in-edge, and all edges and nodes have the time 5."""
    nodes = torch.arange(9)
    ends = (nodes, nodes.roll(1))
    edges = {("a", "r", "b"): ends, ("b", "s", "a"): ends, ("c", "t", "c"): ends}
    g = dgl.heterograph(edges, idtype=dtype) if is_typed else dgl.graph(ends, idtype=dtype)
    graph = converted(g)
    graph.add_node_attribute("time", torch.full((g.num_nodes(),), 5))
    graph.add_edge_attribute("time", torch.full((g.num_edges(),), 5))
    return graph


def timed_items(seeds, name, times=TIMES):
    item_set = gb.ItemSet((seeds, times), ("seeds", "timestamp"))
    return gb.ItemSampler(gb.ItemSetDict({name: item_set}) if name else item_set, 10)


@pytest.mark.parametrize("by", ["node_timestamp_attr_name", "edge_timestamp_attr_name"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("name", "types", "negatives"),
    [
        (None, ["_N"] * 2, 0),
        (None, ["_N"] * 2, 2),
        (None, ["_N"] * 3, 0),
        ("a:r:b", "ab", 0),
        ("a:r:b", "ab", 2),
        ("c:t:c", "cc", 1),
        ("a:b:a", "aba", 0),
    ],
)
def test_every_end_of_a_link_sees_only_its_own_past(device, name, types, negatives, dtype, by):
    graph, links = timed_ring(bool(name), dtype).to(device), torch.arange(3 * len(types), dtype=dtype).view(3, -1)
    pipe = timed_items(links, name).copy_to(device)
    pipe = pipe.sample_uniform_negative(graph, negatives) if negatives else pipe
    (batch,) = batches(pipe.temporal_sample_neighbor(graph, [-1, -1], **{by: "time"}))
    seeds, positions = (by_type(part, name)[name] for part in (batch.seeds, batch.compacted_seeds))
    is_late = (torch.cat([TIMES, TIMES.repeat_interleave(negatives)]) > 5).int().tolist()
    for subgraph in batch.sampled_subgraphs:
        cscs = {etype.split(":")[2]: csc for etype, csc in by_type(subgraph.sampled_csc, "_N:_E:_N").items()}
        for end, node_type in enumerate(types):
            nodes = by_type(subgraph.original_column_node_ids, "_N")[node_type]
            assert torch.equal(nodes[positions[:, end]], seeds[:, end])
            assert cscs[node_type].indptr.diff()[positions[:, end]].tolist() == is_late


def test_negatives_in_another_order_have_the_times_of_their_positives():
    def add_negatives(batch):
        batch.seeds, batch.indexes = batch.seeds.repeat(2, 1)[:5], torch.tensor([0, 1, 2, 0, 1])
        return batch

    pipe = timed_items(torch.arange(6).view(3, 2), None).transform(add_negatives)
    (batch,) = pipe.temporal_sample_neighbor(timed_ring(False), [-1], edge_timestamp_attr_name="time")
    degrees = batch.sampled_subgraphs[0].sampled_csc.indptr.diff()
    assert degrees[batch.compacted_seeds].tolist() == [[0, 0], [1, 1], [0, 0], [0, 0], [1, 1]]


def test_typed_hyperlinks_share_their_nodes(device):
    links = torch.tensor([[4, 1, 4], [2, 1, 4]])
    (batch,) = batches(items({"a:b:a": links}).copy_to(device).sample_neighbor(timed_ring(True).to(device), [0]))
    assert [batch.input_nodes[name].tolist() for name in "abc"] == [[4, 2], [1], []]
    assert batch.compacted_seeds["a:b:a"].tolist() == [[0, 0, 0], [1, 0, 0]]
    with pytest.raises(RuntimeError, match=r"seeds of type a:b cannot have shape \[2, 3\]"):
        batches(items({"a:b": links}).sample_neighbor(timed_ring(True), [0]))


class OwnSampler(gb.SubgraphSampler):
    def __init__(self, datapipe, graph, keeps_ids=True):
        super().__init__(datapipe)
        self.sampler, self.keeps_ids = graph.sample_neighbors, keeps_ids

    def sample_subgraphs(self, seeds, times):
        found = self.sampler(seeds, torch.tensor([3]))
        nodes, cscs = gb.unique_and_compact_csc_formats(found.sampled_csc, seeds)
        return nodes, [gb.SampledSubgraphImpl(cscs, seeds, nodes, found.original_edge_ids if self.keeps_ids else None)]


SAMPLERS = {
    "neighbours": lambda pipe, graph: pipe.sample_neighbor(graph, [3, 3]),
    "all neighbours": lambda pipe, graph: pipe.sample_neighbor(graph, [-1]),
    "LABOR": lambda pipe, graph: pipe.sample_layer_neighbor(graph, [3, 3]),
    "repeated nodes": lambda pipe, graph: pipe.sample_neighbor(graph, [3, 3], deduplicate=False),
    "in_subgraph": lambda pipe, graph: pipe.sample_in_subgraph(graph),
    "temporal": lambda pipe, graph: pipe.transform(at_time_1).temporal_sample_neighbor(graph, [3, 3]),
    "one's own": OwnSampler,
}


def at_time_1(batch):
    batch.timestamp = dgl.utils.recursive_apply(batch.seeds, torch.ones_like)
    return batch


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("name", "ids", "cause"),
    [("d", [0], r"keys among \['a', 'b', 'c'\]"), ("a", [9], "holds 9"), ("b", [-1], "holds -1")],
)
def test_a_typed_seed_that_does_not_exist_is_named(device, sampler, name, ids, cause):
    with pytest.raises(RuntimeError, match=cause):
        batches(SAMPLERS[sampler](items({name: torch.tensor(ids)}).copy_to(device), timed_ring(True).to(device)))


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "one's own"])
def test_seeds_of_one_type_give_blocks(place, sampler):
    (batch,) = batches(SAMPLERS[sampler](items({"a": torch.tensor([0, 4])}).copy_to(place), timed_ring(True).to(place)))
    block = batch.blocks[-1]
    assert [block.num_dst_nodes(name) for name in "abc"] == [2, 0, 0]
    assert [block.num_edges(name) for name in "rst"] == [0, 2, 0]


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "one's own"])
def test_each_copy_of_a_repeated_seed_gets_its_edges(place, sampler):
    (batch,) = batches(SAMPLERS[sampler](items(torch.tensor([3, 3, 5])).copy_to(place), timed_ring(False).to(place)))
    src, dst = batch.blocks[-1].edges()
    assert (batch.sampled_subgraphs[-1].original_row_node_ids[src].tolist(), dst.tolist()) == ([4, 4, 6], [0, 1, 2])


def test_a_graph_without_edges_converts_and_gives_empty_blocks():
    graph = gb.from_dglgraph(dgl.graph(([], []), num_nodes=3), True)
    (block,) = batches(items(torch.tensor([2])).sample_neighbor(graph, [2]))[0].blocks
    assert (block.num_dst_nodes(), block.num_edges()) == (1, 0)


def test_reverse_edges_are_excluded_by_tuples_too_and_short_names_are_refused(place):
    u, v = torch.tensor([0, 1]), torch.tensor([1, 0])
    graph = converted(dgl.heterograph({("a", "r", "b"): (u, v), ("b", "s", "a"): (v, u)})).to(place)
    pipe = items({"a:r:b": torch.tensor([[0, 1]])}).copy_to(place).sample_neighbor(graph, [-1])
    for mapping, left in (({}, 1), ({"a:r:b": "b:s:a"}, 0), ({("a", "r", "b"): ("b", "s", "a")}, 0)):
        assert batches(pipe.exclude_seed_edges(True, mapping))[0].blocks[0].num_edges("s") == left
    with pytest.raises(RuntimeError, match="source:relation:destination, not 'r'"):
        batches(pipe.exclude_seed_edges(True, {"r": "s"}))


def ends_by_place(graph):
    """(edges, 2): each edge's two nodes, numbered within their types."""
    ends = torch.stack([graph.indices, gb.expand_indptr(graph.csc_indptr, torch.int64)], 1)
    offsets = graph.node_type_offset
    return ends if offsets is None else ends - offsets[torch.bucketize(ends, offsets, right=True) - 1]


def assert_features_are_ends(batch):
    for subgraph, features in zip(batch.sampled_subgraphs, batch.edge_features, strict=True):
        for etype, csc in by_type(subgraph.sampled_csc, "_N:_E:_N").items():
            source, _, destination = etype.split(":")
            sources = by_type(subgraph.original_row_node_ids, "_N")[source][csc.indices]
            rows = by_type(subgraph.original_column_node_ids, "_N")[destination].cpu()
            expected = torch.stack([sources.cpu(), rows.repeat_interleave(csc.indptr.diff().cpu())], 1)
            assert features["ends" if source == "_N" else (etype, "ends")].tolist() == expected.tolist()


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("tables", ["untyped", "by type", "over all types"])
def test_without_original_ids_edge_features_go_by_place(device, sampler, tables):
    g = random_graph() if tables == "untyped" else typed_graph()
    graph = gb.from_dglgraph(g, g.is_homogeneous)
    ends, seeds, names = ends_by_place(graph), torch.tensor([3, 0, 7]), ["ends"]
    rows = {None: ends}
    if tables != "untyped":
        numbers, seeds = graph.edge_type_to_id, {"user": seeds, "item": seeds}
        rows = {etype: ends[graph.type_per_edge == n] if tables == "by type" else ends for etype, n in numbers.items()}
        names = dict.fromkeys(numbers, names)
    store = {("edge", etype, "ends"): gb.TorchBasedFeature(table.to(device)) for etype, table in rows.items()}
    pipe = SAMPLERS[sampler](items(seeds).copy_to(device), graph.to(device))
    (batch,) = batches(pipe.fetch_feature(gb.BasicFeatureStore(store), None, names))
    assert_features_are_ends(batch)


@pytest.mark.parametrize("then", ["nothing", "exclusion", "a copy"])
def test_places_from_a_stage_without_a_graph_read_only_a_table_of_all_types(then):
    graph = gb.from_dglgraph(typed_graph())
    ends, etype = ends_by_place(graph), "user:buys:item"

    def sample(batch):
        found = graph.in_subgraph(batch.seeds)
        batch.sampled_subgraphs = [found.exclude_edges({etype: ends[:1]}) if then == "exclusion" else found]
        return batch.to("cpu") if then == "a copy" else batch

    def fetched(table):
        store = gb.BasicFeatureStore({("edge", etype, "ends"): gb.TorchBasedFeature(table)})
        pipe = items({"item": torch.arange(3)}).transform(sample)
        return batches(pipe.fetch_feature(store, None, {etype: ["ends"]}))[0]

    sources = (batch := fetched(ends)).sampled_subgraphs[0].sampled_csc[etype].indices.tolist()
    assert sources and batch.edge_features[0][etype, "ends"][:, 0].tolist() == sources
    with pytest.raises(RuntimeError, match="needs edge ids: make the graph with include_original_edge_id"):
        fetched(ends[graph.type_per_edge == graph.edge_type_to_id[etype]])


def test_places_survive_exclusion_and_workers_and_reach_the_blocks(device):
    graph = gb.from_dglgraph(random_graph(), True)
    ends = ends_by_place(graph)
    store = gb.BasicFeatureStore({("edge", None, "ends"): gb.TorchBasedFeature(ends)})
    pipe = items(ends[::20]).sample_neighbor(graph, [-1, -1]).exclude_seed_edges().fetch_feature(store, None, ["ends"])
    (batch,) = batches(pipe.copy_to(device), num_workers=1)
    assert_features_are_ends(batch)
    assert ends[batch.blocks[1].edata[dgl.EID].cpu()].tolist() == batch.edge_features[1]["ends"].tolist()


def test_a_sampler_that_drops_the_edge_ids_is_named():
    pipe = OwnSampler(items(torch.tensor([0])), timed_ring(False), keeps_ids=False)
    with pytest.raises(RuntimeError, match="need the subgraphs' original_edge_ids"):
        batches(pipe.fetch_feature(gb.BasicFeatureStore({}), None, ["w"]))


def test_a_legacy_data_set_keeps_its_edge_features_on_their_edges():
    g = random_graph()
    g.edata["ends"], g.ndata["label"] = torch.stack(g.edges(), 1), torch.zeros(30)
    for split in ("train", "val", "test"):
        g.ndata[f"{split}_mask"] = torch.ones(30, dtype=torch.bool)

    class Legacy(dgl.data.DGLDataset):
        num_classes = 1

        def process(self):
            pass

        def __getitem__(self, _):
            return g

        def __len__(self):
            return 1

    dataset = gb.LegacyDataset(Legacy("legacy"))
    pipe = items(torch.arange(5)).sample_neighbor(dataset.graph, [-1]).fetch_feature(dataset.feature, None, ["ends"])
    assert_features_are_ends(*batches(pipe))
