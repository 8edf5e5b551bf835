"""A replay follows the Python state that the model reads, and never loses what the model does to it."""

import collections
import dataclasses
import functools
import gc
import itertools
import logging
import os
import random
import time
import types
import weakref
from collections.abc import Mapping

import dgl
import numpy as np
import pytest
import torch
from torch import nn

from integration.capture.helpers import Model, convolve, molecules, plain_step, ring, train_both

TEMPERATURE = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    value: float = 1.0


class Trainer:
    """As Lightning's, it shows its epoch through properties, and has other counters that change at every step."""

    def __init__(self):
        self.loop = types.SimpleNamespace(progress=types.SimpleNamespace(processed=1), steps=0)

    @property
    def epoch(self):
        return self.loop.progress.processed


def holding(holder, read, write):
    """A model that multiplies by `read(holder)`, and the change to make."""
    return convolve(lambda m, g, h: h * read(m.holder), holder=holder), lambda m, value: write(m.holder, value)


def of_attribute(holder):
    return holding(holder, lambda x: x.value, lambda x, value: setattr(x, "value", value))


def of_item(holder, key):
    return holding(holder, lambda x: x[key], lambda x, value: x.__setitem__(key, value))


def a_global():
    return convolve(lambda m, g, h: h / TEMPERATURE), lambda m, value: globals().update(TEMPERATURE=value)


def a_closure():
    scale = 1.0

    def change(m, value):
        nonlocal scale
        scale = value

    return convolve(lambda m, g, h: h * scale), change


def a_class():
    kind = type("Config", (), {"value": 1.0})
    return holding(kind(), lambda x: x.value, lambda x, value: setattr(kind, "value", value))


def a_trainer():
    def change(m, value):
        m.trainer.loop.progress.processed, m.trainer.loop.steps = value, m.trainer.loop.steps + 1

    trainer = Trainer()
    return convolve(lambda m, g, h: h * m.trainer.epoch, trainer=weakref.proxy(trainer), kept=[trainer]), change


def a_cached_function():
    config = functools.cache(lambda: types.SimpleNamespace(value=1.0))
    return holding(config, lambda x: x().value, lambda x, value: setattr(x(), "value", value))


def a_module_that_gains_a_hook():
    def change(m, value):
        if value != 1 and not m.conv._forward_hooks:
            m.conv.register_forward_hook(lambda module, args, result: result * 3)

    return convolve(), change


def a_replaced_parameter():
    def change(m, value):
        if m.conv.fc_self.weight.requires_grad and value != 1:
            m.conv.fc_self.weight = nn.Parameter(m.conv.fc_self.weight.detach() * 2, requires_grad=False)

    return convolve(), change


def a_module_that_is_imported_inside():
    def forward(m, g, h):
        from collections import abc  # noqa: F401 (a package's import runs Python's own code)

        from integration.capture.test_state import TEMPERATURE

        return h / TEMPERATURE

    return convolve(forward), a_global()[1]


READS = {
    "an import": a_module_that_is_imported_inside,
    "a tensor's attribute": lambda: of_attribute(torch.ones(())),
    "an order": lambda: holding(
        {1.0: None, 3.0: None}, lambda x: list(x)[-1], lambda x, value: x.update({value: x.pop(value)})
    ),
    "a global": a_global,
    "a closure": a_closure,
    "a class": a_class,
    "a trainer": a_trainer,
    "a cached function": a_cached_function,
    "a hook": a_module_that_gains_a_hook,
    "a parameter": a_replaced_parameter,
    "an object": lambda: of_attribute(types.SimpleNamespace(value=1.0)),
    "a slot": lambda: of_attribute(Slotted()),
    "a list": lambda: of_item([0, 1.0], 1),
    "a dict": lambda: of_item(collections.defaultdict(float), "value"),
    "an array": lambda: holding(np.ones(2), lambda x: float(x[1]), lambda x, value: x.fill(value)),
    "a host tensor": lambda: holding(torch.ones(()), lambda x: x, lambda x, value: x.data.fill_(value)),
    "a set": lambda: holding(set(), lambda x: 1 + (3.0 in x), set.add),
    "the environment": lambda: holding(
        None, lambda _: float(os.getenv("SCALE")), lambda _, x: os.environ.update(SCALE=str(x))
    ),
    "a computed name": lambda: holding(
        types.SimpleNamespace(a1=1.0), lambda x: getattr(x, f"a{len('x')}"), lambda x, value: setattr(x, "a1", value)
    ),
    "a new attribute": lambda: holding(
        types.SimpleNamespace(),
        lambda x: getattr(x, "value", 1),
        lambda x, value: value == 1 or setattr(x, "value", value),
    ),
    "a frozen layer": lambda: (convolve(), lambda m, value: m.conv.fc_self.requires_grad_(value == 1)),
    "a layer's setting": lambda: (
        convolve(lambda m, g, h: m.activation(h), activation=nn.LeakyReLU()),
        lambda m, value: setattr(m.activation, "negative_slope", value),
    ),
}


