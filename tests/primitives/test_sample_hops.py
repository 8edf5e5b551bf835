import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_hip_ops import ops
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.id_table import id_table
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.primitives.sample_hops import launch, plan, reference, sample_subgraph
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, SubgraphRule
from dgl_hip_ops.sampling import hops
from dgl_hip_ops.sampling.neighbors import Rule
from tests.support import laws
from tests.support.graphs import ID_DTYPES, SEEDS, random_edges
from tests.support.host_driver import HostDriver
from tests.support.variants import WEIGHT_TYPES, combinations


def variants(tuning):
    stored = combinations(table_key_t=("u32", "u64"), weight_t=WEIGHT_TYPES, STORES_PICKS=1, OUTPUTS=launch.OUTPUTS)
    return stored + combinations(table_key_t=("u32", "u64"), weight_t="float", STORES_PICKS=0, OUTPUTS=launch.OUTPUTS)


SCHEMAS = st.sampled_from([(((0, 0),), [60]), (((1, 0), (0, 0), (0, 1), (1, 0), (2, 2)), [50, 9, 4, 3])])


def random_graph(ends, counts, sizes, dtype, device):
    coos = [
        random_edges(size, counts[s], counts[d], "skewed", dtype) for (s, d), size in zip(ends, sizes, strict=False)
    ]
    return Graph.from_coos(ends, counts, [(coo.rows.to(device), coo.cols.to(device)) for coo in coos])


def as_lists(sample):
    return (
        [ids.tolist() for ids in sample.nodes],
        sample.node_counts,
        [ids.tolist() for ids in sample.earlier_nodes],
        [[[ids.tolist() for ids in part] for part in hop] for hop in sample.edges],
    )


def no_fallback(*arguments):
    raise AssertionError("the sample was not fused")


def force_layout(patch, redraws, hashed, seed):
    """Forbids the reference, and chooses ways that only large graphs take."""
    patch.setattr(reference, "sample_hops", no_fallback)
    patch.setattr(reference, "sample_subgraph", no_fallback)
    patch.setattr(launch, "_plans", {})
    if redraws:
        lay_out = plan.lay_out
        patch.setattr(plan, "lay_out", lambda *given: lay_out(*given)._replace(stores_picks=False))
    if hashed:
        patch.setattr(plan, "id_table", lambda tuning, ids, limit: id_table(tuning, ids, 2**33 if seed % 2 else 2**31))


@settings(max_examples=50)
@given(data=st.data(), schema=SCHEMAS, dtype=ID_DTYPES, flags=st.tuples(*[st.booleans()] * 5), seed=SEEDS)
def test_fused_is_the_same_as_hop_by_hop(kernel_device, data, schema, dtype, flags, seed):
    (ends, counts), (replace, has_weights, excludes, hashed, redraws) = schema, flags
    torch.manual_seed(seed)
    graph = random_graph(ends, counts, [900, 200, 0, 30, 8], dtype, kernel_device)
    choices = st.sampled_from([0, 1, 3, 9, 70] if has_weights else [-1, 0, 1, 3, 9, 70])
    fanouts = tuple(data.draw(st.lists(st.tuples(*[choices] * len(ends)), min_size=1, max_size=3)))
    seeds = [
        torch.randint(count, (data.draw(st.sampled_from([0, 1, 35])),)).to(kernel_device, dtype) if t != 1 else None
        for t, count in enumerate(counts)
    ]
    weights = [
        torch.randint(3, (r.num_edges,)).float().to(kernel_device) if has_weights and i != 1 else None
        for i, r in enumerate(graph.relations)
    ]
    excluded = [
        torch.randint(-5, 1000, (300,)).to(kernel_device, dtype) if excludes and i != 3 else None
        for i in range(len(ends))
    ]
    arguments = (graph, seeds, fanouts, Rule(DST, replace, weights, excluded))
    ops.seed(seed)
    expected = as_lists(hops.sample_hops(*arguments, fused=False))
    with pytest.MonkeyPatch.context() as patch:
        force_layout(patch, redraws and not has_weights, hashed, seed)
        ops.seed(seed)
        assert as_lists(hops.sample_hops(*arguments)) == expected


def subgraph_as_lists(sample):
    return [[ids.tolist() for ids in arrays] for arrays in sample]


