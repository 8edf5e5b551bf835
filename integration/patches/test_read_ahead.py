"""Under use_uva=True the next batch's features are read early, and no program can tell."""

import dgl
import pytest
import torch
from dgl import dataloading as load

from dgl_hip_ops.features import read_ahead
from dgl_hip_ops.primitives.gather_rows import IN_BACKGROUND
from integration.helpers import assert_same, random_graph, typed_graph
from tests.support.device import count_waits, tune
from tests.support.writes import WRITES

BATCHES = 4


@pytest.fixture
def reads(kernel_device, monkeypatch):
    """For each read of pinned rows, whether it was made early."""
    tune(monkeypatch, kernel_device, read_ahead_from_bytes=0, read_ahead_from_microseconds=0)
    made, gather = [], read_ahead.gather_rows
    monkeypatch.setattr(
        read_ahead, "gather_rows", lambda *args: made.append(args[-1] == IN_BACKGROUND) or gather(*args)
    )
    return made


def loader(g, device, prefetches=True, **options):
    sampler = load.NeighborSampler([2, 2], prefetch_node_feats=["x"] if prefetches else None)
    seeds = torch.arange(5 * BATCHES, device=device)
    return load.DataLoader(g, seeds, sampler, device, batch_size=5, use_uva=True, **options)


def check(g, batch):
    inputs, _, blocks = batch
    assert_same(blocks[0].srcdata["x"], g.ndata["x"][inputs.cpu()], tolerance=0)


@pytest.mark.parametrize("prefetches", [False, True])
def test_all_batches_but_the_first_are_read_early(kernel_device, reads, prefetches):
    g = random_graph()
    batches = loader(g, kernel_device, prefetches, shuffle=True)
    for _ in range(2):
        for batch in batches:
            check(g, batch)
    assert reads == [False, *[True] * (BATCHES - 1)] * 2


def test_each_node_type_is_read_early(kernel_device, reads):
    g = typed_graph()
    seeds = {name: g.nodes(name).to(kernel_device) for name in g.ntypes}
    for inputs, _, blocks in load.DataLoader(
        g, seeds, load.NeighborSampler([2]), kernel_device, batch_size=11, use_uva=True
    ):
        assert_same(blocks[0].srcdata["x"], {name: g.ndata["x"][name][ids.cpu()] for name, ids in inputs.items()})
    assert reads == [False, True, False, True, True, True]


def test_the_samples_are_those_drawn_without_it(kernel_device, reads, monkeypatch):
    def epoch():
        dgl.seed(1)
        return [(batch[0], batch[2][0].srcdata["x"]) for batch in loader(g, kernel_device)]

    g = random_graph()
    early = epoch()
    tune(monkeypatch, kernel_device, read_ahead_from_bytes=1 << 30)
    assert_same(early, epoch(), tolerance=0)
    assert reads.count(True) == BATCHES - 1


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_the_graph_is_seen_by_the_next_batch(kernel_device, reads, write):
    g = random_graph()
    for number, batch in enumerate(loader(g, kernel_device)):
        check(g, batch)
        assert (set(batch[0].tolist()) == {*batch[1].tolist(), 29}) == (number > 1)
        if number == 1:
            WRITES[write](indices := g.adj_tensors("csc")[1], torch.full_like(indices, 29))
    assert reads[:4] == [False, True, True, False]


@pytest.mark.parametrize(
    "change",
    [
        lambda batches: batches.graph_sampler.fanouts.__setitem__(0, 1),
        lambda batches: setattr(batches.graph_sampler, "replace", True),
        lambda batches: setattr(batches.graph_sampler, "prob", "w"),
        lambda batches: dgl.seed(2),
        lambda batches: batches.graph_sampler.sample(batches.graph, torch.arange(5, device=batches.device)),
    ],
)
def test_a_change_to_the_sampling_between_steps_is_followed(kernel_device, reads, monkeypatch, change):
    def epoch():
        dgl.seed(1)
        batches, found = loader(g, kernel_device), []
        for batch in batches:
            found.append(batch)
            change(batches) if len(found) == 2 else None
        return found

    g = random_graph()
    early = epoch()
    tune(monkeypatch, kernel_device, read_ahead_from_bytes=1 << 30)
    assert_same(early, epoch(), tolerance=0)
    assert any(reads)


def through_the_gpu(g, device):
    rows = torch.arange(g.num_nodes(), device=device)
    dgl.utils.scatter_pinned_tensor_rows(g.ndata["x"], rows, torch.randn(g.num_nodes(), 4).to(device))


def replaced(g, device):
    g.ndata["x"] = torch.randn(g.num_nodes(), 4)
    g._node_frames[0].pin_memory_()


