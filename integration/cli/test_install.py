"""Each kind of package installs outside the checkout and runs the demo."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.tools import ROOT

pytestmark = pytest.mark.toolchain


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_and_runs(tmp_path, kind):
    if kind == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    else:
        run(sys.executable, "-m", "build", f"--{kind}", "--outdir", tmp_path / "dist", ROOT)
        (package,) = (tmp_path / "dist").iterdir()
    if kind == "wheel":
        assert "dgl_hip_ops/py.typed" in zipfile.ZipFile(package).namelist()

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    # torch and DGL are borrowed, not downloaded again. Start-up files in a borrowed folder do not run.
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    (site / "zz_borrowed.pth").write_text(
        "\n".join(path for path in sys.path if Path(path, "torch").is_dir() or Path(path, "dgl").is_dir())
    )

    where = "import dgl, dgl_hip_ops; from dgl_hip_ops.runtime.source import KERNELS; print(KERNELS)"
    assert run(python, "-c", where, cwd=tmp_path).splitlines()[-1] == str(site / "dgl_hip_ops/kernels")
    assert "test accuracy" in run(python, "-m", "dgl_hip_ops", "demo", "--steps", "2", cwd=tmp_path)
