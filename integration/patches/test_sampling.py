"""dgl.sampling on a GPU graph: results, laws, and the input that crashes or misleads stock DGL."""

import itertools
import math

import dgl
import numpy as np
import pytest
import torch
from dgl.sampling import random_walk, sample_etype_neighbors, sample_labors, sample_neighbors, select_topk

from integration.helpers import assert_same, random_graph, star, typed_graph
from tests.support import laws


def eids(frontier):
    return frontier.edata[dgl.EID].tolist()


def weighted_star(weights, device, dtype=torch.float32):
    g = star(len(weights), device)
    g.edata["w"] = torch.tensor(weights, dtype=dtype).to(device)
    return g


def zeros(count, g):
    return torch.zeros(count, dtype=g.idtype).to(g.device)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("formats", [["coo"], ["csr", "csc"]])
@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_whole_frontier_is_the_incident_subgraph(kernel_device, idtype, formats, direction):
    g, seeds = random_graph(idtype=idtype), [7, 1, 1, 20]
    g.edata[dgl.EID] = torch.zeros(200)
    g.create_formats_()
    frontier = sample_neighbors(g.to(kernel_device).formats(formats), seeds, -1, direction, replace=True)
    assert_same(frontier, getattr(g, f"{direction}_subgraph")(seeds), kernel_device)
    assert frontier.formats()["created"] == ["coo"]


def test_seeds_in_any_form(kernel_device):
    g = star(3, kernel_device)
    for seeds in (0, [0], np.array([0], dtype=np.int32), torch.tensor(0).to(g.device), g.nodes()[::2], {"_N": [0]}):
        assert eids(sample_neighbors(g, seeds, 5)) == [0, 1, 2]
    for seeds in ([], zeros(0, g)):
        assert eids(sample_neighbors(g, seeds, 5)) == []
    assert eids(sample_neighbors(dgl.graph(([], [])).to(g.device), [], 5)) == []


@pytest.mark.parametrize(("fanout", "count"), [(0, 0), (2.9, 2), (2**31, 3), (2**32, 3), (2**32 + 1, 3), (2**70, 3)])
def test_unusual_fanouts(kernel_device, fanout, count):
    assert sample_neighbors(star(3, kernel_device, torch.int32), [0], fanout).num_edges() == count


def test_seeds_without_neighbours_and_repeated_seeds(kernel_device):
    assert eids(sample_neighbors(star(1, kernel_device), [0, 1], 3, replace=True)) == [0, 0, 0]
    block = dgl.to_block(sample_neighbors(star(2, kernel_device), [0, 0], -1), [0, 0])
    assert (block.num_dst_nodes(), block.num_edges()) == (2, 4)


def test_each_of_two_edges_is_picked_as_often_from_call_to_call(device):
    g = star(2, device)
    laws.assert_follows([tuple(eids(sample_neighbors(g, [0], 1))) for _ in range(300)], {(0,): 0.5, (1,): 0.5})


def test_features_are_copied_only_if_asked(device):
    frontier = sample_neighbors(
        random_graph().to(device), [0], 2, copy_ndata=False, copy_edata=False, output_device="cpu"
    )
    assert (len(frontier.ndata), len(frontier.edata), frontier.device.type) == (0, 0, "cpu")


def test_exclusion_comes_after_the_pick_and_changes_no_input(kernel_device):
    g, excluded = star(4, kernel_device), torch.tensor([99, 3, 0, -1], device=kernel_device)
    for given in (excluded, {"_E": excluded}, {("_N", "_E", "_N"): excluded.cpu()}):
        assert eids(sample_neighbors(g, [0], -1, exclude_edges=given)) == [1, 2]
    assert excluded.tolist() == [99, 3, 0, -1]
    assert 400 < sample_neighbors(g, zeros(1000, g), 1, exclude_edges=excluded).num_edges() < 600


def test_dgl_seed_repeats_samples_and_torchs_does_not(device):
    def two_samples(seed):
        seed(7)
        return [eids(sample_neighbors(star(1000, device), [0], 5)) for _ in range(2)]

    first, second = two_samples(dgl.seed)
    assert first != second
    assert two_samples(dgl.seed) == [first, second] != two_samples(torch.manual_seed)


@pytest.mark.parametrize("fanout", [2, -1])
@pytest.mark.parametrize("replace", [False, True])
def test_zero_weights_are_never_picked(kernel_device, fanout, replace):
    assert set(
        eids(sample_neighbors(weighted_star([0, 2, 0], kernel_device), [0], fanout, prob="w", replace=replace))
    ) == {1}
    assert eids(sample_neighbors(weighted_star([0, 0, 0], kernel_device), [0], fanout, prob="w", replace=replace)) == []


