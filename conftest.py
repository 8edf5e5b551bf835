"""What tests/ and integration/ have in common."""

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from dgl_hip_ops import ops

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def strict_and_seeded(monkeypatch):
    """Strict, so that no fallback passes for a kernel."""
    monkeypatch.setenv("DGL_HIP_OPS_STRICT", "1")
    torch.manual_seed(0)
    ops.seed(0)


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that no worker is left alone with it at the end."""
    items.sort(key=lambda item: "asan" not in item.name)


def pytest_runtest_setup(item):
    if (item.get_closest_marker("gpu") or item.get_closest_marker("large")) and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("large"):
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info()[0] < 64 << 30:
            pytest.skip("needs 64 GiB of free GPU memory")
