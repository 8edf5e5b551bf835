"""A round trip to the host is visible, and never hands libdgl a stand-in."""

import contextlib

import dgl
import pytest

from integration.helpers import python, star

pytestmark = pytest.mark.filterwarnings("ignore:dgl_hip_ops runs")


def tagged(g):
    return dgl.sort_csr_by_tag(g, g.nodes() % 2)


def test_strict_mode_refuses_by_name(device):
    with pytest.raises(RuntimeError, match=r"DGLHeteroSortOutEdges .* DGL_HIP_OPS_STRICT"):
        tagged(star(2, device))


def test_each_function_warns_once_and_is_counted():
    code = """
from tests.support.device import accelerator
import dgl, dgl_hip_ops, warnings
g = dgl.graph(([0], [1])).to(accelerator())
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    for _ in range(3):
        assert dgl.sort_csr_by_tag(g, g.nodes()).device == g.device
print(len(seen), dgl_hip_ops.fallbacks())"""
    assert python("-c", code, DGL_HIP_OPS_STRICT="0").stdout.strip() == "1 {'DGLHeteroSortOutEdges': 3}"


def test_every_method_of_the_index_survives_being_called(device, lenient):
    """Whatever libdgl makes of the arguments, it must never be handed a stand-in."""
    index = star(2, device)._graph
    for name in vars(dgl.heterograph_index.HeteroGraphIndex):
        if not name.startswith("_") and callable(method := getattr(index, name)):
            for arguments in ((), (0,), (0, 0)):
                with contextlib.suppress(dgl.DGLError, TypeError, AttributeError, AssertionError):
                    method(*arguments)
    assert index.num_edges(0) == 2