def test_weights_in_any_form(kernel_device):
    g, weights = star(3, kernel_device), torch.tensor([1.0, 0, 1], device=kernel_device)
    strided = torch.stack([weights, 1 - weights], 1)[:, 0]
    for given in (
        weights[:, None],
        strided,
        weights.clone().requires_grad_(),
        weights.bool(),
        weights.half(),
        weights.to(torch.int8),
    ):
        g.edata["w"] = given
        assert eids(sample_neighbors(g, [0], 3, prob="w")) == eids(sample_neighbors(g, [0], 3, prob=[given])) == [0, 2]


@pytest.mark.parametrize("direction", ["in", "out"])
def test_laws_through_dgl(device, direction):
    g = weighted_star([1, 2, 3, 4, 10], device)
    g = g if direction == "in" else dgl.reverse(g, copy_edata=True)
    for prob, chances in (
        (None, laws.equally(itertools.combinations(range(5), 2))),
        ("w", laws.subset_chances([1, 2, 3, 4, 10], 2)),
    ):
        laws.assert_follows(
            laws.subsets(sample_neighbors(g, zeros(4000, g), 2, direction, prob).edata[dgl.EID], 2), chances
        )


def three_types(device, idtype):
    """2, 3 and 0 edges into node 0."""
    ends = {
        ("n", name, "n"): (list(range(1, count + 1)), [0] * count) for name, count in zip("abc", (2, 3, 0), strict=True)
    }
    return dgl.heterograph(ends, idtype=idtype).to(device)


@pytest.mark.parametrize(
    ("fanouts", "counts"), [([1, -1, 2], [1, 3, 0]), ([0, 1, 1], [0, 1, 0]), ([0, 0, 0], [0, 0, 0])]
)
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_a_fanout_for_each_type(kernel_device, fanouts, counts, idtype):
    g = three_types(kernel_device, idtype)
    by_name, seeds = dict(zip("abc", fanouts, strict=True)), zeros(1, g)
    frontier = sample_neighbors(g, seeds, by_name)
    for result in (frontier, dgl.to_block(frontier, seeds), sample_neighbors(g.cpu().pin_memory_(), seeds, by_name)):
        found = [result.edges[name].data[dgl.EID] for name in "abc"]
        assert [(len(ids), ids.dtype, ids.device) for ids in found] == [
            (count, idtype, kernel_device) for count in counts
        ]
    for offsets in ([0, 2, 5], [0, 2, 5, 5]):
        flat = sample_etype_neighbors(dgl.to_homogeneous(g), seeds, offsets, torch.tensor(fanouts), etype_sorted=True)
        assert (flat.edata[dgl.ETYPE].bincount(minlength=3).tolist(), flat.edata[dgl.EID].dtype) == (counts, idtype)


def test_relations_draw_independently_and_may_lack_the_weights(device):
    g = three_types(device, torch.int64)
    g.edges["b"].data["w"] = torch.tensor([1.0, 0, 3], device=device)
    chances = {(a, b): 0.5 * chance for a in (0, 1) for b, chance in ((0, 0.25), (2, 0.75))}
    frontier = sample_neighbors(g, zeros(1000, g), 1, prob="w")
    laws.assert_follows(zip(*(frontier.edges[name].data[dgl.EID].tolist() for name in "ab"), strict=True), chances)
    for prob in ([None, g.edges["b"].data["w"], None], [torch.ones(2).double(), torch.tensor([1, 0, 3]).byte()]):
        flat = sample_etype_neighbors(
            dgl.to_homogeneous(g), zeros(1000, g), [0, 2, 5], torch.tensor([1, 1, 1]), prob=prob
        )
        laws.assert_follows([(a, b - 2) for a, b in laws.sequences(flat.edata[dgl.EID], 2)], chances)


@pytest.mark.parametrize("options", [{}, {"ascending": True, "edge_dir": "out"}, {"nodes": {"item": [5, 0, 5]}}])
@pytest.mark.parametrize("k", [0, 2, -1])
def test_top_k_matches_stock(device, k, options):
    g = typed_graph().edge_type_subgraph(["buys", "sold", "like"])
    assert_same(select_topk(g.to(device), k, "w", **options), select_topk(g, k, "w", **options), device)


def test_top_k_ties_nan_and_wide_integers(device):
    g = weighted_star([math.nan, -1, math.inf, 0, 0, -math.inf], device)
    assert eids(select_topk(g, -1, "w", [0])) == [2, 3, 4, 1, 5, 0]
    assert eids(select_topk(g.int(), 2**31, "w", [0], ascending=True)) == [5, 1, 3, 4, 2, 0]
    assert eids(select_topk(weighted_star([2**60, 2**60 + 1], device, torch.int64), 1, "w", [0])) == [1]


