"""Each of DGL's public functions runs where the support table says, and gives stock DGL's result."""

import dgl
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dgl_hip_ops
from integration import support_table
from integration.helpers import assert_same
from integration.support_table import CALLS, CASES, NODES, example

pytestmark = pytest.mark.filterwarnings("ignore")


class Downloads(TorchDispatchMode):
    """Notes whether an array about the size of the graph is copied to the host."""

    seen = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.overloadpacket in (torch.ops.aten._to_copy, torch.ops.aten.copy_):
            source = args[function.overloadpacket is torch.ops.aten.copy_]
            self.seen |= (
                result.is_cpu and torch.is_tensor(source) and not source.is_cpu and source.numel() >= NODES // 2
            )
        return result


def test_every_public_function_is_declared():
    assert {declared for _, declared in support_table.public_functions()} == set(CALLS)


@pytest.mark.parametrize("name", CASES)
def test_it_runs_where_the_table_says_and_matches_stock(device, lenient, name):
    call, g = CALLS[name], example()
    on_device, before = g.to(device).materialize_data(), dgl_hip_ops.fallbacks()
    if call.status == support_table.UNAVAILABLE:
        with pytest.raises((ImportError, dgl.DGLError)):
            call.run(on_device)
        return
    with Downloads() as downloads:
        actual = call.run(on_device)
    if dgl_hip_ops.fallbacks() != before:
        assert call.status == support_table.ROUND_TRIP
    else:
        assert call.status == (support_table.ON_HOST if downloads.seen else support_table.NATIVE)
    if call.exact:
        assert_same(actual, call.run(g), device if call.status == support_table.NATIVE else None, 1e-4)
