import argparse
import os
import subprocess
import sys
from pathlib import Path

from dgl_hip_ops.cli.run import with_plugin
from integration import upstream

# Each part's runs of pytest, by their folders under tests/python. One run cannot have two files of the same name.
# DGL's tests of several processes all listen on one port, so they fail under pytest-xdist's -n.
PARTS = {
    "core": [["common"], [f"pytorch/{name}" for name in ("nn", "dataloading", "geometry", "mpops", "utils")]],
    "sparse": [["pytorch/sparse"]],
    "graphbolt": [["pytorch/graphbolt"]],
    "distributed": [["../distributed"], ["pytorch/distributed"]],
}
# These put their features on the test device and their graphs on the CPU, so on any DGL they work only there.
CPU_ONLY = ["../distributed"]
PYTEST = ["-m", "pytest", "-p", "integration.upstream.plugin", "--ignore=common/data"]
# A checkout that lies inside ours would otherwise get our settings, and with them strict mode.
PYTEST += ["--rootdir=.", "--confcutdir=.", "-c", os.devnull]
PASSED_OR_NONE_SELECTED = {0, 5}

parser = argparse.ArgumentParser("python -m integration.upstream", description=upstream.__doc__, allow_abbrev=False)
parser.add_argument("checkout", type=Path, help="DGL's source, of the installed version")
parser.add_argument("--part", action="append", choices=PARTS, help="may be repeated (default: core)")
parser.add_argument("--device", choices=["gpu", "cpu"], default=os.environ.get("DGLTESTDEV", "gpu"))
chosen, pytest_options = parser.parse_known_args()
if not (tests := (chosen.checkout / "tests").resolve()).is_dir():
    parser.error(f"{tests} is not a folder")

paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), str(tests), os.environ.get("PYTHONPATH")]))
offline = {"DGL_REPO": "downloads-are-off://", "GLOO_SOCKET_IFNAME": "lo"}
environment = with_plugin({**os.environ, **offline, "PYTHONPATH": paths})
codes = {
    subprocess.call(
        [sys.executable, *PYTEST, *folders, *pytest_options],
        cwd=tests / "python",
        env=environment | {"DGLTESTDEV": "cpu" if folders == CPU_ONLY else chosen.device},
    )
    for part in chosen.part or ["core"]
    for folders in PARTS[part]
}
sys.exit(0 if 0 in codes and codes <= PASSED_OR_NONE_SELECTED else 1)
