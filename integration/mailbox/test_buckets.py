"""A reduce function that could tell keeps its buckets, and has exactly the effects that it has in stock DGL."""

import collections
import functools
import gc
import itertools
import logging
import math
import random
import types
import weakref

import dgl
import dgl.function as fn
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import dgl_hip_ops
from dgl_hip_ops.fusion.mailbox.segments import Segments
from integration.helpers import assert_same
from integration.mailbox.helpers import NODES, compare, uneven_graph


def through_a_view(p, m, s, x):
    first = m[..., :1]
    m.mul_(2)
    return first.sum(1)


def catching(p, m, s, x):
    try:
        return m[:, 1]
    except Exception:
        return x


MIXING = {
    "batch norm": lambda p, m, s, x: m.sum(1) - m.sum(1).mean(0),
    "softmax over nodes": lambda p, m, s, x: m.sum(1).softmax(0),
    "everything": lambda p, m, s, x: (m / m.abs().max()).sum(1),
    "products of nodes": lambda p, m, s, x: x @ x.t() @ m.sum(1),
    "first message": lambda p, m, s, x: m[:, 0] + m[:, -2:].sum(1),
    "order": lambda p, m, s, x: m.cumsum(1).mean(1) + m.sort(1)[0][:, 0],
    "positions": lambda p, m, s, x: m.max(1)[1] * x,
    "argmax": lambda p, m, s, x: m.argmax(1) * x,
    "own row among the messages": lambda p, m, s, x: torch.cat([x[:, None], m], 1).mean(1),
    "regrouped": lambda p, m, s, x: m.view(m.shape[0], 4, -1).sum(2),
    "rows as nodes": lambda p, m, s, x: m.sum(1).view(-1, 2).flip(0).view(-1, 4),
    "branch on the degree": lambda p, m, s, x: m.sum(1) if m.shape[1] > 2 else x,
    "truth of the degree": lambda p, m, s, x: m.sum(1) if m.size(1) - 1 else x,
    "degree as a key": lambda p, m, s, x: m.sum(1) * {1: 5}.get(m.size(1), 1),
    "root of the degree": lambda p, m, s, x: m.sum(1) / math.sqrt(m.shape[1]),
    "degree in a tensor": lambda p, m, s, x: m.sum(1) * torch.tensor(m.shape[1]),
    "degree in text": lambda p, m, s, x: m.sum(1) * len(f"{m.shape} {m.size(1) * 3}"),
    "same shapes": lambda p, m, s, x: m.sum(1) if m.shape[:2] == (2, 3) else x,
    "loop over messages": lambda p, m, s, x: sum(m[:, at] * at for at in range(m.shape[1])),
    "number of nodes": lambda p, m, s, x: m.sum(1) * len(x) + x.shape[0] + m.numel(),
    "squeezed": lambda p, m, s, x: m.sum(1) * s.squeeze().dim(),
    "branch on a value": lambda p, m, s, x: m.sum(1) if x.sum() > 0 else x,
    "type": lambda p, m, s, x: m.sum(1) if type(m).__name__.endswith("Tensor") else x,
    "complex numbers": lambda p, m, s, x: (m * 1j + s).sum(1).imag,
    "wide products": lambda p, m, s, x: m.repeat(1, 1, 3).transpose(1, 2) @ m.repeat(1, 1, 3),
    "large correction": lambda p, m, s, x: m.var(1, correction=2).nan_to_num(0, 0, 0),
    "view": through_a_view,
    "try": catching,
}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("function", MIXING.values(), ids=MIXING)
def test_functions_that_depend_on_the_buckets(device, bucketings, function):
    compare(device, function, orders=1)
    assert bucketings


@pytest.mark.parametrize(
    "number",
    [
        lambda n: round(n / 2),
        lambda n: math.ceil(n / 2),
        lambda n: math.trunc(n / 2),
        lambda n: (n / 2).as_integer_ratio()[0],
        lambda n: max(n, 2),
        lambda n: n == 1,
        lambda n: -n,
        lambda n: n // 2,
        lambda n: abs(n - 3),
        lambda n: int(n / 2),
    ],
)
def test_the_degree_as_a_python_number(device, bucketings, caplog, number):
    caplog.set_level(logging.DEBUG, "dgl_hip_ops.fusion")
    compare(device, lambda p, m, s, x: m.sum(1) * number(m.shape[1]), orders=0)
    assert bucketings and "as a Python number" in caplog.text