def test_walks_follow_a_metapath_and_its_weights(kernel_device):
    g = typed_graph(torch.int32).to(kernel_device)
    g.edges["buys"].data["w"][::2] = 0
    path = ["buys", "like", "sold"] * 2
    nodes, edges, types = random_walk(g, list(range(20)) * 5, metapath=path, prob="w", return_eids=True)
    assert types.tolist() == [1, 0, 0, 1, 0, 0, 1]
    for step, etype in enumerate(path):
        going = edges[:, step] >= 0
        assert_same(g.find_edges(edges[going, step], etype), (nodes[going, step], nodes[going, step + 1]))
        assert (g.edges[etype].data["w"][edges[going, step]] > 0).all()
        assert (nodes[~going, step + 1 :] == -1).all()
    assert (edges[:, -1] >= 0).any()


def test_the_law_of_walks_with_restart(kernel_device):
    g = dgl.graph(([0, 0, 1, 1], [0, 1, 0, 1])).to(kernel_device)
    g.edata["w"] = torch.tensor([1e-30, 3e-30, 1e30, 1e30], device=kernel_device)
    for prob, to_one in ((None, 0.5), ("w", 0.75)):
        nodes, _ = random_walk(g, zeros(3000, g), length=2, prob=prob, restart_prob=torch.tensor([0, 0.2]))
        chances = {
            (0, -1): 0.2,
            (0, 0): 0.8 * (1 - to_one),
            (0, 1): 0.8 * to_one,
            (1, -1): 0.2,
            (1, 0): 0.4,
            (1, 1): 0.4,
        }
        laws.assert_follows(
            laws.sequences(nodes[:, 1:], 2),
            {pair: chance * (to_one if pair[0] else 1 - to_one) for pair, chance in chances.items()},
        )
    assert (random_walk(g, [0, 1], length=3, restart_prob=1.0)[0][:, 1:] == -1).all()


@pytest.mark.parametrize(
    "options", [{}, {"prob": "w"}, {"importance_sampling": 1}, {"importance_sampling": -1, "prob": "w"}]
)
def test_labor_keeps_each_edge_as_often_as_stock(device, options):
    one, weights, copies = random_graph(12, 90), torch.rand(90) + 0.1, 2000
    indptr, indices, _ = dgl.batch([one] * copies).adj_tensors("csc")  # stock reads weights by position in the CSC
    g = dgl.graph(("csc", (indptr, indices, [])))
    g.edata["w"] = weights.repeat(copies)

    def kept(graph):
        found = sample_labors(graph, graph.nodes().view(copies, 12)[:, :4].flatten(), 3, **options)
        return (found[0].edata[dgl.EID].cpu() % 90).bincount(minlength=90) / copies, found

    (ours, (frontier, (importances,))), (theirs, _) = kept(g.to(device)), kept(g)
    assert ((ours - theirs).abs() <= 4.5 * (theirs * (1 - theirs) * 2 / copies).sqrt() + 0.005).all()
    assert len(importances) == (frontier.num_edges() if options else 0)
    assert not options or importances.mean().item() == pytest.approx(1)


def test_labor_seeds_share_their_draws(device):
    ends = torch.cartesian_prod(torch.arange(2, 202), torch.arange(2)).unbind(1)
    src, dst = sample_labors(dgl.graph(ends).to(device), [0, 1], 20)[0].edges()
    assert 5 < len(src) / 2 < 40
    assert src[dst == 0].tolist() == src[dst == 1].tolist()


def test_negative_pairs_are_uniform_over_the_non_edges(kernel_device):
    g = dgl.graph(([0, 1, 2, 2], [1, 2, 0, 1])).to(kernel_device)
    pairs = torch.stack(g.global_uniform_negative_sampling(600, exclude_self_loops=False, replace=True), 1)
    laws.assert_follows(laws.sequences(pairs, 2), laws.equally([(0, 0), (1, 1), (2, 2), (0, 2), (1, 0)]))
    assert len(pairs) == 600
    assert sorted(laws.sequences(torch.stack(g.global_uniform_negative_sampling(50), 1), 2)) == [(0, 2), (1, 0)]


def by_type(g, nodes=(0,), offsets=(0, 1), fanouts=(1, 1), **options):
    return sample_etype_neighbors(g, list(nodes), list(offsets), torch.tensor(fanouts, dtype=torch.int64), **options)


def with_weights(g, weights):
    g.edata["w"] = torch.tensor(weights).to(g.device)
    return g


