"""The pytest plugin: keeps PyG's tests offline, seeds them, and marks the failures that expected_failures.txt lists."""

import multiprocessing
from pathlib import Path

import pytest
import torch
import torch_geometric
import torch_geometric.testing

from dgl_hip_ops.fusion import scope
from integration.upstream import expected_failures

DOWNLOADS = pytest.mark.skip(reason="downloads a data set or a model")
DOWNLOADING_MARKS = ("dataset", "rag")


def pytest_addoption(parser):
    parser.addoption("--fuse", action="store_true", help="fuses on a graph of any size, also on the CPU")


def pytest_configure(config):
    if config.getoption("--fuse"):
        scope.is_worthwhile = lambda relation: relation.num_edges > 0
    torch_geometric.testing.onlyOnline = DOWNLOADS  # PyG's own contacts an outside address as a test file is imported
    torch_geometric.seed_everything(0)  # each worker of pytest-xdist must collect the same cases
    for mark in DOWNLOADING_MARKS:
        config.addinivalue_line("markers", f"{mark}: downloads")


def pytest_collection_modifyitems(config, items):
    expected_failures.mark(items, Path(__file__).with_name("expected_failures.txt"))
    if config.getoption("--fuse"):
        expected_failures.mark(items, Path(__file__).with_name("expected_failures_fused.txt"))
    for item in items:
        if any(map(item.get_closest_marker, DOWNLOADING_MARKS)):
            item.add_marker(DOWNLOADS)


@pytest.fixture(autouse=True)
def _seeded_and_isolated():
    """Some tests change how workers start, and would leave that to all later ones."""
    torch.manual_seed(0)  # not Python's generator, which names the module that each Sequential compiles
    start_method = multiprocessing.get_start_method()
    yield
    multiprocessing.set_start_method(start_method, force=True)
