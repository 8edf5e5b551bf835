import concurrent.futures
import multiprocessing
import os

import pytest

from dgl_hip_ops.runtime import cache

BINARY = bytes(range(256)) * 4000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DGL_HIP_OPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_binary_is_built_once_for_each_key():
    assert [cache.cached(key, lambda value=value: value) for key, value in (("a", b"1"), ("a", b"2"), ("b", b"3"))] == [
        b"1",
        b"1",
        b"3",
    ]


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-1], lambda stored: stored[:99] + b"?" + stored[100:]]
)
def test_a_damaged_file_is_replaced(folder, damage):
    cache.cached("key", lambda: BINARY)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("key", lambda: b"new") == cache.cached("key", lambda: b"newer") == b"new"


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file in the folder's place, which stops even root")
    assert [cache.cached("key", lambda value=value: value) for value in (b"1", b"2")] == [b"1", b"2"]


def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(cache.Path, "replace", refuse)
    assert (cache.cached("key", lambda: BINARY), os.listdir(folder)) == (BINARY, [])


def _use_every_key(_):
    return all(cache.cached(str(key), lambda: BINARY) == BINARY for key in range(20))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_share_it(folder):
    with concurrent.futures.ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        assert all(pool.map(_use_every_key, range(4)))
    assert len(os.listdir(folder)) == 20
