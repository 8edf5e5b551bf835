"""Small graphs, and the comparison with stock DGL on the CPU."""

import os
import subprocess
import sys

import dgl
import torch

from tests.support.tools import ROOT


def star(count, device, idtype=torch.int64):
    """An edge from each of the nodes 1..count to node 0."""
    return dgl.graph((torch.arange(1, count + 1), torch.zeros(count, dtype=torch.int64)), idtype=idtype).to(device)


def random_graph(nodes=30, edges=200, idtype=torch.int64):
    g = dgl.graph(tuple(torch.randint(nodes, (2, edges))), num_nodes=nodes, idtype=idtype)
    g.ndata["x"], g.edata["w"] = torch.randn(nodes, 4), torch.rand(edges) + 0.1
    return g


def typed_graph(idtype=torch.int64):
    """Of the relations into "item", "hates" has no edges."""
    counts = {"item": 12, "user": 20}
    sizes = {
        ("item", "like", "item"): 30,
        ("item", "sold", "user"): 50,
        ("user", "buys", "item"): 70,
        ("user", "hates", "item"): 0,
    }
    ends = {
        (s, e, d): (torch.randint(counts[s], (n,)), torch.randint(counts[d], (n,))) for (s, e, d), n in sizes.items()
    }
    g = dgl.heterograph(ends, counts, idtype=idtype)
    g.ndata["x"] = {name: torch.randn(count, 4) for name, count in counts.items()}
    g.edata["w"] = {etype: torch.rand(size) + 0.1 for etype, size in sizes.items()}
    return g


def plain(value, device=None):
    """Nested lists and dicts of CPU tensors. Given `device`, all of it must be there."""
    if isinstance(value, dgl.DGLGraph):
        assert device in (None, value.device)
        frames = [dict(frame) for frame in value._node_frames + value._edge_frames]
        counts = [value._graph.num_nodes(number) for number in range(len(value.ntypes))]
        return [
            value.is_block,
            counts,
            plain([[value.edges(etype=etype) for etype in value.canonical_etypes], frames], device),
        ]
    if isinstance(value, torch.Tensor):
        assert device in (None, value.device)
        return value.detach().cpu()
    if isinstance(value, dict):
        return {key: plain(item, device) for key, item in value.items()}
    return [plain(item, device) for item in value] if isinstance(value, list | tuple) else value


def assert_same(actual, expected, device=None, tolerance=1e-5):
    torch.testing.assert_close(plain(actual, device), plain(expected), rtol=tolerance, atol=tolerance, equal_nan=True)


def python(*arguments, check=True, cwd=ROOT, **environment):
    """Runs a fresh interpreter that can import the checkout."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **environment}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, env=variables, timeout=600
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def backward_may_change_threads(loss):
    """Runs the backward pass, and returns autograd's setting during it."""
    seen = []
    loss.register_hook(lambda _: seen.append(torch.autograd.is_multithreading_enabled()))
    loss.backward()
    return seen.pop()
