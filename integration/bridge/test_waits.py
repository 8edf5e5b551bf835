"""Once a graph has its formats, no layer waits for the GPU in our code, forward or backward."""

import contextlib
import functools
import traceback
import warnings

import dgl
import pytest
import torch

from dgl_hip_ops import __path__ as package_path
from integration.helpers import random_graph
from integration.patches import test_layers
from integration.patches.test_layers import LAYERS, D, E, N


@contextlib.contextmanager
def our_waits(device, monkeypatch):
    """Collects the lines of ours that wait. Some layers wait in DGL's own Python, which is not counted."""
    found = []

    def note(*_):
        frames = [frame for frame in traceback.extract_stack() if "/torch/" not in frame.filename]
        last = next(
            frame
            for frame in reversed(frames)
            if "/dgl/" in frame.filename or package_path[0] in frame.filename or "test_layers" in frame.filename
        )
        found.extend([f"{last.filename}:{last.lineno}"] * last.filename.startswith(package_path[0]))

    if device.type != "cuda":
        from tests.support import simulated

        monkeypatch.setattr(
            simulated, "WAITS", type("Noting", (dict,), {"__missing__": lambda *_: 0, "__setitem__": note})()
        )
        yield found
        return
    with warnings.catch_warnings():
        torch.cuda.set_sync_debug_mode("warn")
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        warnings.showwarning = note
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")


def batch_with_formats(device):
    g = dgl.batch([dgl.add_self_loop(random_graph(count, 100)) for count in (15, 25)]).to(device)
    g.create_formats_()
    return g


def step(layer, call, g, x, e):
    out = call(layer, g, x + 0, e)
    sum(part.sum() for part in (out if isinstance(out, tuple) else [out])).backward()


# These ask for what only the data can tell: nodes by degree for a user's reducer, or the edges of one type.
NEED_SIZES = ("GatedGraphConv", "GroupRevRes", "TWIRLS")


def needs_sizes(layer):
    return type(layer).__name__.startswith(NEED_SIZES) or hasattr(layer, "lstm")


FIXED = [(make, call) for make, call in LAYERS if not needs_sizes(make())]


@pytest.mark.parametrize(("make", "call"), FIXED, ids=[type(make()).__name__ for make, _ in FIXED])
def test_no_layer_waits(kernel_device, monkeypatch, make, call):
    g, layer = batch_with_formats(kernel_device), make().to(kernel_device)
    x, e = (torch.randn(rows, D).to(kernel_device).requires_grad_() for rows in (N, E))
    monkeypatch.setattr(test_layers, "kinds", functools.cache(test_layers.kinds))
    if isinstance(layer, dgl.nn.HGTConv | dgl.nn.RelGraphConv):  # their types are checked once, as a graph's ids are
        step(layer, call, g, x, e)
    with our_waits(kernel_device, monkeypatch) as found:
        for _ in range(3):
            step(layer, call, g, x, e)
    assert found == []


@pytest.mark.gpu
def test_torch_sees_no_wait_on_a_new_stream(device):
    g, x = batch_with_formats(device), torch.randn(N, D, device=device, requires_grad=True)
    layers = torch.nn.ModuleList([dgl.nn.GATConv(D, 2, 2), dgl.nn.SAGEConv(D, 2, "pool"), dgl.nn.GraphConv(D, 2)]).to(
        device
    )
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for layer in [*layers] * 4:
            with torch.cuda.stream(torch.cuda.Stream()):
                dgl.nn.SumPooling()(g, layer(g, x)).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert x.grad is not None


@pytest.mark.parametrize(
    "change", [lambda g: g.set_batch_num_nodes(g.batch_num_nodes() + 1), lambda g: g.batch_num_nodes().add_(1)]
)
def test_sizes_that_were_checked_and_then_changed_are_refused(kernel_device, change):
    g = batch_with_formats(kernel_device)
    dgl.sum_nodes(g, "x")
    change(g)
    for _ in range(2):
        with pytest.raises(dgl.DGLError, match="must sum to the 40 rows"):
            dgl.sum_nodes(g, "x")