@pytest.mark.parametrize("name", READS)
def test_a_change_is_seen(device, name, monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    changes = {}

    def make():
        model, changes[id(vars(model))] = READS[name]()
        return model

    def step(model, g, x, number):
        model.zero_grad()
        changes[id(vars(model))](model, float("1" if number < 6 else "3"))  # a new object, also where it is equal
        return plain_step(model, g, x)

    found = train_both(make, [(*batch, at) for at, batch in enumerate(molecules(device, [5] * 9))], device, step)
    assert found.recorded == 2 and found.replays >= 4


def test_a_feature_of_a_graph_that_the_model_holds_is_replaced(device):
    features, edges = torch.randn(2, 18, 4).to(device), ring(9)

    def make():
        return Model(
            lambda m: dgl.ops.copy_e_sum(m.g, m.linear(m.g.edata["e"])), g=edges.to(device), linear=nn.Linear(4, 4)
        )

    def step(model, number, kept={}):  # noqa: B006
        if number % 5 == 0:
            model.g.edata["e"] = kept[id(model), number] = features[number // 5].clone()
        return plain_step(model)

    found = train_both(make, [(number,) for number in range(10)], device, step)
    assert (found.replays, found.recorded) == (6, 2)


def test_a_state_that_comes_back_needs_no_new_recording(device):
    def step(model, g, x, number):
        model.scale = 1 + number // 4 % 2
        return plain_step(model, g, x)

    batches = [(*batch, at) for at, batch in enumerate(molecules(device, [5] * 16))]
    found = train_both(convolve(lambda m, g, h: h * m.scale), batches, device, step)
    assert (found.replays, found.recorded) == (12, 2)


def test_what_a_first_call_sets_up_is_forgiven(device):
    def forward(m, g, h):
        if m.cache is None:
            m.cache = torch.arange(4.0, device=h.device)
        return m.lazy(h * m.cache)

    assert train_both(lambda: convolve(forward, cache=None, lazy=nn.Identity()), molecules(device), device).replays == 3


def test_a_graph_that_the_model_knows_by_its_identity(device):
    def forward(m, g, x):
        if m.last is not g:
            m.last, m.reversed = g, dgl.reverse(g)
        return m.conv(m.reversed, x)

    graphs, x = [ring(9).to(device) for _ in range(2)], torch.randn(9, 4).to(device)
    model = Model(forward, conv=dgl.nn.GraphConv(4, 4), last=None)
    assert train_both(model, [(graphs[at > 5], x) for at in range(8)], device).replays == 2


def test_a_feature_that_is_first_read_later(device):
    def forward(m, g, h):
        try:
            return h + g.ndata["x"] if m.adds else h
        except Exception:
            return h

    def step(model, g, x, number):
        g.ndata["x"], model.adds = x, number > 3
        return plain_step(model, g, x)

    batches = [(*batch, at) for at, batch in enumerate(molecules(device, [5] * 10))]
    assert train_both(convolve(forward), batches, device, step).replays == 2


def test_what_libraries_keep_for_themselves_is_no_state(device):
    @torch.autocast("cpu", enabled=False)
    def forward(m, g, h):
        return h * (1 + isinstance(h, Mapping))

    def step(model, g, x):
        assert not isinstance(type("New", (), {})(), Mapping)
        return plain_step(model, g, x)

    found = train_both(convolve(forward), molecules(device, [5] * 5), device, step)
    assert (found.replays, found.recorded) == (2, 1)


def test_a_size_that_is_stored_and_seldom_differs(device, lenient):
    model = convolve(lambda m, g, h: setattr(m, "count", g.batch_size) or h)
    with pytest.warns(RuntimeWarning, match="changes Model.count"):
        train_both(model, molecules(device, (5, 5, 5, 5, 3)), device, lambda m, *x: (plain_step(m, *x), m.count))


def test_a_tensor_that_is_given_other_memory_is_not_rehearsed(device, lenient):
    def forward(m, g, h):
        m.total.data = (new := m.total + 1).data
        vars(m.total).update(vars(new))  # the simulated device keeps its memory there
        return h * m.total

    with pytest.warns(RuntimeWarning, match="changes Model.total"):
        assert not train_both(convolve(forward, total=nn.Buffer(torch.zeros(4))), molecules(device), device).replays


def count(m, g, h):
    m.calls += 1
    return h * m.calls


def keep(m, g, h):
    m.kept = h.detach()
    return h


def keep_the_gradient(m, g, h):
    h.register_hook(lambda gradient: m.log.append(gradient.sum()))
    return h


def effect(function, **members):
    return lambda: convolve(lambda m, g, h: h * function(m), **{name: make() for name, make in members.items()})


EFFECTS = {
    "changes Model.calls": lambda: convolve(count, calls=0),
    "changes Model.kept": lambda: convolve(keep),
    r"changes Model.log at .*append\(gradient": lambda: convolve(keep_the_gradient, log=[]),
    r"changes Model.log at .*append\(1": effect(lambda m: m.log.append(1) or len(m.log), log=list),
    "changes Model.array": effect(lambda m: float(np.add(m.array, 1, out=m.array)[0]), array=lambda: np.zeros(1)),
    "changes Model.on_host": effect(lambda m: m.on_host.add_(1).clone(), on_host=lambda: torch.zeros(())),
    "reads the iterator Model.numbers": effect(lambda m: next(m.numbers), numbers=itertools.count),
    r"on the host at .*m\.python": effect(lambda m: m.python.random(), python=lambda: random.Random(0)),
    r"on the host at .*m\.numpy": effect(lambda m: m.numpy.random(), numpy=lambda: np.random.default_rng(0)),
    r"on the host at .*m\.draw": effect(lambda m: m.draw(), draw=lambda: functools.partial(random.Random(0).random)),
    "from a generator of its own": effect(
        lambda m: torch.rand((), generator=m.own), own=lambda: torch.Generator().manual_seed(0)
    ),
    "calls print": effect(lambda m: print("step") or 1),
    "calls time": effect(lambda m: time.time() > 0),
    "calls manual_seed": effect(lambda m: torch.manual_seed(0) and 1),
    r"calls .*logging": effect(lambda m: logging.getLogger("model").warning("step") or 1),
}


@pytest.mark.parametrize("cause", EFFECTS)
def test_a_side_effect_happens_once_for_each_call(device, lenient, cause, capsys):
    def step(model, g, x):
        return plain_step(model, g, x), len(getattr(model, "log", ())), getattr(model, "kept", None)

    with pytest.warns(RuntimeWarning, match=cause):
        assert not train_both(EFFECTS[cause], molecules(device), device, step).replays
    assert capsys.readouterr().out.count("step") in (0, 12)


@pytest.mark.parametrize(
    "condition",
    [
        lambda g, h: g.num_nodes() < 20,
        lambda g, h: 0.5 * len(h) < 10,
        lambda g, h: h.shape[0] % 2,
        lambda g, h: g.batch_size == 3,
        lambda g, h: min(h.numel(), 80) < 80,
    ],
    ids=["num_nodes", "len", "parity", "batch_size", "numel"],
)
def test_a_branch_on_a_size_is_followed(device, condition):
    sizes = [[9, 7, 8, 6], [9, 9, 8, 6], [7, 7, 8, 6], [9, 7, 8, 6], [5, 5, 5], [5, 5, 3], [9, 7, 8, 4], [5, 5, 7]]
    graphs = [dgl.batch([ring(count) for count in counts]).to(device) for counts in sizes]
    batches = [(g, torch.randn(g.num_nodes(), 4).to(device)) for g in graphs]
    found = train_both(convolve(lambda m, g, h: h * 3 if condition(g, h) else h.tanh()), batches, device)
    assert (found.replays, found.recorded) == (4, 2)


def test_a_collection_is_no_effect_of_the_model(device):
    times, model = [], convolve(lambda m, g, h: h * len([[] for _ in range(3 * 700)][:1]))
    gc.callbacks.append(callback := lambda *_: times.append(time.perf_counter()))
    thresholds = gc.get_threshold()
    gc.set_threshold(700)
    try:
        assert train_both(model, molecules(device), device).replays == 3
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(callback)
    assert times and gc.isenabled()
