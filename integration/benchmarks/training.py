"""Makes a workload of a training program: its loop, its captured form, and the check of both."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from dgl.utils import recursive_apply
from torch import nn

from integration.benchmarks.cases import IS_TRIAL, Case, assert_near, workload
from integration.benchmarks.graphs import molecules

GROUP = "Whole programs"
WARM_CALLS = 0 if IS_TRIAL else 50  # by then capture has recorded, and has timed its replays against plain steps


class Program(NamedTuple):
    model: nn.Module
    batches: Callable  # yields the model's arguments, then the target
    loss: Callable = nn.functional.cross_entropy
    steps: int = 10
    in_bf16: bool = False


def trainer(program, call, device):
    """A function that takes the program's steps through `call`, and returns the sum of their losses."""
    optimizer = torch.optim.Adam(program.model.parameters())

    def train():
        total = 0.0
        for *arguments, target in itertools.islice(program.batches(), 1 if IS_TRIAL else program.steps):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=program.in_bf16 and device.type == "cuda"):
                loss = program.loss(call(*arguments), target)
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total

    return train


def assert_same_outputs(actual, expected):
    for pair in zip(*([out] if torch.is_tensor(out) else out for out in (actual, expected)), strict=True):
        assert_near(*(out.detach().cpu() for out in pair))


def check_on_the_host(model, small, device):
    """The trained model must agree with stock DGL on the CPU, on a batch of the program `small`."""
    *arguments, _ = next(iter(small.batches()))
    small.model.load_state_dict(model.state_dict())
    expected = small.model.eval()(*arguments)  # first, since PyG moves a batch in place
    actual = model.eval()(*recursive_apply(arguments, lambda argument: argument.to(device)))
    assert_same_outputs(actual, expected)
    model.train()


def captured_trainer(program, device, notes):
    from dgl_hip_ops.replay.captured import capture, replayer_of

    call = capture(program.model)
    train, tally = trainer(program, call, device), replayer_of(call).tally
    while tally.calls < (min(WARM_CALLS, 10) if tally.causes else WARM_CALLS):  # one that steps aside settles sooner
        train()
    notes["replays"] = tally.replays > 0 and not tally.causes
    # A replay draws other dropout masks than the plain model.
    if notes["replays"] and not any(isinstance(part, nn.Dropout) and part.p for part in call.modules()):
        *arguments, _ = next(iter(program.batches()))
        assert_same_outputs(call(*arguments), program.model(*arguments))
    return train


def trains(variants, graph, group=GROUP, peers=(), turns=1):
    """Registers a function that takes a graph and a variant's arguments, and returns a Program."""

    def register(make):
        def case(g, *rest):
            program, notes = make(g, *rest), {}
            program.model.to(g.device)

            def check(total):
                assert 0 < total < float("inf")
                check_on_the_host(program.model, make(molecules(4), *rest), g.device)

            def make_peer(peer):
                if peer == "captured":
                    return captured_trainer(program, g.device, notes)
                return trainer(program, program.model if peer == "PyG" else torch.compile(program.model), g.device)

            return Case(trainer(program, program.model, g.device), check, make_peer, notes=notes)

        workload(group, variants, (graph,), ("captured", *peers), turns)(case)
        return make

    return register
