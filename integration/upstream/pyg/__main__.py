import argparse
import os
import subprocess
import sys
from pathlib import Path

from dgl_hip_ops.cli.run import with_plugin
from integration.upstream import pyg

# Each part's folders and files. A release that lacks one does without it.
PARTS = {
    "loaders": ["loader", "sampler", "utils/test_trim_to_layer.py"],
    "extensions": [
        "nn/pool",
        "nn/unpool",
        "nn/dense/test_linear.py",
        "nn/test_to_hetero_module.py",
        *(f"nn/conv/test_{name}_conv.py" for name in ("edge", "gravnet", "rgcn", "spline", "x")),
        *(f"nn/models/test_{name}.py" for name in ("gnnff", "node2vec", "schnet", "tgn", "visnet")),
        *(f"transforms/test_{name}.py" for name in ("grid_sampling", "knn_graph", "radius_graph", "rooted_subgraph")),
        *(f"utils/test_{name}.py" for name in ("dropout", "scatter", "segment", "softmax")),
    ],
    "layers": ["nn"],
    "rest": ["data", "explain", "metrics", "transforms", "utils", "test_edge_index.py", "test_index.py"],
}
# A checkout that lies inside ours would otherwise get our settings.
PYTEST = ["-m", "pytest", "-p", "integration.upstream.pyg.plugin", "--rootdir=.", "--confcutdir=.", "-c", os.devnull]
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

parser = argparse.ArgumentParser("python -m integration.upstream.pyg", description=pyg.__doc__, allow_abbrev=False)
parser.add_argument("tests", type=Path, help="the folder `test` of PyG's source, of the installed version")
parser.add_argument("--part", action="append", choices=PARTS, help="may be repeated (default: loaders and extensions)")
parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="cpu hides the GPU (default: use any)")
chosen, pytest_options = parser.parse_known_args()
if not (chosen.tests / "conftest.py").is_file():
    parser.error(f"{chosen.tests} is not PyG's folder of tests")

paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
environment = with_plugin({**os.environ, **(NO_GPU if chosen.device == "cpu" else {}), "PYTHONPATH": paths})
names = [name for part in chosen.part or ["loaders", "extensions"] for name in PARTS[part]]
present = [name for name in names if (chosen.tests / name).exists()]
sys.exit(subprocess.call([sys.executable, *PYTEST, *present, *pytest_options], cwd=chosen.tests, env=environment))
