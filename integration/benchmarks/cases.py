"""What a workload is, and the register of them."""

import os
from collections.abc import Callable
from typing import NamedTuple

import torch

IS_TRIAL = os.environ.get("BENCH_GRAPHS") == "tiny"
PYG_ALONE = ("PyG", "PyG compiled")  # these peers run with dgl_hip_ops disabled


class Case(NamedTuple):
    run: Callable  # through DGL's public API
    check: Callable  # takes the result
    make_peer: Callable | None = None  # takes a peer's name, and returns its way to do the same work
    moved_bytes: int | None = None  # what the operator reads and writes, counting each gathered row
    notes: dict | None = None  # further fields of the result, which may be filled as the case runs


class Workload(NamedTuple):
    group: str
    graphs: tuple[str, ...]  # empty if it makes its own input
    peers: tuple[str, ...]
    make: Callable[..., Case]  # takes a graph, or the device if it has no graphs
    turns: int  # how often each side is timed, one after the other, so that a slow spell of the host hits all


WORKLOADS: dict[str, Workload] = {}


def workload(group, variants, graphs=(), peers=(), turns=1):
    """Registers a function under each name in `variants`, with that name's arguments after its first."""

    def register(function):
        for name, rest in variants.items():
            WORKLOADS[name] = Workload(group, graphs, peers, lambda first, rest=rest: function(first, *rest), turns)
        return function

    return register


def scaled(count):
    """A trial run only shows that the suite works."""
    return max(count // 1000, 2) if IS_TRIAL else count


def features(g, *shape, dtype=torch.float32):
    return torch.randn(*shape, device=g.device).to(dtype)


def assert_near(actual, expected):
    """Loose enough for DGL's half-precision sums."""
    error = (actual.double() - expected.double()).norm() / expected.double().norm()
    assert error < (1e-3 if actual.element_size() > 2 else 0.1)