@settings(max_examples=50)
@given(data=st.data(), schema=SCHEMAS, dtype=ID_DTYPES, flags=st.tuples(*[st.booleans()] * 5), seed=SEEDS)
def test_a_fused_subgraph_is_the_same_as_hop_by_hop(kernel_device, data, schema, dtype, flags, seed):
    (ends, counts), (replace, has_weights, latest, hashed, redraws) = schema, flags
    torch.manual_seed(seed)
    graph = hops.as_relations(random_graph(ends, counts, [300, 100, 0, 30, 8], dtype, kernel_device))
    kind, num_hops = data.draw(st.sampled_from(["shared", "disjoint", "edges", "nodes"])), data.draw(st.integers(1, 3))
    choices = st.sampled_from([0, 1, 3, 9] if has_weights else [-1, 0, 1, 3, 9])
    fanouts = [data.draw(choices) if num_hops < 3 else 2 for _ in range(num_hops * len(ends))]
    sizes = [0 if t == 1 else data.draw(st.sampled_from([0, 1, 7])) for t in range(len(counts))]
    seeds = [torch.randint(count, (size,)).to(kernel_device, dtype) for count, size in zip(counts, sizes, strict=True)]
    weights = [torch.randint(3, ids.shape).float().to(kernel_device) if has_weights else None for ids in graph.indices]
    # Both ways bisect alike, so the rows need not ascend in time.
    lengths = [counts[source] for source, _ in ends] if kind == "nodes" else list(map(len, graph.indices))
    times = [
        torch.randint(9, (length,)).to(kernel_device) if kind in ("edges", "nodes") and i != 1 else None
        for i, length in enumerate(lengths)
    ]
    first_owners = [] if kind == "shared" else [sum(sizes[t + 1 :]) for t in range(len(sizes))]
    subgraph = SubgraphRule(
        first_owners, torch.randint(9, (sum(sizes),)).to(kernel_device), times, kind == "nodes", latest
    )
    arguments = graph, seeds, HopRule(fanouts, replace, weights, [None] * len(ends), seed, 0), subgraph
    expected = subgraph_as_lists(reference.sample_subgraph(*arguments))
    with pytest.MonkeyPatch.context() as patch:
        force_layout(patch, redraws and not has_weights, hashed, seed)
        assert subgraph_as_lists(sample_subgraph(*arguments)) == expected


def test_more_outputs_than_one_launch_takes(kernel_device, monkeypatch):
    graph = random_graph(((0, 1), (1, 0)) * 8, [30, 20], [40] * 16, torch.int64, kernel_device)
    arguments = graph, [graph.arange(5), None], ((2,) * 16,) * 3, Rule(DST, False, [None] * 16, [None] * 16)
    expected = as_lists(hops.sample_hops(*arguments, fused=False))
    monkeypatch.setattr(reference, "sample_hops", no_fallback)
    ops.seed(0)
    assert as_lists(hops.sample_hops(*arguments)) == expected


def complete_graph(count, device):
    ids = torch.arange(count, device=device)
    return Graph.from_coos(((0, 0),), [count], [(ids.repeat(count), ids.repeat_interleave(count))])


UNIFORM = Rule(DST, False, [None], [None])


def test_hops_are_independent(device):
    sample = hops.sample_hops(
        complete_graph(4, device), [torch.zeros(1500, dtype=torch.int64, device=device)], ((1,), (1,)), UNIFORM
    )
    pairs = torch.stack([hop[0].edge_ids[:1500] for hop in sample.edges], 1)
    laws.assert_follows(laws.sequences(pairs, 2), laws.sequence_chances([1] * 4, 2))


def test_a_worst_case_too_large_to_reserve_goes_hop_by_hop(device, monkeypatch):
    monkeypatch.setattr(plan, "MAX_POSITIONS", 10)
    monkeypatch.setattr(launch, "_plans", {})
    sample = hops.sample_hops(complete_graph(5, device), [torch.tensor([3], device=device)], ((-1,), (-1,)), UNIFORM)
    assert (sample.nodes[0].tolist(), sample.node_counts) == ([3, 0, 1, 2, 4], [[1], [5], [5]])


def test_the_workspace_does_not_grow_with_the_graph():
    layouts = [layout_for(1, 10**n, 20 * 10**n, 20, [10] * 3) for n in (7, 8, 9)]
    assert len({layout.offsets[-1] for layout in layouts}) == 1


def layout_for(relations, num_nodes, num_edges, max_degree, fanouts):
    ids = [torch.empty(num_edges, dtype=torch.int64, device="meta")] * relations
    graph = Relations(
        ids, ids, ids, [len(ids[0])] * relations, [max_degree] * relations, *[[0] * relations] * 2, [num_nodes]
    )
    rule = HopRule(fanouts * relations, False, [None] * relations, [None] * relations, 0, 0)
    return plan.lay_out(HostDriver(32), graph, [1024], rule, None)


def test_the_workspace_follows_neither_the_longest_row_nor_the_number_of_relations():
    assert layout_for(1, 100_000, 500_000, 60_000, [-1]) is None
    assert layout_for(200, 100_000, 5000, 300, [10]).offsets[-1] * 8 < 2 << 20
    assert layout_for(100, 15_000, 3000, 5, [4, 4]).offsets[-1] * 8 < 1 << 20
    assert layout_for(1, 170_000, 1_200_000, 13_000, [10, 10, 10]).stores_picks


@pytest.mark.parametrize("seed", [-1, 5, 2**40])
def test_a_bad_seed_is_named(device, seed):
    with pytest.raises(ValueError, match=f"nodes holds {seed}"):
        hops.sample_hops(complete_graph(5, device), [torch.tensor([0, seed], device=device)], ((2,), (2,)), UNIFORM)


def test_a_bad_weight_in_a_later_hop_is_named(device):
    weights = torch.ones(25, device=device)
    weights[24] = -2
    with pytest.raises(ValueError, match=r"is -2\.0 for edge 24"):
        hops.sample_hops(
            complete_graph(5, device),
            [torch.tensor([0], device=device)],
            ((5,), (2,)),
            UNIFORM._replace(weights=[weights]),
        )
