"""GraphBolt reads a graph's arrays in each sample, so it sees writes to them."""

import dgl.graphbolt as gb
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_hip_ops.primitives.sample_hops import reference
from dgl_hip_ops.sampling.typed_csc import schema
from integration.graphbolt.helpers import batches, items
from tests.support.device import tune
from tests.support.graphs import ID_DTYPES, SEEDS
from tests.support.writes import WRITES

ENDS = {"a:r:a": (0, 0), "a:s:b": (0, 1), "b:t:a": (1, 0), "b:u:a": (1, 0)}


@pytest.fixture
def as_if_large(monkeypatch, place):
    """No array is short enough to be compared with a copy, or to be checked in one piece."""
    tune(monkeypatch, place, compare_each_batch_up_to=0)
    monkeypatch.setattr(schema, "_EDGES_CHECKED_AT_ONCE", 16)


def strided(values, dtype, place):
    return torch.tensor(values, dtype=dtype).repeat_interleave(2).to(place)[::2]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_strided", [False, True])
@pytest.mark.parametrize("dtypes", [(torch.int64,) * 2, (torch.int32, torch.int64), (torch.int64, torch.int32)])
def test_a_sample_shows_a_write(kernel_device, place, as_if_large, dtypes, is_strided, write):
    arrays = strided([0, 1, 2, 3], dtypes[0], place), strided([1, 2, 0], dtypes[1], place)
    indptr, indices = arrays if is_strided else (ids.contiguous() for ids in arrays)
    graph, seeds = gb.fused_csc_sampling_graph(indptr, indices), torch.tensor([0], dtype=dtypes[1]).to(place)
    pipes = items(seeds).sample_neighbor(graph, [-1]), items(seeds).sample_layer_neighbor(graph, [2])
    for offsets, sources, found in (([0, 1, 2, 3], [1, 2, 0], [1]), ([0, 2, 2, 3], [2, 1, 0], [2, 1])):
        WRITES[write](indptr, offsets)
        WRITES[write](indices, sources)
        assert [batches(pipe)[0].input_nodes.tolist() for pipe in pipes] == [[0, *found]] * 2
        assert graph.sample_neighbors(seeds, torch.tensor([-1])).sampled_csc.indices.tolist() == found


def by_two_types(place, sources, kinds, fanouts):
    """Node 0's two edges, their types, and a pipeline that samples them."""
    indptr, indices, offsets, types = (torch.tensor(x).to(place) for x in ([0, 2, 2, 2], sources, [0, 3], kinds))
    graph = gb.fused_csc_sampling_graph(indptr, indices, offsets, types, {"n": 0}, {"n:r:n": 0, "n:s:n": 1})
    return indices, types, items({"n": torch.tensor([0]).to(place)}).sample_neighbor(graph, [torch.tensor(fanouts)])


@pytest.mark.parametrize("write", WRITES)
def test_a_sample_by_type_shows_a_write(kernel_device, place, as_if_large, write):
    indices, types, pipe = by_two_types(place, [1, 2], [0, 0], [0, 2])
    for sources, kinds, found in (([1, 2], [0, 0], []), ([2, 1], [0, 1], [1]), ([2, 1], [1, 1], [2, 1])):
        WRITES[write](indices, sources)
        WRITES[write](types, kinds)
        assert batches(pipe)[0].input_nodes["n"].tolist() == [0, *found]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(("fanouts", "limit"), [([0, 2], 2), ([2, 2], 0)])
def test_a_write_may_put_the_types_out_of_order(kernel_device, place, monkeypatch, fanouts, limit, write):
    tune(monkeypatch, place, compare_each_batch_up_to=limit)
    _, types, pipe = by_two_types(place, [1, 2], [0, 1], fanouts)
    for kinds, edge in (([0, 1], 1), ([1, 0], 0)):
        WRITES[write](types, kinds)
        assert batches(pipe)[0].sampled_subgraphs[0].original_edge_ids["n:s:n"].tolist() == [edge]


def random_typed_arrays(offsets, edges=60):
    """The four arrays of a graph with the edge types of ENDS, which ascend for each node."""
    types, offsets = torch.randint(len(ENDS), (edges,)), torch.tensor(offsets)
    ends = torch.tensor(list(ENDS.values()))[types].T
    src, dst = offsets[ends] + (torch.rand(2, edges) ** 2 * offsets.diff()[ends]).long()
    order = (dst * len(ENDS) + types).argsort()
    return torch.searchsorted(dst[order], torch.arange(offsets[-1] + 1)), src[order], offsets, types[order]


def typed_graph(arrays):
    return gb.fused_csc_sampling_graph(*arrays, {"a": 0, "b": 1}, {name: at for at, name in enumerate(ENDS)})


def sampler(graph, fanouts, device=None):
    """A function that gives the nodes and edges of the same draw, from the graph as it then is."""
    seeds = {name: torch.tensor([0, 2], dtype=graph.indices.dtype).to(device or graph.indices.device) for name in "ab"}
    pipe = items(seeds).sample_neighbor(graph, [torch.tensor(fanouts)] * 2)

    def sample():
        gb.seed(3)
        layers = batches(pipe)[0].sampled_subgraphs
        parts = [part for layer in layers for part in (layer.original_row_node_ids, layer.original_edge_ids)]
        return [{name: ids.tolist() for name, ids in part.items()} for part in parts]

    return sample


