"""The first report. Without a GPU its benchmark runs on the reference, in place of one."""

import json

import pytest
import torch

from dgl_hip_ops import ops
from dgl_hip_ops.cli import benchmark, doctor, report
from dgl_hip_ops.errors import InputError


@pytest.fixture
def path(monkeypatch, tmp_path):
    device, measurements = torch.device("cuda" if torch.cuda.is_available() else "cpu"), benchmark.measurements
    monkeypatch.setattr(benchmark, "NODES", 200)
    monkeypatch.setattr(benchmark, "SECONDS_EACH", 0)
    monkeypatch.setattr(benchmark, "measurements", lambda gpu: measurements(device))
    diagnosis = {"gpus": [{"name": "a GPU", "backend": "torch reference", "reason": "a test"}], "problems": []}
    monkeypatch.setattr(doctor, "diagnose", lambda: diagnosis | {"ok": True})
    return tmp_path / "my report.json"


def test_it_holds_the_diagnosis_and_every_timing(path):
    assert report.report(path) == 0
    found = json.loads(path.read_text())
    assert (found["unfinished"], found["setup"]["torch"], len(found["benchmark"])) == (None, torch.__version__, 30)
    assert all(timing["ms"] > 0 for timing in found["benchmark"].values())
    assert found["benchmark"]["copy_u_sum 64, hub"]["torch_ms"] > 0


def test_a_wrong_answer_and_a_crash_are_both_on_record(path, monkeypatch):
    def crash(*arguments):
        raise KeyboardInterrupt

    right = ops.binary_reduce
    monkeypatch.setattr(ops, "binary_reduce", lambda *arguments, **options: right(*arguments, **options) + 1)
    monkeypatch.setattr(ops, "edge_softmax", crash)
    with pytest.raises(KeyboardInterrupt):
        report.report(path)
    found = json.loads(path.read_text())
    assert (found["unfinished"], found["ok"]) == ("edge_softmax 4, uniform", False)
    assert "not close" in found["benchmark"]["copy_u_sum 1, uniform"]["error"]


def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match=r"cannot write .*No such file"):
        report.report(tmp_path / "nowhere/report.json")
