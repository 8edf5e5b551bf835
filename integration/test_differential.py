"""Random sequences of mutations, queries and messages on typed graphs, step by step against stock DGL on the CPU.

A step takes a graph on either device and a generator of random numbers. Both sides get the same numbers.
"""

import copy
import random

import dgl
import dgl.function as fn
import pytest
import torch

from integration.helpers import assert_same

STEPS_A_SEQUENCE = 40
MUTATIONS, OBSERVATIONS = [], []


def mutation(step):
    """Returns the graph that the sequence goes on with."""
    MUTATIONS.append(step)
    return step


def observation(step):
    OBSERVATIONS.append(step)
    return step


def as_ids(g, values):
    return torch.tensor(values, dtype=g.idtype).to(g.device)


def some(g, rng, count, share=None):
    """Distinct ids below `count`, in random order: that share of them, or any number."""
    return as_ids(g, rng.sample(range(count), rng.randint(0, count) if share is None else int(count * share)))


def any_ids(g, rng, count, size):
    return as_ids(g, rng.choices(range(count), k=size if count else 0))


def pairs(g, rng, etype, size):
    counts = g.num_nodes(etype[0]), g.num_nodes(etype[2])
    return [any_ids(g, rng, count, size if all(counts) else 0) for count in counts]


def values(g, rng, *shape):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(g.device)


def by_edge_id(edges):
    """The order within a row depends on which format was made first, which DGL leaves open."""
    order = edges[2].argsort(stable=True)
    return [ids[order] for ids in edges]


@mutation
def set_features(g, rng):
    for name in g.ntypes:
        g.nodes[name].data["x"] = values(g, rng, g.num_nodes(name), 2, 3)
    for etype in g.canonical_etypes:
        g.edges[etype].data["w"] = values(g, rng, g.num_edges(etype), 2, 1)
    return g


@mutation
def add_nodes(g, rng):
    count = rng.randint(1, 4)
    g.add_nodes(count, {"x": values(g, rng, count, 2, 3)}, rng.choice(g.ntypes))
    return g


@mutation
def add_edges(g, rng):
    etype = rng.choice(g.canonical_etypes)
    src, dst = pairs(g, rng, etype, rng.randint(1, 20))
    g.add_edges(src, dst, {"w": values(g, rng, len(src), 2, 1)}, etype)
    return g


@mutation
def remove_edges(g, rng):
    etype = rng.choice(g.canonical_etypes)
    g.remove_edges(some(g, rng, g.num_edges(etype), rng.choice([0.2, 0.2, 1])), etype, store_ids=True)
    return g


@mutation
def remove_nodes(g, rng):
    name = rng.choice(g.ntypes)
    g.remove_nodes(some(g, rng, g.num_nodes(name), 0.2), name)
    return g


@mutation
def change_loops(g, rng):
    change = rng.choice([dgl.add_self_loop, dgl.remove_self_loop])
    return change(g, etype=rng.choice([etype for etype in g.canonical_etypes if etype[0] == etype[2]]))


@mutation
def node_subgraph(g, rng):
    # DGL orders the edges by source, so put them back in the order of their ids.
    part = g.subgraph({name: some(g, rng, g.num_nodes(name), 0.9) for name in g.ntypes})
    order = {etype: part.edges[etype].data[dgl.EID].argsort().to(g.idtype) for etype in g.canonical_etypes}
    return part.edge_subgraph(order, relabel_nodes=False, store_ids=False)


@mutation
def edge_subgraph(g, rng):
    kept = {etype: some(g, rng, g.num_edges(etype), 0.9) for etype in g.canonical_etypes}
    return g.edge_subgraph(kept, relabel_nodes=rng.random() < 0.5)


@mutation
def convert(g, rng):
    return rng.choice([dgl.DGLGraph.int, dgl.DGLGraph.long, copy.deepcopy, lambda g: g.reverse(copy_edata=True)])(g)


@mutation
def create_formats(g, rng):
    g.create_formats_()
    return g


@mutation
def batch_and_split(g, rng):
    batch = dgl.batch([g, g, g])
    return dgl.unbatch(batch)[1] if rng.random() < 0.5 else dgl.slice_batch(batch, 2)


@observation
def degrees_and_edges(g, rng):
    etype = rng.choice(g.canonical_etypes)
    src, dst = some(g, rng, g.num_nodes(etype[0])), some(g, rng, g.num_nodes(etype[2]))
    return [
        [g.in_degrees(etype=etype), g.out_degrees(etype=etype), g.in_degrees(dst, etype), g.out_degrees(src, etype)],
        [by_edge_id(g.in_edges(dst, "all", etype)), by_edge_id(g.out_edges(src, "all", etype))],
        g.adj_tensors(rng.choice(["csr", "csc"]), etype)[0],
    ]


