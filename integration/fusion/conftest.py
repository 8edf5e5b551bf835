import logging

import pytest

from dgl_hip_ops.fusion import scope
from tests.support.device import tune


@pytest.fixture(autouse=True)
def log(device, monkeypatch, caplog):
    """Fuses on a graph of any size. Gives a function that returns the log so far."""
    monkeypatch.setattr(scope, "is_worthwhile", lambda relation: relation.num_edges > 0)
    tune(monkeypatch, device, fuse_scores_from_edges=1)
    caplog.set_level(logging.DEBUG, "dgl_hip_ops.fusion")
    return lambda: "\n".join(caplog.messages)
