"""Random chains of operations along random dimensions. Whatever is called once must give the buckets' result."""

import random

import pytest
import torch

from integration.mailbox.helpers import Parts, compare, reduced, uneven_graph

COUNT = 50

# `a` is the chain so far and `b` an earlier value. `i` and `j` are dimensions, and `k` says whether to keep them.
STEPS = (
    *(f"a.{name}({{i}}, keepdim={{k}})" for name in ("sum", "mean", "amax", "logsumexp")),
    *(f"a {symbol} {{b}}" for symbol in "+-*@"),
    *(f"a.{name}({{i}})" for name in ("softmax", "log_softmax", "unsqueeze", "squeeze", "flatten", "cumsum")),
    *(f"a.{name}({{i}}, {{j}})" for name in ("transpose", "flatten")),
    *(f"torch.{name}([a, {{b}}], {{i}})" for name in ("cat", "stack")),
    *(f"a[{index}]" for index in (":, None", "..., 0", ":, :, :2", "..., None", ":, 0", ":, ..., 1:", "None")),
    *(f"a.reshape({shape})" for shape in ("a.size(0), -1", "-1, 4", "a.size(0), -1, 2", "*a.shape[:-1], 2, -1")),
    *("a.sum(({i}, {j}), {k})", "a.min({i}, {k})[0]", "a.var({i}, False, {k})", "a.chunk(2, {i})[0]"),
    *("a.select({i}, 0)", "a.unflatten({i}, (2, -1))", "a.expand_as({b})", "a.view_as({b})", "a.repeat(1, 1, 2)"),
    *("a * p.vector", "a * p.vector[:, None]", "a @ p.matrix", "p.linear(a)", "p.norm(a)", "a / a.size({i})"),
    *("a.permute(0, 2, 1)", "torch.where(a > 0, a, {b})", "a.tanh()", "a.unsqueeze(1).expand(-1, m.size(1), -1)"),
)


def random_function(rng):
    """The text of a function that works on some bucket, and ends with a value for each node."""
    scope = {"p": Parts(), "m": torch.ones(3, 5, 4), "s": torch.ones(3, 5, 1), "x": torch.ones(3, 4)}
    lines, names, last = [], ["m", "s", "x"], rng.choice("mmmx")
    while len(lines) < 4:
        dims = [rng.choice([1, 1, 2, -1, rng.randrange(-3, 4)]) for _ in "ij"]
        step = rng.choice(STEPS).format(i=dims[0], j=dims[1], k=rng.random() < 0.5, b=rng.choice(names))
        try:
            scope[name := f"v{len(lines)}"] = eval(step, {"torch": torch, "a": scope[last], **scope})
        except (RuntimeError, IndexError):
            continue
        lines.append(f"a = {last}; {name} = {step}")
        names.append(last := name)
    ragged = tuple(at for at, length in enumerate(scope[last].shape) if at and not length % 5)
    return "\n ".join(["def function(p, m, s, x):", *lines, f"return {last}" + f".sum({ragged})" * bool(ragged)])


@pytest.mark.parametrize("degrees", [[2, 0, 4, 1, 4, 2], [4, 4, 4, 4]])
def test_random_functions(device, bucketings, degrees):
    rng, g, called_once = random.Random(len(degrees)), uneven_graph(degrees), 0
    for _ in range(COUNT):
        exec(text := random_function(rng), scope := {"torch": torch})
        inputs = torch.ones(g.num_edges(), 4), torch.ones(g.num_edges(), 1), torch.ones(g.num_nodes(), 4)
        try:
            reduced(g, Parts(), scope["function"], *inputs)
        except (RuntimeError, IndexError):  # stock refuses it on this graph
            continue
        bucketings.clear()
        print(text)  # for a failure
        compare(device, scope["function"], g, orders=1, tolerance=1e-7)
        called_once += not bucketings
    assert called_once > COUNT // 8
