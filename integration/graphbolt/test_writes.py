"""GraphBolt reads a graph's arrays in each sample, so it sees writes to them."""

import dgl.graphbolt as gb
import pytest
import torch

from dgl_hip_ops.runtime.tuning import tuning_for
from integration.graphbolt.helpers import batches, items
from tests.support.device import tune
from tests.support.writes import WRITES

# On a large graph, only the samplers that read the arrays in place see a write that torch does not count.
WRITES_AND_LIMITS = [*[(name, tuning_for("").compare_each_batch_up_to) for name in WRITES], ("in place", 0)]


@pytest.mark.parametrize(("write", "limit"), WRITES_AND_LIMITS)
@pytest.mark.parametrize("indptr_dtype", [torch.int64, torch.int32])
def test_a_sample_shows_a_write(kernel_device, place, monkeypatch, indptr_dtype, write, limit):
    tune(monkeypatch, place, compare_each_batch_up_to=limit)
    indptr, indices = torch.tensor([0, 1, 2, 3], dtype=indptr_dtype).to(place), torch.tensor([1, 2, 0]).to(place)
    graph, seeds = gb.fused_csc_sampling_graph(indptr, indices), torch.tensor([0]).to(place)
    pipe = items(seeds).sample_neighbor(graph, [-1])
    for offsets, sources, found in (([0, 1, 2, 3], [1, 2, 0], [1]), ([0, 2, 2, 3], [2, 1, 0], [2, 1])):
        WRITES[write](indptr, offsets)
        WRITES[write](indices, sources)
        assert batches(pipe)[0].input_nodes.tolist() == [0, *found]
        assert graph.sample_neighbors(seeds, torch.tensor([-1])).sampled_csc.indices.tolist() == found


@pytest.mark.parametrize(("write", "limit"), WRITES_AND_LIMITS)
def test_a_sample_by_type_shows_a_write(place, monkeypatch, write, limit):
    tune(monkeypatch, place, compare_each_batch_up_to=limit)
    indptr, indices, offsets, types = (torch.tensor(x).to(place) for x in ([0, 2, 2, 2], [1, 2], [0, 3], [0, 1]))
    graph = gb.fused_csc_sampling_graph(indptr, indices, offsets, types, {"n": 0}, {"n:r:n": 0, "n:s:n": 1})
    pipe = items({"n": torch.tensor([0]).to(place)}).sample_neighbor(graph, [torch.tensor([0, 2])])
    for sources, kinds, found in (([1, 2], [0, 1], [2]), ([2, 1], [0, 1], [1]), ([2, 1], [1, 1], [2, 1])):
        WRITES[write](indices, sources)
        WRITES[write](types, kinds)
        assert batches(pipe)[0].input_nodes["n"].tolist() == [0, *found]


def test_a_write_that_breaks_the_graph_is_named(place):
    graph = gb.fused_csc_sampling_graph(torch.tensor([0, 1, 2]).to(place), torch.tensor([1, 0]).to(place))
    pipe = items(torch.tensor([0]).to(place)).sample_neighbor(graph, [1])
    graph.indices[0] = 7
    for _ in range(2):
        with pytest.raises(RuntimeError, match="indices holds 7"):
            batches(pipe)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("domain", ["node", "edge"])
def test_a_temporal_sample_shows_a_write_or_new_times(place, monkeypatch, domain, write):
    tune(monkeypatch, place, compare_each_batch_up_to=0)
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
