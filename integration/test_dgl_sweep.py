"""DGL's own Python runs on the installed libraries: its examples, its transforms, and the rest of dgl.nn.

test_layers.py has the convolutions and the pooling layers. A failure here usually asks for a new repair.
"""

import ast
import copy
import inspect
import re
import traceback
from pathlib import Path

import dgl
import numpy as np
import pytest
import torch
from dgl import nn, transforms
from dgl.nn.pytorch import conv, glob

from integration.helpers import assert_same, plain, random_graph

pytestmark = [
    pytest.mark.skipif(dgl.__version__.startswith("1."), reason="the lists name classes of DGL 2"),
    pytest.mark.filterwarnings("ignore"),
]
PACKAGE = Path(dgl.__file__).parent
DOCUMENTED = ["convert.py", "heterograph.py", "homophily.py", "subgraph.py", "sampling", "transforms", "nn/pytorch"]
# Examples that download, train, need a GPU, or leave part of their code to the reader.
CANNOT_RUN = re.compile(r"Dataset|Adam|Explainer|cuda|pin_memory|= \.\.\.|\[\.\.\.\]")
N, D = 12, 4


def examples(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            code = "\n".join(re.findall(r"^ *(?:>>>|\.\.\.) (.*)", ast.get_docstring(node) or "", re.MULTILINE))
            if code and not CANNOT_RUN.search(code):
                yield node.name, code


@pytest.mark.parametrize("part", DOCUMENTED)
def test_no_example_of_a_docstring_fails_inside_dgl(part):
    """Many have slips of their own, which fail in the example or with DGL's own error."""
    failures, finished = [], 0
    for path in [PACKAGE / part] if part.endswith(".py") else sorted((PACKAGE / part).rglob("*.py")):
        for name, code in examples(path):
            try:
                exec(code, {"dgl": dgl, "torch": torch, "th": torch, "np": np})
                finished += 1
            except Exception as error:
                is_inside = any(str(PACKAGE) in frame.filename for frame in traceback.extract_tb(error.__traceback__))
                if is_inside and not isinstance(error, dgl.DGLError | ImportError):
                    failures.append((name, error))
    assert (failures, finished > 0) == ([], True)


def graph():
    """Simple, with a reverse for each edge and a loop on each node."""
    g = dgl.add_self_loop(dgl.remove_self_loop(dgl.to_bidirected(random_graph(N, 30))))
    g.ndata["feat"], g.edata["w"] = torch.rand(N, D), torch.rand(g.num_edges()) + 0.1
    return g


def typed_graph():
    g = dgl.heterograph({("a", "r", "b"): ([0, 1, 2, 2], [0, 1, 1, 2]), ("b", "s", "a"): ([0, 1, 1, 2], [0, 1, 2, 2])})
    g.ndata["feat"] = {ntype: torch.rand(3, D) for ntype in g.ntypes}
    return g


EXACT_TRANSFORMS = {
    "AddMetaPaths": ({"twice": [("_N", "_E", "_N")] * 2}, False),
    "AddReverse": (True,),
    "AddSelfLoop": (),
    "Compose": ([transforms.AddReverse(), transforms.ToSimple()],),
    "GCNNorm": (),
    "GDC": ([0.3, 0.2], "w", 0.01),
    "HeatKernel": (2.0, "w", 0.1),
    "KHopGraph": (2,),
    "LineGraph": (),
    "PPR": (0.15, "w", 0.05),
    "RandomWalkPE": (3, "PE", "w"),
    "RemoveSelfLoop": (),
    "RowFeatNormalizer": (True,),
    "SIGNDiffusion": (2, "feat", "out", "w", "gcn"),
    "SVDPE": (3, "PE", False, False),
    "ToLevi": (),
    "ToSimple": (),
}
RANDOM_TRANSFORMS = {
    "AddEdge": (),
    "DropEdge": (),
    "DropNode": (),
    "FeatMask": (0.5, ["feat"]),
    "LapPE": (3, "PE", "eigenvalues"),
    "LaplacianPE": (2,),
    "NodeShuffle": (),
}


@pytest.mark.parametrize(("name", "arguments"), (EXACT_TRANSFORMS | RANDOM_TRANSFORMS).items())
def test_a_transform_gives_on_the_gpu_what_it_gives_on_the_cpu(device, lenient, name, arguments):
    g, transform = graph(), getattr(transforms, name)(*arguments)
    actual, expected = transform(copy.deepcopy(g).to(device)), transform(g)
    if name in EXACT_TRANSFORMS:
        assert_same(actual, expected, device, 1e-4)
    assert (actual.device, actual.ntypes, actual.canonical_etypes) == (
        device,
        expected.ntypes,
        expected.canonical_etypes,
    )
    assert [frame.schemes for frame in actual._node_frames] == [frame.schemes for frame in expected._node_frames]


def kinds(x):
    return torch.arange(N, device=x.device) % 2


def path_data(g, x):
    distances, paths = dgl.shortest_dist(g, return_paths=True)
    return distances[None], x[paths[None, :, :, :2] % N]


# The arguments of the constructor, and what makes those of the call from a graph and its features.
MODULES = [
    ("BiasedMHA", (D, 2), lambda g, x: [x[None]]),
    ("DeepWalk", (dgl.graph(([N - 1], [0])), D, 3, 2, 1, 2, False, False), lambda g, x: [kinds(x).view(-1, 3)]),
    ("DegreeEncoder", (5, 3, "in"), lambda g, x: [g.in_degrees()[None]]),
    ("EdgePredictor", ("cos", D, 2), lambda g, x: [x, x * x]),
    ("EGTLayer", (D, D, 2, 1), lambda g, x: [x[None], (x * x[:, None])[None]]),
    ("GraphormerLayer", (D, D, 2), lambda g, x: [x[None]]),
    ("HeteroEmbedding", ({"a": 2}, 3), lambda g, x: [{"a": kinds(x)}]),
    ("HeteroGraphConv", ({"_E": nn.GraphConv(D, 2)},), lambda g, x: [g, {"_N": x}]),
    ("HeteroLinear", ({"a": D}, 3), lambda g, x: [{"a": x}]),
    ("JumpingKnowledge", ("max",), lambda g, x: [[x, x.cos()]]),
    ("LabelPropagation", (2, 0.5), lambda g, x: [g, kinds(x)]),
    ("LapPosEncoder", ("DeepSet", 1, D, 4), lambda g, x: [x, x * x]),
    ("LapPosEncoder", ("Transformer", 1, D, 4, 2), lambda g, x: [x, x * x]),
    ("MetaPath2Vec", (typed_graph(), ["r", "s"], 1, D, 2, False), lambda g, x: [kinds(x), kinds(x), (x > 0.5).long()]),
    ("PathEncoder", (2, D), path_data),
    ("Sequential", (nn.GraphConv(D, 2),), lambda g, x: [g, x]),
    ("SpatialEncoder", (3,), lambda g, x: [dgl.shortest_dist(g)[None]]),
    ("SpatialEncoder3d", (3,), lambda g, x: [x[None, :, :3].detach(), kinds(x)[None]]),
    ("TransE", (2, D), lambda g, x: [x, x * x, kinds(x)]),
    ("TransR", (2, 3, D), lambda g, x: [x, x * x, kinds(x)]),
    ("TypedLinear", (D, 3, 2), lambda g, x: [x, kinds(x)]),
    ("WeightBasis", ((2, 3), 2, 4), lambda g, x: []),
]
GRAPH_BUILDERS = [("KNNGraph", 2, []), ("SegmentedKNNGraph", 2, [[5, 7]]), ("RadiusGraph", 0.7, [])]
EXPLAINERS = [f"{kind}{name}" for kind in ("", "Hetero") for name in ("GNNExplainer", "PGExplainer", "SubgraphX")]


def outputs_and_gradients(module, inputs, g):
    dgl.seed(0)  # DeepWalk draws its negative samples on the CPU
    x = g.ndata["feat"].detach().requires_grad_()
    outputs = torch.utils._pytree.tree_leaves(module.to(g.device)(*inputs(g, x)))
    sum(part.sin().sum() for part in [x, *outputs]).backward()
    return outputs, [value.grad for value in (x, *module.parameters()) if value.grad is not None]


@pytest.mark.parametrize(("name", "arguments", "inputs"), MODULES, ids=[name for name, _, _ in MODULES])
def test_a_module_gives_on_the_gpu_what_it_gives_on_the_cpu(device, lenient, name, arguments, inputs):
    g, module = graph(), copy.deepcopy(getattr(nn, name)(*arguments)).eval()
    actual = outputs_and_gradients(copy.deepcopy(module), inputs, g.to(device))
    assert_same(actual, outputs_and_gradients(module, inputs, g), device, 2e-3)


@pytest.mark.parametrize(("name", "size", "more"), GRAPH_BUILDERS)
def test_a_graph_is_built_from_points_on_the_gpu(device, name, size, more):
    build, points = getattr(nn, name)(size), torch.rand(N, 3)
    assert_same(build(points.to(device), *more), build(points, *more), device)


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(D, 2)

    def forward(self, graph, feat, embed=False, edge_weight=None, eweight=None):
        g, weights = graph.local_var(), edge_weight if eweight is None else eweight
        g.ndata["h"] = dgl.utils.recursive_apply(feat, self.linear)
        if embed:
            return g.ndata["h"]
        if weights is not None:
            g.edata["mask"] = weights
        message = dgl.function.copy_u("h", "m") if weights is None else dgl.function.u_mul_e("h", "mask", "m")
        g.multi_update_all(dict.fromkeys(g.canonical_etypes, (message, dgl.function.sum("m", "h"))), "sum")
        return sum(dgl.sum_nodes(g, "h", ntype=ntype) for ntype in g.ntypes)


@pytest.mark.parametrize("name", EXPLAINERS)
def test_an_explainer_explains_on_both_devices(device, lenient, name):
    g = typed_graph() if name.startswith("Hetero") else graph()
    for place in (torch.device("cpu"), device):
        model, g = Classifier().to(place), g.to(place)
        explainer, feat = getattr(nn, name), g.ndata["feat"]
        if name.endswith("SubgraphX"):
            search = explainer(model, 2, num_rollouts=2, node_min=g.num_nodes() - 1, shapley_steps=2)
            nodes = torch.utils._pytree.tree_leaves(plain(search.explain_graph(g, feat, 0), place))
            assert 0 < len(torch.cat(nodes)) < g.num_nodes()
            continue
        learner = explainer(model, 2).to(place) if "PG" in name else explainer(model, 1, num_epochs=2, log=False)
        mask = torch.cat(torch.utils._pytree.tree_leaves(plain(learner.explain_graph(g, feat)[1], place)))
        assert (len(mask), bool(((mask >= 0) & (mask <= 1)).all())) == (g.num_edges(), True)


def test_no_class_is_left_out():
    def classes(module, base):
        return {name for name, value in vars(module).items() if inspect.isclass(value) and issubclass(value, base)}

    assert classes(transforms, transforms.BaseTransform) == {"BaseTransform", *EXACT_TRANSFORMS, *RANDOM_TRANSFORMS}
    swept = {*(name for name, _, _ in MODULES + GRAPH_BUILDERS), *EXPLAINERS}
    assert classes(nn, torch.nn.Module) - {*conv.__all__, *glob.__all__} == swept
