"""What only a real GPU shows: streams, threads, memory and size."""

import concurrent.futures
import itertools

import dgl
import pytest
import torch
from dgl import dataloading, ops

from integration.helpers import python, random_graph, star

pytestmark = pytest.mark.gpu


def delay():
    torch.cuda._sleep(200_000_000)


def test_kernels_queue_on_the_current_stream(device):
    g, x = star(2, device), torch.zeros(3, device=device)
    ops.copy_u_sum(g, x.clone().requires_grad_()).sum().backward()  # compiling would outlast the delay
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        delay()
        out = ops.copy_u_sum(g, x.fill_(1).requires_grad_())
        out.sum().backward()
        assert (out[0].item(), x.grad.tolist()) == (2, [0, 1, 1])


def test_a_format_built_on_one_stream_is_safe_on_another(device):
    host = random_graph(1000, 20_000)
    g = host.to(device)
    host.to(device).in_degrees()
    with torch.cuda.stream(torch.cuda.Stream()):
        delay()
        g.in_degrees()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert g.record_stream(stream).in_degrees().tolist() == host.in_degrees().tolist()


def test_a_long_segment_reduction_reads_its_lengths_after_they_are_written(device):
    x, lengths = torch.ones(1 << 20, 64, device=device), torch.full((4,), 1 << 18, device=device)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        assert ops.segment_reduce(lengths, x)[:, 0].tolist() == [1 << 18] * 4
        delay()
        with pytest.raises(dgl.DGLError, match=f"sum to {(1 << 20) + 4}"):
            ops.segment_reduce(lengths.add_(1), x)


def test_threads_share_a_graph(device):
    host = random_graph(2000, 100_000)
    g, expected = host.to(device), ops.copy_u_max(host, host.ndata["x"])
    x, seeds = g.ndata["x"], g.nodes()[:500]
    torch.cuda.synchronize()

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            (block,) = dataloading.NeighborSampler([-1]).sample(g, seeds)[2]
            return torch.equal(ops.copy_u_max(g, x).cpu(), expected) and torch.equal(
                ops.copy_u_max(block, block.srcdata["x"]).cpu(), expected[:500]
            )

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(120)))


def test_two_processes_compile_at_once(tmp_path):
    code = "import dgl_hip_ops, torch; print(dgl_hip_ops.ops.segment_reduce(torch.ones(5).cuda(), [2, 3]).tolist())"
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda _: python("-c", code, DGL_HIP_OPS_CACHE_DIR=str(tmp_path)).stdout, range(2))
        assert list(outputs) == ["[2.0, 3.0]\n"] * 2


def test_the_import_and_cpu_graphs_leave_the_gpu_alone():
    code = """import dgl_hip_ops, dgl, sys, torch
g = dgl.rand_graph(9, 30)
dgl.seed(0), dgl.to_block(g.sample_neighbors([0], 2)), dgl.ops.copy_u_sum(g, torch.ones(9))
print(torch.cuda.is_initialized(), "cupy" in sys.modules)"""
    assert python("-c", code).stdout == "False False\n"


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs a second GPU")
def test_the_tensors_device_is_used_and_the_current_one_kept():
    g, x = star(2, "cuda:1"), torch.ones(3, device="cuda:1")
    torch.cuda.set_device(0)
    out = ops.copy_u_sum(g, x)
    assert (out[0].item(), out.device.index, torch.cuda.current_device()) == (2, 1, 0)


def test_results_repeat_bit_for_bit(device):
    g, x = dgl.add_reverse_edges(star(100_000, device)), torch.randn(100_001, 8, device=device, requires_grad=True)

    def both():
        out = ops.u_mul_e_sum(g, x, ops.edge_softmax(g, ops.u_dot_v(g, x, x))) + ops.copy_u_max(g, x)
        return torch.cat([out, *torch.autograd.grad(out.square().sum(), x)])

    first = both()
    assert all(torch.equal(first, both()) for _ in range(20))


