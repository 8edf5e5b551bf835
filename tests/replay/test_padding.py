"""A padded graph is the real one, and beside it spare edges among spare nodes."""

import types

import pytest
import torch

from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.replay import arguments
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.layout import BatchFit, Sample
from dgl_hip_ops.replay.libraries import Usage


@pytest.fixture(autouse=True)
def bare_graphs(monkeypatch):
    library = types.SimpleNamespace(split=lambda graph, _: (None, graph, [], []))
    monkeypatch.setattr(arguments, "library_of", lambda _: library)


def random_batch(device, is_block, as_csc):
    """Sizes vary a hundredfold."""
    num_dst, more_src, more_edges = (torch.rand(3) ** 2 * 300).long().add(1).tolist()
    num_src = num_dst + more_src * is_block
    dst = torch.cat([torch.randperm(num_dst), torch.randint(num_dst, (more_edges,))]).to(device)
    relation = Adjacency.from_coo(torch.randint(num_src, dst.shape).to(device), dst, num_src, num_dst)
    if as_csc:
        relation = Adjacency.from_csr(DST, relation.csr(DST), num_src, num_dst)
    return Batch((Graph.single(relation, is_block), torch.randn(num_src, 2).to(device)), Usage())


@pytest.mark.parametrize(("is_block", "as_csc"), [(False, False), (False, True), (True, True)])
def test_random_batches(device, is_block, as_csc):
    samples, buffers, layouts = [], None, 0
    for _ in range(12):
        batch = random_batch(device, is_block, as_csc)
        if buffers is None or not buffers.layout.fits(batch):
            samples.append(Sample(batch))
            if len(samples) < 3:
                continue
            buffers, layouts = Buffers(BatchFit(samples, batch, set(), layouts), batch, device), layouts + 1
            assert buffers.layout.fits(batch)
        buffers.fill(batch)
        real, padded = batch.graphs[0].relations[0], buffers.graphs()[0].relations[0]
        assert len(set(padded.sizes)) == 2 + is_block
        assert len(buffers.tensors[0]) == padded.sizes[SRC] >= padded.sizes[DST]
        assert torch.equal(buffers.tensors[0][: real.sizes[SRC]], batch.tensors[0])
        spare = [padded.ids(side)[real.num_edges :] - real.sizes[side] for side in (SRC, DST)]
        for side in (SRC, DST):
            assert torch.equal(padded.ids(side)[: real.num_edges], real.ids(side))
            degrees = spare[side].bincount(minlength=padded.sizes[side] - real.sizes[side])
            assert len(degrees) == padded.sizes[side] - real.sizes[side]
            assert degrees.max() - degrees.min() <= 1
    assert layouts <= 4
