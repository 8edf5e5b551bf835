"""The order of GraphBolt's items, across epochs, workers and ranks."""

import itertools
import json

import dgl.graphbolt as gb
import numpy as np
import pytest
import torch

from dgl_hip_ops.primitives.common import keys
from integration.graphbolt.helpers import items, star_graph
from integration.helpers import python

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
COUNT = 37


class Subclass(gb.ItemSampler):
    pass


def item_set(is_typed):
    if is_typed:
        return gb.ItemSetDict(
            {"a": gb.ItemSet(torch.arange(20), "seeds"), "b": gb.ItemSet(torch.arange(20, COUNT), "seeds")}
        )
    return gb.ItemSet(COUNT, "seeds")


def loader_of(pipe, workers=0, persistent=True):
    return gb.DataLoader(pipe.fetch_feature(gb.BasicFeatureStore({})), workers, persistent)


def epoch(loader):
    seeds = (batch.seeds for batch in loader)
    return [(torch.cat([*ids.values()]) if isinstance(ids, dict) else ids).tolist() for ids in seeds]


def flat(batches):
    return sorted(itertools.chain(*batches))


@pytest.mark.parametrize(
    ("kind", "is_typed", "options"),
    [
        (gb.ItemSampler, False, {}),
        (gb.ItemSampler, True, {"seed": 3}),
        (gb.ItemSampler, True, {"use_indexing": False}),
        (Subclass, False, {"buffer_size": 16}),
    ],
)
def test_each_epoch_has_all_items_in_a_new_order_whatever_the_workers(kind, is_typed, options):
    def run(*workers):
        gb.seed(1)
        loader = loader_of(kind(item_set(is_typed), 4, shuffle=True, **options), *workers)
        return epoch(loader), epoch(itertools.islice(loader, 1)), epoch(loader)

    first, cut_short, third = run()
    assert flat(first) == flat(third) == list(range(COUNT))
    assert first[0] != cut_short[0] != third[0] != first[0]
    assert run(2, False) == run(2, True) == (first, cut_short, third)


@pytest.mark.parametrize(("seed", "persistent"), [(3, False), (None, False), (None, True)])
def test_torchs_own_loader_gets_a_new_order_too(seed, persistent):
    pipe = items(torch.arange(COUNT), 4, shuffle=True, seed=seed).sharding_filter()
    loader = torch.utils.data.DataLoader(pipe, None, num_workers=2, persistent_workers=persistent)
    first, second = epoch(loader), epoch(loader)
    assert first != second
    assert flat(first) == flat(second) == list(range(COUNT))


def test_workers_agree_on_a_shuffle_stage():
    pipe = torch.utils.data.datapipes.iter.IterableWrapper(
        [gb.MiniBatch(seeds=ids) for ids in torch.arange(9).split(1)]
    )
    loader = loader_of(pipe.shuffle().sharding_filter(), 2)
    first, second = epoch(loader), epoch(loader)
    assert first != second
    assert flat(first) == flat(second) == list(range(9))


@pytest.mark.parametrize(("seed", "after_our_seed"), [(gb.seed, True), (np.random.seed, True), (np.random.seed, False)])
def test_either_seed_repeats_the_order(monkeypatch, seed, after_our_seed):
    monkeypatch.setattr(keys, "_is_seeded", after_our_seed)

    def orders(value):
        seed(value)
        return [epoch(items(torch.arange(COUNT), shuffle=True)) for _ in range(2)]

    first, other, again = map(orders, (1, 2, 1))
    assert first == again != other
    assert first[0] != first[1]