@observation
def look_up_edges(g, rng):
    etype = rng.choice(g.canonical_etypes)
    found = g.find_edges(any_ids(g, rng, g.num_edges(etype), 1), etype)
    between = g.has_edges_between(*pairs(g, rng, etype, 12), etype)
    return found, between, by_edge_id(g.edge_ids(*found, return_uv=True, etype=etype))


def whole_block(g):
    return dgl.to_block(g, {name: g.nodes(name).flip(0) for name in g.ntypes})


@observation
def transform(g, rng):
    flatten = dgl.to_homogeneous if g.num_edges() else dgl.reverse  # DGL's Python cannot flatten no edges
    return rng.choice([flatten, dgl.to_simple, dgl.compact_graphs, whole_block])(g)


@observation
def neighbourhood(g, rng):
    nodes = {name: some(g, rng, g.num_nodes(name)) for name in g.ntypes}
    part = rng.choice([g.in_subgraph, g.out_subgraph, lambda nodes: g.sample_neighbors(nodes, -1)])(nodes)
    return [by_edge_id([*part.edges(etype=etype), part.edges[etype].data[dgl.EID]]) for etype in g.canonical_etypes]


def with_gradients(send):
    """Observes the features "y" that `send` leaves, and the gradients of new features "x" and "w"."""

    def step(g, rng):
        g = set_features(g.local_var(), rng)
        inputs = [frame[name] for frames, name in ((g._node_frames, "x"), (g._edge_frames, "w")) for frame in frames]
        for tensor in inputs:
            tensor.requires_grad_()
        send(g, rng)
        outputs = [frame["y"] for frame in g._node_frames + g._edge_frames if "y" in frame]
        # Every input takes part, so that none is without a gradient.
        loss = sum(out.square().sum() for out in outputs + inputs)
        return outputs, torch.autograd.grad(loss, inputs)

    step.__name__ = send.__name__
    return observation(step)


def message(rng):
    return rng.choice([fn.copy_u("x", "m"), fn.copy_e("w", "m"), fn.u_mul_e("x", "w", "m"), fn.e_sub_v("w", "x", "m")])


def reducer(g, rng, names=("sum", "mean", "max", "min")):
    """Stock DGL's max and min raise in the backward pass of a relation without edges."""
    return getattr(fn, rng.choice(names if all(map(g.num_edges, g.canonical_etypes)) else names[:2]))("m", "y")


@with_gradients
def update_one_relation(g, rng):
    g.update_all(message(rng), reducer(g, rng), etype=rng.choice(g.canonical_etypes))


@with_gradients
def update_each_relation(g, rng):
    functions = dict.fromkeys(g.canonical_etypes, (message(rng), reducer(g, rng)))
    g.multi_update_all(functions, rng.choice(["sum", "mean", "stack"]))


@with_gradients
def update_all_relations(g, rng):
    if all(map(g.num_edges, g.canonical_etypes)):  # stock DGL raises otherwise
        g.update_all(fn.copy_u("x", "m"), reducer(g, rng, ("sum", "max", "min")))


@with_gradients
def update_some_nodes(g, rng):
    etype = rng.choice(g.canonical_etypes)
    if rng.random() < 0.5:
        g.pull(some(g, rng, g.num_nodes(etype[2])), message(rng), reducer(g, rng, ("sum", "mean")), etype=etype)
    else:
        g.send_and_recv(some(g, rng, g.num_edges(etype)), message(rng), reducer(g, rng, ("sum", "mean")), etype=etype)


@with_gradients
def score_edges(g, rng):
    etype = rng.choice(g.canonical_etypes)
    g.apply_edges(rng.choice([fn.u_dot_v("x", "x", "y"), fn.v_mul_e("x", "w", "y")]), etype=etype)
    if g.num_edges(etype):
        g.edges[etype].data["y"] = dgl.ops.edge_softmax(g[etype], g.edges[etype].data["y"])


def first_graph(rng):
    counts = {name: rng.randint(1, 15) for name in "abc"[: rng.randint(1, 3)]}
    etypes = [("a", "loop", "a")] + [(rng.choice(list(counts)), f"r{i}", name) for i, name in enumerate(counts)]
    sizes = {etype: rng.choice([0, 3, 30, 30]) for etype in etypes}
    ends = {(s, e, d): tuple(rng.choices(range(counts[t]), k=n) for t in (s, d)) for (s, e, d), n in sizes.items()}
    return set_features(dgl.heterograph(ends, counts, idtype=rng.choice([torch.int32, torch.int64])), rng)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_sequence_matches_stock(device, seed):
    rng = random.Random(seed)
    theirs = first_graph(rng)
    ours = theirs.to(device)
    for _ in range(STEPS_A_SEQUENCE):
        step, numbers = rng.choice(rng.choice([MUTATIONS, OBSERVATIONS])), rng.random()
        print(step.__name__)  # shown if the test fails
        actual, expected = step(ours, random.Random(numbers)), step(theirs, random.Random(numbers))
        assert_same(actual, expected, device, 1e-9)
        if step in MUTATIONS:
            ours, theirs = actual, expected
