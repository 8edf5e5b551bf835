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


def test_a_spawned_worker_loads_graphbolt_for_its_stages():
    code = """import dgl_hip_ops, dgl.graphbolt as gb, multiprocessing, torch
from integration.graphbolt.helpers import batches, items, star_graph
for method in ("fork", "spawn"):
    multiprocessing.set_start_method(method, force=True)
    gb.seed(1)
    pipe = items(torch.arange(2), 1, shuffle=True).sample_neighbor(star_graph([1.0] * 99), [3])
    print([b.input_nodes.tolist() for b in batches(pipe.fetch_feature(gb.BasicFeatureStore({})), num_workers=1)])"""
    forked, spawned = python("-c", code).stdout.splitlines()
    assert forked == spawned