@pytest.mark.parametrize("workers", [(0,), (2, False), (2, True)])
def test_a_seed_repeats_all_that_an_old_loader_draws(workers):
    graph, pairs = star_graph([1.0] * 200), torch.stack([torch.arange(1, 9), torch.zeros(8, dtype=torch.int64)], 1)
    pipe = items(pairs, 2, shuffle=True).sample_uniform_negative(graph, 3)
    pipe = pipe.sample_layer_neighbor(graph, [5], batch_dependency=3).fetch_feature(gb.BasicFeatureStore({}))
    loader = gb.DataLoader(pipe.copy_to("cpu"), *workers)

    def run(other_draws):
        gb.seed(1)
        for batch in itertools.chain(loader, loader):
            yield str(batch.seeds[2:, 1].tolist()), str(batch.input_nodes[-5:].tolist()), batch.seeds[:2].tolist()
            if not workers[0]:  # as a model or a validation would, while the loader's thread runs ahead
                torch.rand(other_draws)

    first = list(run(0))
    assert first == list(run(5))
    negatives, neighbours, _ = zip(*first, strict=True)
    assert len(set(negatives)) == 8
    assert neighbours[0] != neighbours[4] != neighbours[7]


def test_draws_between_batches_leave_an_epochs_samples_alone():
    graph = star_graph([1.0] * 200)
    loader = gb.DataLoader(items(torch.zeros(8, dtype=torch.int64), 1).sample_neighbor(graph, [5]).copy_to("cpu"))

    def run(others):
        gb.seed(1)
        return [(batch.input_nodes.tolist(), keys.take_calls(others))[0] for batch in loader]

    assert run(0) == run(1)


def test_workers_split_a_subclass_that_follows_a_plain_sampler():
    pipe = items(torch.arange(20), 4).concat(Subclass(gb.ItemSet(torch.arange(20, COUNT), "seeds"), 4))
    assert flat(epoch(loader_of(pipe, 2))) == list(range(COUNT))


def epochs_of_rank():
    """Two epochs of each distributed case, and what a plain sampler gives where the other rank takes no part."""
    rank, found = torch.distributed.get_rank(), {}
    for name, is_typed, workers, options in [
        ("seeded", False, (0,), {"seed": 5}),
        ("seeded apart", True, (2, False), {"seed": rank}),
        ("unseeded", True, (2, True), {}),
        ("whole batches", False, (2, False), {"drop_last": True}),
        ("even", True, (0,), {"drop_last": True, "drop_uneven_inputs": True, "buffer_size": 8}),
    ]:
        loader = loader_of(gb.DistributedItemSampler(item_set(is_typed), 4, shuffle=True, **options), *workers)
        found[name] = [epoch(loader), epoch(loader)]
    found["plain"] = [epoch(loader_of(items(torch.arange(COUNT), 4, shuffle=True), n)) for n in (0, 2) if rank]
    return found


def test_ranks_split_one_order_and_a_plain_sampler_gives_each_all_items(tmp_path):
    code = """import dgl_hip_ops, json, multiprocessing, torch.distributed as dist
from integration.graphbolt.test_items import epochs_of_rank
def run(rank):
    dist.init_process_group("gloo", dist_file, rank=rank, world_size=2)
    with open(f"{rank}.json", "w") as file:
        json.dump(epochs_of_rank(), file)
    dist.barrier()
ranks = [multiprocessing.get_context("fork").Process(target=run, args=[rank]) for rank in range(2)]
[rank.start() for rank in ranks], [rank.join() for rank in ranks]"""
    python("-c", code.replace("dist_file", repr((tmp_path / "store").as_uri())), cwd=tmp_path, GLOO_SOCKET_IFNAME="lo")
    ours, theirs = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert [flat(batches) for batches in theirs["plain"]] == [list(range(COUNT))] * 2
    for name, kept in {"seeded": 37, "seeded apart": 37, "unseeded": 37, "whole batches": 36, "even": 32}.items():
        assert flat(ours[name][0]) != flat(ours[name][1])
        for mine, other in zip(ours[name], theirs[name], strict=True):
            assert len(flat(mine + other)) == len(set(flat(mine + other))) == kept
    assert len(ours["even"][0]) == len(theirs["even"][0])
