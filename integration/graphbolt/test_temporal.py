"""Temporal sampling from GraphBolt's graph."""

import dgl.graphbolt as gb
import pytest
import torch

from integration.graphbolt.helpers import star_graph
from integration.helpers import assert_same, typed_graph
from tests.support import laws

ODD = [-torch.inf, -2.5, -0.0, 0.0, 1e-30, 2.0, 2.5, torch.inf, torch.nan]


def random_times(count, dtype):
    return (
        torch.tensor(ODD)[torch.randint(len(ODD), (count,))]
        if dtype.is_floating_point
        else torch.randint(-3, 4, (count,), dtype=dtype)
    )


@pytest.mark.parametrize("node_dtype", [None, torch.int64, torch.float32])
@pytest.mark.parametrize("edge_dtype", [None, torch.int32, torch.float32])
@pytest.mark.parametrize("seed_dtype", [torch.int64, torch.float32])
def test_whole_rows_have_just_the_earlier_edges_in_order(kernel_device, node_dtype, edge_dtype, seed_dtype):
    indptr, indices, seeds = torch.tensor([0, 30, 30, 31, 60]), torch.randint(4, (60,)), torch.randint(4, (20,))
    graph, limits = gb.fused_csc_sampling_graph(indptr, indices), random_times(20, seed_dtype)
    is_earlier = (indptr[seeds, None] <= torch.arange(60)) & (torch.arange(60) < indptr[seeds + 1, None])
    if node_dtype:
        graph.add_node_attribute("t", times := random_times(4, node_dtype))
        is_earlier &= times[indices] < limits[:, None]
    if edge_dtype:
        graph.add_edge_attribute("t", times := random_times(60, edge_dtype))
        is_earlier &= times < limits[:, None]
    arguments = seeds.to(kernel_device), limits.to(kernel_device), torch.tensor([-1]), False, None
    found = graph.to(kernel_device).temporal_sample_neighbors(*arguments, node_dtype and "t", edge_dtype and "t")
    assert found.sampled_csc.indptr.diff().tolist() == is_earlier.sum(1).tolist()
    assert found.sampled_csc.indices.tolist() == indices[is_earlier.nonzero()[:, 1]].tolist()


@pytest.mark.parametrize("is_pinned", [False, True])
def test_earlier_edges_are_drawn_by_weight(kernel_device, is_pinned):
    graph, seeds = star_graph([1.0, 9, 2, 0, 3]), torch.zeros(600, dtype=torch.int64, device=kernel_device)
    graph.add_edge_attribute("t", torch.tensor([3, 4, 1, 0, 2]))
    graph = graph.pin_memory_() if is_pinned else graph.to(kernel_device)
    found = graph.temporal_sample_neighbors(seeds, seeds + 4, torch.tensor([2]), False, "w", None, "t")
    laws.assert_follows(laws.subsets(found.sampled_csc.indices - 1, 2), laws.subset_chances([1, 0, 2, 0, 3], 2))


def test_bad_seeds_and_times_are_named(device):
    graph, seeds = star_graph([1.0, 1]), torch.tensor([3], device=device)
    graph.edge_attributes = {"t": torch.tensor([1, 2]), "wide": torch.ones(2, 2)}
    for name, message in (("t", "nodes holds 3"), ("wide", "one value for each of 2 edges")):
        with pytest.raises(RuntimeError, match=message):
            graph.to(device).temporal_sample_neighbors(seeds, seeds, torch.tensor([1]), edge_timestamp_attr_name=name)


def test_labor_gives_seeds_the_same_earlier_neighbours(kernel_device):
    graph, seeds = star_graph([1.0] * 40), torch.zeros(9, dtype=torch.int64)
    graph.add_edge_attribute("t", torch.arange(40).flip(0))
    pipe = gb.ItemSampler(gb.ItemSet((seeds, seeds + 20), names=("seeds", "timestamp")), batch_size=9)
    pipe = pipe.copy_to(kernel_device).temporal_sample_layer_neighbor(
        graph.to(kernel_device), [3], edge_timestamp_attr_name="t"
    )
    (first,), (second,) = ([batch.input_nodes.tolist() for batch in pipe] for _ in range(2))
    picked = [node for node in first if node]
    assert picked == picked[:3] * 9
    assert min(picked) > 20
    assert first != second


def test_labor_samples_typed_seeds_by_time(device):
    g = typed_graph()
    graph, seeds = gb.from_dglgraph(g), {"item": torch.arange(12, device=device)}
    graph.add_node_attribute("t", torch.arange(32) % 4)
    arguments = seeds, {"item": torch.full((12,), 2, device=device)}, torch.tensor([-1])
    plain, labor = (
        getattr(graph.to(device), name)(*arguments, node_timestamp_attr_name="t").sampled_csc
        for name in ("temporal_sample_neighbors", "temporal_sample_layer_neighbors")
    )
    assert len(labor["user:buys:item"].indices)
    assert_same(*({name: [csc.indptr, csc.indices] for name, csc in found.items()} for found in (labor, plain)))