BAD_CALLS = [
    (lambda g: sample_neighbors(g, [3], 1), "nodes holds 3"),
    (lambda g: sample_neighbors(g.formats("coo"), [-1], 1), "nodes holds -1"),
    (lambda g: sample_neighbors(g.int(), np.array([2**32 + 1]), 1), "4294967297, which does not fit"),
    (lambda g: sample_neighbors(g, g.nodes().int(), 1), "nodes must be torch.int64"),
    (lambda g: sample_neighbors(g, g.nodes().cpu(), 1), "nodes must be on"),
    (lambda g: sample_neighbors(g, [[0]], 1), "one-dimensional"),
    (lambda g: sample_neighbors(g, {"nobody": [0]}, 1), "'nobody'"),
    (lambda g: sample_neighbors(g, [0], -2), "fanout must be -1 or more, but is -2"),
    (lambda g: sample_neighbors(g, [0], 2**31, replace=True), "2147483648 with replacement"),
    (lambda g: sample_neighbors(g, [0], {}), "each of 1 edge types"),
    (lambda g: sample_neighbors(g, [0], {"other": 1}), '"other" does not exist'),
    (lambda g: sample_neighbors(g, [0], 1, "both"), "edge_dir .* 'both'"),
    (lambda g: sample_neighbors(g.formats("csr"), [0], 1), "in-edges needs the csc or coo format"),
    (lambda g: sample_neighbors(g.formats("csc"), [0], 1, "out"), "out-edges needs the csr or coo format"),
    (lambda g: sample_neighbors(with_weights(g, [1.0, -1]), [0], 1, prob="w"), "is -1.0 for edge 1"),
    (lambda g: sample_neighbors(with_weights(g, [math.nan] * 2), [0], 1, prob="w"), "is nan for edge 0"),
    (lambda g: sample_neighbors(with_weights(g, [1, math.inf]), [0], 1, prob="w", replace=True), "is inf for edge 1"),
    (lambda g: sample_neighbors(with_weights(g, [1, 1]), [0], 1, prob="w"), "but is torch.int64"),
    (lambda g: sample_neighbors(with_weights(g, [[1.0, 1], [1, 1]]), [0], 1, prob="w"), r"shape \(2, 2\)"),
    (lambda g: sample_neighbors(g, [0], 1, prob=[torch.ones(1)]), "each of 2 edges"),
    (lambda g: sample_neighbors(g, [0], 1, prob=[torch.ones(3)]), "each of 2 edges"),
    (lambda g: sample_neighbors(g, [0], 1, prob="typo"), "'typo'"),
    (lambda g: sample_neighbors(g, [0], 1, prob=torch.ones(2)), "name of an edge feature"),
    (lambda g: sample_etype_neighbors(g, [0], [0], [1]), "int64 tensor"),
    (lambda g: by_type(g, fanouts=[1]), "none for type 1"),
    (lambda g: by_type(g, fanouts=[]), "empty"),
    (lambda g: by_type(g, fanouts=[1, -2]), "is -2"),
    (lambda g: by_type(g, fanouts=[1, 2**31], replace=True), "with replacement"),
    (lambda g: by_type(g, nodes=[3]), "nodes holds 3"),
    (lambda g: by_type(g, nodes=[-1]), "nodes holds -1"),
    (lambda g: by_type(g, offsets=[1, 2]), "start at 0"),
    (lambda g: by_type(g, offsets=[0, 2, 1]), "never decrease"),
    (lambda g: by_type(g, offsets=[0, 2], prob=[torch.ones(1), None]), "each of 2 edges"),
    (lambda g: select_topk(with_weights(g, [1.0, 2]), 1, "w", [3]), "nodes holds 3"),
    (lambda g: select_topk(with_weights(g, [1.0, 2]), -2, "w"), "k must be -1 or more"),
    (lambda g: select_topk(with_weights(g, [[1.0, 1], [1, 1]]), 1, "w"), r"shape \(2, 2\)"),
    (lambda g: select_topk(g, 1, "typo"), "'typo'"),
    (lambda g: random_walk(g, [3], length=1), "nodes holds 3"),
    (lambda g: random_walk(with_weights(g, [1.0, -1]), [2], length=1, prob="w"), "is -1.0 for edge 1"),
    (lambda g: random_walk(g, [1], length=1, prob="typo"), "'typo'"),
    (lambda g: random_walk(g, [1], length=2, restart_prob=torch.zeros(1)), "each of 2 steps"),
    (lambda g: sample_labors(g, [3], 1), "nodes holds 3"),
    (lambda g: sample_labors(with_weights(g, [1.0, math.nan]), [0], 1, prob="w"), "is nan for edge 1"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_bad_input_is_named_and_harmless(kernel_device, call, message):
    g = star(2, kernel_device)
    with pytest.raises(dgl.DGLError, match=message):
        call(g)
    assert eids(sample_neighbors(g, [0], 2)) == [0, 1]


def test_an_empty_dict_of_seeds(device):
    with pytest.raises(ValueError, match="empty dict"):
        sample_neighbors(star(1, device), {}, 1)