def test_a_refusal_is_remembered_until_a_setting_changes(device, bucketings, monkeypatch):
    g, drop, sums = uneven_graph().to(device), nn.Dropout(0.5), []
    g.ndata["x"] = torch.randn(NODES, 3).to(device)
    reduce = Segments.reduce
    monkeypatch.setattr(Segments, "reduce", lambda *args: sums.append(drop.training) or reduce(*args))
    for is_training in (True, True, False, True, False):
        drop.train(is_training)
        g.update_all(fn.copy_u("x", "m"), lambda nodes: {"y": drop(nodes.mailbox["m"].sum(1))})
    assert (sums, len(bucketings)) == ([True, False, False], 3)


def test_anomaly_detection_finds_nothing_in_nodes_without_edges(device):
    with torch.autograd.set_detect_anomaly(True):
        compare(device, lambda p, m, s, x: m.sum(1) / m.exp().sum(1) + m.logsumexp(1), orders=1)


def test_weights_for_each_place_of_a_regular_mailbox(device, bucketings):
    compare(device, lambda p, m, s, x: (m * p.vector[:, None]).sum(1) + (m * x).sum(1), uneven_graph([4] * 4))
    assert bucketings


CALLS = 0


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Lazy:
    calls = 0

    @property
    def scale(self):
        self.calls += 1
        return self.calls


class Doubled(torch.autograd.Function):
    calls = 0

    @staticmethod
    def forward(ctx, x):
        Doubled.calls += 1
        return 2 * x


def effects(device):
    """By name, a function of the summed messages that has an effect, and another that shows its state."""
    seen, tally, members, ticks = [], collections.defaultdict(int), set(), itertools.count()
    table, array, buffer = {"calls": 0}, np.zeros(1), torch.zeros(3).to(device)
    counting, lazy, hooked = Counting(), Lazy(), nn.Sequential(nn.Identity())
    holder, norm = types.SimpleNamespace(seen=seen), nn.BatchNorm1d(3).to(device)
    generator, append, calls = np.random.default_rng(0), functools.partial(seen.append, 1), 0
    hooked[0].register_forward_hook(lambda module, args, out: seen.append(len(out)))
    globals()["CALLS"] = Doubled.calls = 0

    def in_a_closure(x):
        nonlocal calls
        calls += 1

    def in_a_global(x):
        global CALLS
        CALLS += 1

    def in_a_dict(x):
        table["calls"] += 1
        return x * table["calls"]

    def in_a_default_dict(x):
        tally["calls"] += 1

    def in_a_default(x, kept=seen):
        kept += [1]

    def in_a_buffer(x):
        alias = buffer
        alias += 1
        return x * buffer

    def in_an_item(x):
        buffer[0] += 1

    def in_an_array(x):
        array[0] += 1

    def in_a_loop(x):
        for _ in ticks:
            return x

    return {
        "closure": (in_a_closure, lambda: calls),
        "global": (in_a_global, lambda: CALLS),
        "dict": (in_a_dict, lambda: table),
        "default dict": (in_a_default_dict, lambda: dict(tally)),
        "default": (in_a_default, lambda: seen),
        "list": (lambda x: seen.append(x), lambda: seen),
        "list, and then a refusal": (lambda x: seen.append(1) or x.flip(0), lambda: seen),
        "list of an object": (lambda x: (lambda y: y.seen.append(1))(holder), lambda: seen),
        "list of either": (lambda x: (holder if x.ndim else lazy).seen.append(1), lambda: seen),
        "partial": (lambda x: append(), lambda: seen),
        "map": (lambda x: list(map(seen.append, [1])) and x, lambda: seen),
        "set": (lambda x: members.add(len(members)), lambda: len(members)),
        "iterator": (in_a_loop, lambda: next(ticks)),
        "array": (in_an_array, array.tolist),
        "buffer": (in_a_buffer, lambda: buffer),
        "buffer's item": (in_an_item, lambda: buffer),
        "out": (lambda x: x + torch.add(buffer, 1, out=buffer), lambda: buffer),
        "inplace": (lambda x: x + functional.hardtanh(buffer.add(0), 1, 2, inplace=True), lambda: buffer),
        "attribute": (counting, lambda: counting.calls),
        "property": (lambda x: x * lazy.scale, lambda: lazy.calls),
        "hook": (hooked, lambda: seen),
        "custom function": (Doubled.apply, lambda: Doubled.calls),
        "batch norm": (lambda x: norm(torch.cat([x, x + 1])).chunk(2)[0], lambda: dict(norm.state_dict())),
        "print": (lambda x: print("called"), list),
        "log": (lambda x: logging.getLogger("reducer").warning("called"), list),
        "Python's draws": (lambda x: x * random.random(), random.random),
        "NumPy's draws": (lambda x: x * np.random.rand(), np.random.rand),
        "a generator's draws": (lambda x: x * generator.random(), generator.random),
        "torch's draws": (lambda x: x * torch.rand(()), lambda: torch.rand(())),
        "dropout of a constant": (lambda x: x * functional.dropout(torch.ones(9)).sum(), lambda: torch.rand(())),
    }


