"""torch's global modes and `map_location` work as on DGL's CUDA build, or better."""

import io

import dgl
import dgl.function as fn
import pytest
import torch

from integration.helpers import assert_same, random_graph, typed_graph
from integration.support_table import CALLS, CASES, UNAVAILABLE, example

pytestmark = pytest.mark.filterwarnings("ignore")
AVAILABLE = [case for case in CASES if CALLS[case.values[0]].status != UNAVAILABLE]


@pytest.mark.parametrize("name", AVAILABLE)
def test_a_default_device_changes_no_value(device, lenient, name):
    call, g = CALLS[name], example()
    graphs = [g.to(device)] if name == "DGLGraph.record_stream" else [g.clone(), g.to(device)]  # it needs a GPU graph
    with torch.device(device):
        results = list(map(call.run, graphs))
    if call.exact:
        assert_same(results, [call.run(g)] * 2, None, 1e-4)


def test_a_default_device_leaves_a_cpu_graph_there(device):
    g, seeds, on_device = random_graph(), torch.arange(3), random_graph().to(device)
    with torch.device(device):
        assert {part.device.type for part in (on_device.cpu(), g.add_self_loop(), g.sample_neighbors(seeds, 2))} == {
            "cpu"
        }
        with pytest.raises(dgl.DGLError, match="on the CPU and not pinned"):
            dgl.ops.copy_u_sum(g, torch.ones(30))


def test_a_block_of_several_relations_with_a_default_device(device):
    block = dgl.to_block(typed_graph().to(device), {"item": torch.arange(12), "user": torch.arange(20)})
    with torch.device(device):
        block.update_all(fn.copy_u("x", "m"), fn.max("m", "y"))
    assert (set(block.dstdata["y"]), block.srcdata["y"]) == ({"item", "user"}, {})


@pytest.mark.gpu
@pytest.mark.parametrize("pinned", [False, True])
def test_a_cpu_graph_loads_onto_the_gpu(device, pinned):
    g, file = typed_graph(), io.BytesIO()
    torch.save([g.clone().pin_memory_() if pinned else g], file)
    (loaded,) = torch.load(io.BytesIO(file.getvalue()), map_location=device, weights_only=False)
    assert_same(loaded, g, device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", AVAILABLE)
def test_inference_mode_changes_no_value(device, lenient, name):
    call, g = CALLS[name], example()
    with torch.inference_mode():
        actual = call.run(g.to(device))
    if call.exact:
        assert_same(actual, call.run(g), None, 1e-4)


@pytest.mark.parametrize("formats", ["coo", "csc"])
def test_a_graph_moved_in_inference_mode_trains_later(device, formats):
    g, x = random_graph().add_self_loop(), torch.randn(30, 4)
    layer = dgl.nn.GATConv(4, 2, 2)
    with torch.inference_mode():
        moved = g.formats(formats).formats(["coo", "csr", "csc"]).to(device)
    gradients = []
    for graph in (g, moved):
        inputs = x.to(graph.device, copy=True).requires_grad_()
        gathered = inputs[graph.edges()[0]].square().sum() + inputs[graph.adj_tensors("csc")[1]].sum()
        gradients += torch.autograd.grad(gathered + layer.to(graph.device)(graph, inputs).sum(), inputs)
    assert_same(*gradients, tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_default_dtype_changes_no_sample(device, dtype):
    g, seeds = example().to(device), torch.arange(40, device=device)

    def samples():
        dgl.seed(1)
        return [
            g.sample_neighbors(seeds, 2, prob="w"),
            g.sample_labors(seeds, 2, importance_sampling=1),
            g.sample_labors(seeds, 2, prob="w"),
            g.sample_etype_neighbors(seeds, [0, 90, 200], torch.tensor([1, 2]), prob=[g.edata["w"][:90], None]),
            dgl.sampling.random_walk(g, seeds, length=4, prob="w", restart_prob=0.3),
            g.global_uniform_negative_sampling(20),
        ]

    expected = samples()
    torch.set_default_dtype(dtype)
    try:
        actual = samples()
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(actual, expected)
