"""The doctor's diagnosis of set-ups that this machine need not have."""

import pytest

from dgl_hip_ops.cli.setups import Setup, hip_runtimes, missing_library, problems

AMD = Setup(
    "0",
    "3.12",
    "2.9.0+rocm7.0",
    "7.0.1",
    None,
    "2.1.0",
    {"cupy-rocm-7-0": "14.2.0"},
    ["AMD"],
    1,
    ["/opt/rocm/lib/libamdhip64.so.7"],
)
NVIDIA = AMD._replace(hip=None, cuda="13.0", cupy={"cupy-cuda13x": "14.2.0"}, vendors=["NVIDIA"], hip_runtimes=[])
MAPS = """7f00-7f01 r-xp 0 08:01 11   /opt/rocm/lib/libamdhip64.so.7.0.1
7f01-7f02 r--p 0 08:01 11   /opt/rocm/lib/libamdhip64.so.7.0.1
7f02-7f03 r-xp 0 08:01 12   /my env/torch/lib/libamdhip64.so
7f03-7f04 r-xp 0 08:01 13   /opt/rocm/lib/libhiprtc.so.7
"""


@pytest.mark.parametrize(
    "setup",
    [
        AMD,
        NVIDIA,
        AMD._replace(hip=None, cupy={}, vendors=[], gpus_seen=0),
        NVIDIA._replace(dgl="2.3.0+cu121"),
        AMD._replace(hip="6.4.1", cupy={"amd-cupy": "13.4.0"}),
    ],
)
def test_sound_setups(setup):
    assert problems(setup) == []


@pytest.mark.parametrize(
    ("setup", "cause", "mend"),
    [
        (AMD._replace(hip=None, cuda="13.0", gpus_seen=0), "AMD GPU, but torch is a CUDA build", "whl/rocm7.0"),
        (AMD._replace(gpus_seen=0), "/dev/kfd", "usermod"),
        (AMD._replace(hip="6.4.1"), "needs ROCm 7", "whl/rocm7.0"),
        (
            NVIDIA._replace(cuda=None, gpus_seen=0),
            "NVIDIA GPU, but torch is a CPU-only build",
            "pip install --force-reinstall torch",
        ),
        (AMD._replace(cupy={}), "CuPy is not installed", "pip install 'cupy-rocm-7-0>=14'"),
        (
            AMD._replace(cupy=NVIDIA.cupy),
            "found cupy-cuda13x",
            "pip uninstall -y cupy-cuda13x && pip install 'cupy-rocm-7-0>=14'",
        ),
        (NVIDIA._replace(cuda="12.8"), "needs cupy-cuda12x", "pip install 'cupy-cuda12x>=14'"),
        (
            NVIDIA._replace(cupy={"cupy-cuda13x": "13.6.0"}),
            "found cupy-cuda13x 13.6.0",
            "pip install 'cupy-cuda13x>=14'",
        ),
        (
            AMD._replace(hip_runtimes=hip_runtimes(MAPS)),
            "two HIP runtimes",
            "export LD_PRELOAD='/my env/torch/lib/libamdhip64.so'",
        ),
        (AMD._replace(dgl="0.9.1"), "DGL 0.9.1 is untested", "pip install dgl==2.1.0"),
    ],
)
def test_broken_setups_come_with_their_mend(setup, cause, mend):
    (problem,) = problems(setup)
    assert cause in problem.cause
    assert mend in problem.mend


def test_a_missing_rocm_library_is_named():
    problem = missing_library("ImportError: libroctracer64.so.4: cannot open shared object file: No such file")
    assert "needs libroctracer64.so.4," in problem.cause
    assert missing_library("ModuleNotFoundError: No module named 'cupy'") is None