@pytest.mark.parametrize("name", effects("cpu"))
def test_effects_happen_as_in_stock(device, bucketings, capsys, caplog, name):
    g, found = uneven_graph(), []
    g.ndata["x"] = torch.randn(NODES, 3)
    for graph in (g, g.to(device)):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        effect, state = effects(graph.device)[name]

        def reduce(nodes, effect=effect):
            result = effect(total := nodes.mailbox["m"].sum(1))
            return {"y": total if result is None else result}

        caplog.clear()
        graph.update_all(fn.copy_u("x", "m"), reduce)
        found.append([graph.ndata["y"], state(), len(capsys.readouterr().out), len(caplog.records)])
    assert_same(found[1], found[0])
    assert bucketings


def test_dropout_draws_as_the_buckets_do(device, bucketings):
    g, drop, seen = uneven_graph().to(device), nn.Dropout(0.5), []
    g.ndata["x"] = torch.randn(NODES, 3).to(device)
    for is_on in (True, False):
        torch.manual_seed(0)
        with dgl_hip_ops.fuse(is_on):
            g.update_all(fn.copy_u("x", "m"), lambda nodes: {"y": drop(nodes.mailbox["m"]).sum(1)})
        seen.append([g.ndata["y"], torch.rand(3, device=device)])
    assert_same(*seen, tolerance=0)
    assert len(bucketings) == 2


def test_a_change_between_calls_is_seen(device, bucketings):
    g, layer, seen = uneven_graph().to(device), nn.ReLU(), []
    g.ndata["x"] = torch.randn(NODES, 3).to(device)
    update = functools.partial(g.update_all, fn.copy_u("x", "m"), lambda nodes: {"y": layer(nodes.mailbox["m"]).sum(1)})
    update()
    with layer.register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[1])):
        update()
    update()
    assert (seen, len(bucketings)) == ([1, 2, 3, 4, 7], 1)


@pytest.mark.parametrize(
    ("reduce", "error"),
    [
        (lambda nodes: {"y": nodes.mailbox["absent"].sum(1)}, KeyError),
        (lambda nodes: {"y": nodes.mailbox["m"].sum(5)}, IndexError),
        (lambda nodes: {"y": nodes.mailbox["m"].long().mean(1)}, RuntimeError),
        (lambda nodes: {"y": nodes.mailbox["m"]}, RuntimeError),
        (lambda nodes: None, TypeError | AttributeError),
    ],
)
def test_errors_are_the_functions_own(place, reduce, error):
    g = uneven_graph().to(place)
    g.ndata["x"] = torch.randn(NODES, 3).to(place)
    with pytest.raises(getattr(error, "__args__", error)):
        g.update_all(dgl.function.copy_u("x", "m"), reduce)
    assert "y" not in g.ndata


@pytest.mark.parametrize("dim", [0, 1])
def test_messages_are_freed_without_the_collector(device, dim):
    g, made = uneven_graph().to(device), []

    def message(edges):
        made.append(weakref.ref(m := torch.ones(len(edges), 2).to(device)))
        return {"m": m}

    gc.disable()
    try:
        g.update_all(message, lambda nodes: {"y": nodes.mailbox["m"].mul_(2)[..., :1].softmax(dim).sum(1)})
        assert made[0]() is None
    finally:
        gc.enable()


def test_the_log_names_the_cause(device, caplog):
    caplog.set_level(logging.DEBUG, "dgl_hip_ops.fusion")
    compare(device, MIXING["softmax over nodes"], orders=0)
    assert "keeps its degree buckets: it mixes nodes" in caplog.text and "in softmax" in caplog.text