@given(
    seed=SEEDS,
    dtypes=st.tuples(
        ID_DTYPES, ID_DTYPES, ID_DTYPES, st.sampled_from([torch.uint8, torch.int16, torch.int32, torch.int64])
    ),
    fanouts=st.sampled_from([[2, 0, 1, 3], [-1] * 4, [-1], [2]]),
    offsets=st.sampled_from([[0, 7, 12], [0, 4, 12]]),
)
def test_a_rewritten_graph_samples_as_a_new_one(kernel_device, place, as_if_large, seed, dtypes, fanouts, offsets):
    torch.manual_seed(seed)
    old, new = random_typed_arrays([0, 7, 12]), random_typed_arrays(offsets)
    arrays = [ids.to(dtype).to(place) for ids, dtype in zip(old, dtypes, strict=True)]
    expected = [sampler(typed_graph(given), fanouts)() for given in (old, new)]
    sample = sampler(typed_graph(arrays), fanouts)
    assert sample() == expected[0]
    for ids, values in zip(arrays, new, strict=True):
        WRITES[".data"](ids, values)
    assert sample() == expected[1]


@pytest.mark.parametrize("entries_a_bisection", [0, 100])
def test_the_fused_kernels_agree_with_both_ways_of_the_reference(kernel_device, monkeypatch, entries_a_bisection):
    monkeypatch.setattr(reference, "_ENTRIES_A_BISECTION", entries_a_bisection)
    arrays = random_typed_arrays([0, 7, 12])
    expected = sampler(typed_graph(arrays), [2, 0, 1, -1])()
    monkeypatch.delattr(reference, "sample_hops")
    assert sampler(typed_graph([ids.to(kernel_device) for ids in arrays]), [2, 0, 1, -1])() == expected


@pytest.mark.gpu
def test_a_pinned_graph_is_read_in_place(device, monkeypatch):
    tune(monkeypatch, torch.device("cpu"), compare_each_batch_up_to=0)
    old, new = random_typed_arrays([0, 7, 12]), random_typed_arrays([0, 7, 12])
    expected = [sampler(typed_graph(given), [2, 0, 1, 3])() for given in (old, new)]
    graph = typed_graph([old[0], old[1].int(), old[2], old[3].byte()]).pin_memory_()
    sample = sampler(graph, [2, 0, 1, 3], device)
    assert sample() == expected[0]
    for ids, values in zip(
        (graph.csc_indptr, graph.indices, graph.node_type_offset, graph.type_per_edge), new, strict=True
    ):
        WRITES["NumPy"](ids, values)
    assert sample() == expected[1]


@pytest.mark.parametrize("fanouts", [[-1] * 4, [100]])
@pytest.mark.parametrize(
    ("array", "value", "cause"),
    [(1, 99, "indices holds 99"), (1, 11, "leads from a node of type b"), (3, 9, "holds 9")],
)
def test_an_uncounted_write_that_breaks_a_typed_graph_is_named(
    kernel_device, place, as_if_large, array, value, cause, fanouts
):
    arrays = [torch.tensor(x).to(place) for x in ([0] + [1] * 12, [3], [0, 7, 12], [0])]
    sample = sampler(typed_graph(arrays), fanouts)
    sample()
    WRITES[".data"](arrays[array], [value])
    with pytest.raises(RuntimeError, match=cause):
        sample()


def test_a_write_that_breaks_the_graph_is_named(place):
    graph = gb.fused_csc_sampling_graph(torch.tensor([0, 1, 2]).to(place), torch.tensor([1, 0]).to(place))
    pipe = items(torch.tensor([0]).to(place)).sample_neighbor(graph, [1])
    graph.indices[0] = 7
    for _ in range(2):
        with pytest.raises(RuntimeError, match="indices holds 7"):
            batches(pipe)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("domain", ["node", "edge"])
def test_a_temporal_sample_shows_a_write_or_new_times(place, domain, write):
    indptr, indices, times, seeds = (torch.tensor(x).to(place) for x in ([0, 3, 3, 3], [0, 1, 2], [9, 1, 9], [0]))
    graph = gb.fused_csc_sampling_graph(indptr, indices, **{f"{domain}_attributes": {"t": times}})

    def earlier():
        names = {f"{domain}_timestamp_attr_name": "t"}
        return graph.temporal_sample_neighbors(
            seeds, seeds + 5, torch.tensor([-1]), **names
        ).sampled_csc.indices.tolist()

    assert earlier() == [1]
    WRITES[write](times, [4, 5, 0])
    assert earlier() == [0, 2]
    setattr(graph, f"{domain}_attributes", {"t": torch.tensor([9, 9, 1]).to(place)})
    assert earlier() == [2]
    WRITES[write](indices, [2, 1, 2])
    assert earlier() == ([2, 2] if domain == "node" else [2])
    WRITES[write](indptr, [0, 2, 3, 3])
    assert earlier() == ([2] if domain == "node" else [])


@pytest.mark.parametrize("write", WRITES)
def test_a_types_own_table_follows_a_write_within_an_epoch(place, as_if_large, write):
    arrays = [torch.tensor(x).to(place) for x in ([0, 3, 6], [0, 1, 1, 0, 0, 1], [0, 2], [0, 1, 1, 0, 0, 1])]
    graph = gb.fused_csc_sampling_graph(*arrays, {"n": 0}, {"n:r:n": 0, "n:s:n": 1})
    store = gb.BasicFeatureStore({("edge", "n:s:n", "w"): gb.TorchBasedFeature(torch.arange(3.0)[:, None].to(place))})
    pipe = items({"n": torch.tensor([1, 1]).to(place)}, 1).sample_neighbor(graph, [-1])
    epoch = iter(pipe.fetch_feature(store, None, {"n:s:n": ["w"]}, overlap_fetch=False))
    for types, rows in (([0, 1, 1, 0, 0, 1], [2]), ([0, 0, 1, 0, 1, 1], [1, 2])):
        WRITES[write](arrays[3], types)
        assert next(epoch).edge_features[0]["n:s:n", "w"].flatten().tolist() == rows