def test_running_out_of_memory_is_torchs_error_and_passes(device):
    g = star(1 << 20, device)
    with pytest.raises(torch.OutOfMemoryError):
        ops.u_mul_v(
            g, torch.ones(g.num_nodes(), 512, 1, device=device), torch.ones(g.num_nodes(), 1, 512, device=device)
        )
    assert ops.copy_u_sum(g, torch.ones(g.num_nodes(), device=device))[0] == 1 << 20


def test_memory_stays_flat_and_is_all_given_back(device):
    import psutil

    def run():
        g = random_graph(20_000, 400_000).to(device)
        loader = dataloading.DataLoader(g, g.nodes(), dataloading.NeighborSampler([5, 5]), batch_size=64, shuffle=True)
        for number, (_, _, blocks) in enumerate(
            itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), 10_001)
        ):
            if number % 10 == 0:
                ops.copy_u_mean(blocks[0], blocks[0].srcdata["x"].requires_grad_()).sum().backward()
            if number in (1000, 10_000):
                yield torch.cuda.memory_allocated(), psutil.Process().memory_info().rss

    before = torch.cuda.memory_allocated()
    early, late = run()
    assert late[0] - early[0] < 1 << 20
    assert late[1] - early[1] < 16 << 20
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.large
def test_more_than_2_to_the_31_feature_values(device):
    rows = 2**24 + 1
    x = torch.zeros(rows, 128, dtype=torch.float16, device=device)
    x[-1] = 1
    g = dgl.graph(([rows - 1, 0], [0, rows - 1]), idtype=torch.int32, device=device)
    out = ops.copy_u_sum(g, x)
    assert out[0].tolist() == ops.copy_u(g, x)[0].tolist() == [1] * 128
    assert ops.copy_u_max(g, out)[-1].tolist() == [1] * 128
    lengths = torch.tensor([5, rows - 5], dtype=torch.int32, device=device)
    assert ops.segment_reduce(lengths, x, "max").tolist() == [[0] * 128, [1] * 128]


@pytest.mark.large
def test_more_than_2_to_the_31_edges(device):
    """Edge i goes from node i % 1024 to node i // 4096."""
    degree, nodes = 4096, 2**19 + 8
    edges, last = degree * nodes, torch.tensor([nodes - 1], device=device)
    indices = torch.arange(1024, device=device).repeat(edges // 1024)
    g = dgl.graph(("csc", (torch.arange(nodes + 1, device=device) * degree, indices, [])))
    assert g.num_edges() == edges > 2**31
    assert ops.copy_u_sum(g, g.nodes().double())[-1].item() == 4 * sum(range(1024))

    (block,) = dataloading.NeighborSampler([10]).sample(g, last)[2]
    for ids, sources in (
        (block.edata[dgl.EID], block.srcdata[dgl.NID][block.edges()[0]]),
        ((frontier := g.sample_neighbors(last, 10)).edata[dgl.EID], frontier.edges()[0]),
    ):
        assert (ids // degree).tolist() == [nodes - 1] * 10
        assert torch.equal(ids % 1024, sources)

    scores = torch.zeros(edges, dtype=torch.float16, device=device)
    scores[-3] = 7
    best = ops.copy_e_max(g, scores.requires_grad_())[-1]
    best.backward()
    assert (best.item(), scores.grad[-4:].tolist()) == (7, [0, 1, 0, 0])
    del scores, best
    with pytest.raises(dgl.DGLError, match="number of edges"):
        g.int()


@pytest.mark.large
def test_sorting_more_than_2_to_the_31_edges(device):
    """Edge i is a loop on node i % 512. With so few nodes, and the two ends shared, it takes 56 GiB."""
    ends = torch.arange(512, device=device).repeat(2**22 + 8)
    indptr, indices, edge_ids = dgl.graph((ends, ends)).adj_tensors("csr")
    degree = len(ends) // 512
    assert torch.equal(indptr, ends.new_tensor(range(513)) * degree)
    for node in (0, 300, 511):
        row = slice(node * degree, (node + 1) * degree)
        assert torch.equal(edge_ids[row], torch.arange(node, len(ends), 512, device=device))
        assert (indices[row] == node).all()
