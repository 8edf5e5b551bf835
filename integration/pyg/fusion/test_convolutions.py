"""Every convolution of torch_geometric.nn gives the same fused and plain, and is fused as far as the docs say."""

import inspect
import math
import re
from pathlib import Path

import pytest
import torch
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.nn import conv

from dgl_hip_ops.fusion import compute
from dgl_hip_ops.pyg import relations
from integration.pyg.fusion.helpers import DEVICE, EDGES, NODES, WIDTH, compare, features, random_edge_index

NEED_OTHER_LIBRARIES = {"CuGraphGATConv", "CuGraphRGCNConv", "CuGraphSAGEConv", "FusedGATConv", "PANConv"}
NAMES = sorted(set(conv.__all__) - NEED_OTHER_LIBRARIES - {"MessagePassing"})
KIND = "a", "to", "a"

# The arguments of constructors, by name.
COMMON = {
    **dict.fromkeys(["in_channels", "out_channels", "channels", "hidden_channels", "edge_dim"], WIDTH),
    **dict.fromkeys(["K", "num_layers", "num_relations", "num_node_types", "num_edge_types", "kernel_size"], 2),
    **dict.fromkeys(["dim", "k", "space_dimensions", "edge_type_emb_dim", "edge_attr_emb_dim"], 3),
    **{"alpha": 0.3, "first_aggr": True, "propagate_dimensions": WIDTH, "metadata": (["a"], [KIND])},
    **{"aggregators": ["mean", "max", "std"], "scalers": ["amplification"], "deg": torch.arange(9)},
}


def own_arguments(name):
    wide, narrow = Linear(2 * WIDTH, WIDTH), Linear(WIDTH + 3, WIDTH)
    return {
        **dict.fromkeys(["GINConv", "GINEConv"], {"nn": Linear(WIDTH, WIDTH)}),  # noqa: RUF024
        **dict.fromkeys(["EdgeConv", "DynamicEdgeConv"], {"nn": wide}),  # noqa: RUF024
        **dict.fromkeys(["GPSConv", "DirGNNConv"], {"conv": conv.GCNConv(WIDTH, WIDTH)}),  # noqa: RUF024
        "NNConv": {"nn": Linear(WIDTH, WIDTH * WIDTH)},
        "PointNetConv": {"local_nn": Sequential(narrow, ReLU())},
        "PointGNNConv": {"mlp_h": Linear(WIDTH, 3), "mlp_f": narrow, "mlp_g": Linear(WIDTH, WIDTH)},
        "HeteroConv": {"convs": {KIND: conv.SAGEConv(WIDTH, WIDTH)}},
    }.get(name, {})


def required(function):
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [x.name for x in parameters if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]


def inputs_of(name):
    x, edge_index = features(NODES, WIDTH), random_edge_index()
    if name == "HeteroConv":
        return {"x_dict": {"a": x}, "edge_index_dict": {KIND: edge_index}}
    if name == "MeshCNNConv":
        edge_index = torch.stack([torch.randint(NODES, (4 * NODES,)), torch.arange(4 * NODES) // 4]).to(DEVICE)
    known = {
        **dict.fromkeys(["edge_index", "pos_edge_index", "neg_edge_index", "hyperedge_index"], edge_index),
        **{"x": x, "x_0": features(NODES, WIDTH), "pos": features(NODES, 3), "normal": features(NODES, 3)},
        **{"x_dict": {"a": x}, "edge_index_dict": {KIND: edge_index}, "edge_attr": features(EDGES, WIDTH)},
        **{"node_type": torch.arange(NODES).to(DEVICE) % 2, "edge_type": torch.arange(EDGES).to(DEVICE) % 2},
        **({"x": features(NODES, 2, WIDTH)} if name == "DNAConv" else {}),
        **({"x": torch.arange(NODES).to(DEVICE) % 3} if name == "WLConv" else {}),
        **({"edge_attr": features(EDGES, 3).detach().sigmoid()} if name in ("GMMConv", "SplineConv") else {}),
    }
    wanted = required(getattr(conv, name).forward)
    wanted += ["edge_attr"] * (name in ("GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv", "SplineConv"))
    wanted += ["edge_type"] * ("RG" in name)
    return {key: known[key] for key in wanted}


def documented():
    """How far docs/pyg-fusion.md says that each convolution is fused."""
    page = (Path(__file__).parents[3] / "docs/pyg-fusion.md").read_text()
    rows = re.findall(r"^\| (Wholly|Partly|Not)\b.*\|(.*)\|$", page, re.MULTILINE)
    return {name: extent for extent, names in rows for name in re.findall(r"`(\w+)`", names)}


def noting_widths(function, widths):
    def note(steps, value):
        is_at_hand = value.op == "table" and not value.gathered
        widths.append(0 if is_at_hand else math.prod(value.shape))
        return function(steps, value)

    return note


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_values_gradients_and_extent(name, monkeypatch):
    if name == "MeshCNNConv" and DEVICE.type == "cuda":
        pytest.skip("PyG makes its messages on the CPU")
    calls, widths, find = [], [0], relations.relation_of
    monkeypatch.setattr(relations, "relation_of", lambda *args: calls.append(args) or find(*args))
    monkeypatch.setattr(compute._Steps, "compute", noting_widths(compute._Steps.compute, widths))
    kind, own = getattr(conv, name), own_arguments(name)
    layer = kind(**{key: COMMON[key] for key in required(kind.__init__) if key not in own}, **own)
    compare(layer.eval(), **inputs_of(name))
    assert documented().get(name) == ("Not" if not calls else "Partly" if max(widths) >= WIDTH else "Wholly")