CHANGES = {
    name: lambda g, _, write=write: write(g.ndata["x"], torch.randn(30, 4)) for name, write in WRITES.items()
} | {
    "a view's data": lambda g, _: g.ndata["x"][:, 1].data.add_(1),
    "from the GPU": through_the_gpu,
    "replaced": replaced,
    "another draw": lambda g, device: g.sample_neighbors(torch.tensor([0], device=device), 1),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("prefetches", [False, True])
def test_a_change_between_steps_is_seen(kernel_device, reads, change, prefetches):
    g = random_graph()
    for number, batch in enumerate(loader(g, kernel_device, prefetches)):
        check(g, batch)
        if number == 1:
            CHANGES[change](g, kernel_device)
    assert reads[:4] == [False, True, True, False]


def test_a_write_before_a_lazy_read_is_seen(kernel_device, reads):
    g = random_graph()
    for number, batch in enumerate(loader(g, kernel_device, prefetches=False)):
        if number == 1:
            g.ndata["x"].data.add_(1)
        if number == 2:
            batch[0].data.fill_(3)
        check(g, batch)
    assert any(reads)


@pytest.mark.parametrize("alias", [torch.Tensor.numpy, torch.from_dlpack])
def test_a_table_that_is_shared_with_an_array_is_not_read_early(kernel_device, reads, alias):
    g = random_graph()
    array = alias(g.ndata["x"])
    for batch in loader(g, kernel_device):
        check(g, batch)
        array += 1
    assert not any(reads)


def test_a_second_loader_hides_no_write_from_the_first(kernel_device, reads):
    g = random_graph()
    for batch in loader(g, kernel_device):
        check(g, batch)
        g.ndata["x"].data.add_(1)
        check(g, next(iter(loader(g, kernel_device))))
    assert any(reads)


def test_a_loader_stops_if_the_table_is_written_in_every_step(kernel_device, reads):
    g = random_graph()
    batches = loader(g, kernel_device)
    for _ in range(2):
        for batch in batches:
            check(g, batch)
            g.ndata["x"].add_(1)
    assert reads.count(True) == 2


def test_a_bad_seed_raises_in_its_own_batch(kernel_device, reads):
    seeds, sampler = torch.tensor([0, 99], device=kernel_device), load.NeighborSampler([2], prefetch_node_feats=["x"])
    batches = iter(load.DataLoader(random_graph(), seeds, sampler, kernel_device, use_uva=True))
    next(batches)
    with pytest.raises(dgl.DGLError, match="99"):
        next(batches)


def test_an_abandoned_epoch_leaves_nothing_pinned(kernel_device, reads):
    g = random_graph()
    batch = next(iter(loader(g, kernel_device)))
    check(g, batch)
    g.unpin_memory_()
    assert any(reads)
    assert not g.ndata["x"].is_pinned()
    assert g.ndata["x"].resize_(80, 4).fill_(1).sum() == 320


def test_a_sampler_may_give_anything(kernel_device, reads):
    g = random_graph()
    batches = loader(g, kernel_device, prefetches=False)
    sample = batches.graph_sampler.sample_blocks
    batches.graph_sampler.sample_blocks = lambda *args, **options: (*(made := sample(*args, **options))[:2], made[2][0])
    for inputs, _, block in batches:
        check(g, (inputs, None, [block]))


def test_reading_a_blocks_features_does_not_wait(kernel_device):
    g = random_graph()
    *_, blocks = next(iter(loader(g, kernel_device, prefetches=False)))
    assert count_waits(kernel_device, lambda: (blocks[0].srcdata["x"], blocks[1].edata["w"])) == 0


@pytest.mark.gpu
def test_rows_that_are_still_on_their_way_are_waited_for(device):
    g = random_graph(400_000, 4_000_000)
    g.ndata["x"] = torch.randn(400_000, 128)
    table, sampler = g.ndata["x"].to(device), load.NeighborSampler([10, 10], prefetch_node_feats=["x"])
    seeds = torch.arange(40_000, device=device)
    for inputs, _, blocks in load.DataLoader(g, seeds, sampler, device, batch_size=5000, use_uva=True):
        assert torch.equal(blocks[0].srcdata["x"], table[inputs])


def test_a_program_without_a_step_has_nothing_read_early(kernel_device, reads, monkeypatch):
    tune(monkeypatch, kernel_device, read_ahead_from_microseconds=10**9)
    g = random_graph()
    for ids, _, blocks in loader(g, kernel_device):
        assert_same(blocks[0].srcdata["x"], g.ndata["x"][ids.cpu()])
    assert reads == [False] * BATCHES
