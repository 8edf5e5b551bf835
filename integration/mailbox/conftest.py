import pytest

from dgl_hip_ops.fusion.mailbox import calling
from dgl_hip_ops.graph import queries


@pytest.fixture
def bucketings(device, monkeypatch):
    """Has an item for each time that a GPU graph's nodes were grouped by degree."""
    monkeypatch.setattr(calling, "_refusals", {})
    found, by_in_degree = [], queries.by_in_degree
    monkeypatch.setattr(queries, "by_in_degree", lambda relation: found.append(1) or by_in_degree(relation))
    return found
