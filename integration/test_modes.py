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
    graphs = g.clone(), g.to(device)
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
