"""GraphBolt loads when it is first needed."""

import torch

from integration.graphbolt.helpers import converted
from integration.helpers import python, random_graph


def test_torch_load_opens_graphs_before_any_use_of_graphbolt(tmp_path):
    torch.save([converted(random_graph(edges=count)) for count in (3, 4)], tmp_path / "graphs.pt")
    code = """import dgl_hip_ops, dgl.graphbolt, sys, torch
print("pydantic" in sys.modules)
for _ in range(2):
    print([type(g) is dgl.graphbolt.FusedCSCSamplingGraph and g.total_num_edges for g in torch.load("graphs.pt")])"""
    assert python("-c", code, cwd=tmp_path).stdout.splitlines() == ["False", "[3, 4]", "[3, 4]"]
