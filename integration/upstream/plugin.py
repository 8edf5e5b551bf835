"""The pytest plugin: turns dgl_hip_ops on, and marks the failures that expected_failures.txt lists."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dgl_datapipes import torchdata_modules
from integration.upstream import expected_failures, offline
from tests.support.device import accelerator


def seed_everything():
    import dgl

    for seed in (random.seed, np.random.seed, torch.manual_seed, dgl.seed):
        seed(0)


def pytest_configure():
    device = accelerator()
    sys.modules.update(torchdata_modules())  # two of GraphBolt's test files import its datapipes themselves
    seed_everything()  # cases are built from random graphs while they are collected
    if device.type != "cuda" and os.environ["DGLTESTDEV"] == "gpu":
        import backend

        _point_at_the_simulated_device(backend, device)


def _point_at_the_simulated_device(backend, device):
    backend.cuda = lambda: device
    backend._default_context = device
    for function in (backend.zeros, backend.ones, backend.full, backend.full_1d):
        function.__defaults__ = (*function.__defaults__[:-1], device)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """One test names its parameter "use_graphbolt,", for which a current pytest wants tuples."""
    marks = metafunc.definition.own_markers
    for place, mark in enumerate(marks):
        if mark.name == "parametrize" and mark.args[0] == "use_graphbolt,":
            marks[place] = pytest.mark.parametrize("use_graphbolt", mark.args[1]).mark


def pytest_collection_modifyitems(items):
    expected_failures.mark(items, Path(__file__).with_name("expected_failures.txt"))
    for item in items:
        offline.stand_in(item.module)


@pytest.fixture(autouse=True)
def _seeded():
    seed_everything()
