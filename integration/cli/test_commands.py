"""python -m dgl_hip_ops demo, doctor and run."""

import json
import re

import numpy as np
import pytest
import torch

from dgl_hip_ops.cli import dataset
from integration.helpers import python

HAS_GPU = torch.cuda.is_available()


def command(*arguments, **options):
    return python("-m", "dgl_hip_ops", *arguments, **options)


@pytest.fixture
def arrays():
    data = dataset.synthetic(400, 10, 4)
    return {name: values.numpy() for name, values in data._asdict().items()}


def test_the_demo_learns_and_says_what_did_the_work(tmp_path):
    first = command("demo", "--steps", 40, DGL_HIP_OPS_CACHE_DIR=str(tmp_path))
    assert "40/40" in first.stderr
    assert float(re.search(r"test accuracy: (.*)", first.stdout)[1]) > 0.9
    assert re.search(r"sampled edges a second: [1-9]", first.stdout)
    assert ("No GPU found" in first.stdout) != HAS_GPU
    assert ("back end: dgl_hip_ops kernels" if HAS_GPU else "back end: stock DGL") in first.stdout
    if HAS_GPU:
        assert "compiling: 0.0 s" not in first.stdout
        assert "compiling: 0.0 s" in command("demo", "--steps", 2, DGL_HIP_OPS_CACHE_DIR=str(tmp_path)).stdout


@pytest.mark.gpu
def test_without_cupy_the_demo_trains_on_the_reference_with_one_warning(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('hidden')")
    done = command("demo", "--steps", 40, cwd=tmp_path, DGL_HIP_OPS_STRICT="0")
    assert done.stderr.count("cannot run its kernels") == 1
    assert "back end: torch reference" in done.stdout
    assert float(re.search(r"test accuracy: (.*)", done.stdout)[1]) > 0.9


def test_the_demo_reads_a_file_and_names_a_missing_one(tmp_path, arrays):
    np.savez(tmp_path / "my graph.npz", **arrays)
    assert "400 nodes, 4,000 edges" in command("demo", "--data", "my graph.npz", "--steps", 2, cwd=tmp_path).stdout
    missing = command("demo", "--data", "nothing.npz", check=False)
    assert (missing.returncode, "error: cannot read nothing.npz" in missing.stderr, "Traceback" in missing.stderr) == (
        1,
        True,
        False,
    )


def test_a_file_saved_another_way_gives_the_same_data(tmp_path, arrays):
    mask = np.zeros(400, dtype=bool)
    mask[arrays["test_idx"]] = True
    changes = {
        "src": arrays["src"].astype(">u2"),
        "dst": arrays["dst"].astype(float),
        "feat": np.asfortranarray(arrays["feat"], dtype=float),
        "label": arrays["label"][:, None] * 10 + 1,
        "test_idx": mask,
    }
    np.savez(tmp_path / "plain.npz", **arrays | {"test_idx": np.sort(arrays["test_idx"])})
    np.savez_compressed(tmp_path / "other.npz", **arrays | changes)
    torch.testing.assert_close(dataset.load(tmp_path / "other.npz"), dataset.load(tmp_path / "plain.npz"))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("shape", [(400,), (400, 1), (1, 400)])
def test_a_mask_of_any_type_gives_its_nodes(tmp_path, arrays, dtype, shape):
    mask = np.isin(np.arange(400), [3, 7, 399]).astype(dtype).reshape(shape)
    np.savez(tmp_path / "mask.npz", **arrays | {"train_idx": mask, "test_idx": np.array([1, 0])})
    data = dataset.load(tmp_path / "mask.npz")
    assert (data.train_idx.tolist(), data.test_idx.tolist()) == ([3, 7, 399], [1, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": None, "src": None}, "lacks the arrays src, label; it holds dst, feat"),
        ({"src": np.array([0])}, "equally long"),
        ({"train_idx": np.array([400])}, "train_idx holds 400"),
        ({"train_idx": np.array([0.5])}, "whole numbers"),
        ({"train_idx": np.array(["a"])}, "vector of integers"),
        ({"train_idx": np.arange(399) % 2}, "train_idx is a mask of 399 values"),
        ({"train_idx": np.ones(399, dtype=bool)}, "train_idx is a mask of 399 values"),
        ({"train_idx": np.arange(400) % 2 * 255}, "train_idx has a value for each node"),
        ({"test_idx": np.arange(400) % 3}, "test_idx has a value for each node"),
        ({"src": np.ones(4000, dtype=bool)}, "src must be a vector of integers"),
        ({"src": np.full(4000, 2049, dtype=np.float16)}, "too large for float16"),
        ({"dst": np.full(4000, 2**64 - 1, dtype=np.uint64)}, "too large for uint64"),
        ({"test_idx": np.zeros(0)}, "must not be empty"),
        ({"label": np.zeros(3)}, "each of feat's 400 rows"),
        ({"label": np.zeros((400, 2))}, r"shape \(400, 2\)"),
        ({"label": -np.ones(400)}, "holds -1"),
        ({"feat": np.full((400, 2), np.nan)}, "finite"),
        ({"feat": np.zeros(400)}, "matrix of numbers"),
        ({"feat": np.array([{}])}, "cannot read the array feat"),
    ],
)
def test_a_bad_file_is_named(tmp_path, arrays, change, message):
    np.savez(tmp_path / "bad.npz", **{name: values for name, values in (arrays | change).items() if values is not None})
    with pytest.raises(ValueError, match=message):
        dataset.load(tmp_path / "bad.npz")


def test_the_doctor_reports_as_text_and_as_json():
    assert "All is well." in command("doctor").stdout
    report = json.loads(command("doctor", "--json").stdout)
    assert (report["ok"], report["setup"]["torch"], len(report["gpus"])) == (
        True,
        torch.__version__,
        torch.cuda.device_count(),
    )


PROGRAM = """
import multiprocessing, sys
import dgl

def is_patched():
    return hasattr(dgl.to_block, "__wrapped__")

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], is_patched(), pool.apply(is_patched))
    from tests.support.device import accelerator
    g = dgl.graph(([0], [1])).to(accelerator())
    dgl.sort_csr_by_tag(g, g.nodes())
    sys.exit(3)
"""


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]])
def test_run_turns_the_plugin_on_in_workers_too_and_reports(tmp_path, how):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = command("run", *how, "--help", "two words", cwd=tmp_path, check=False, DGL_HIP_OPS_STRICT="0")
    assert (done.returncode, done.stdout) == (3, "['--help', 'two words'] True True\n")
    assert re.search(r"round trip\n  DGLHeteroSortOutEdges: 1 calls, [\d.]+ s\n$", done.stderr)
