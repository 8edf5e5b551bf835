"""PyG finds the stand-ins, gives what it gave without them, and runs what needs them."""

import contextlib

import pytest
import torch
from torch_geometric import EdgeIndex, Index, nn, utils
from torch_geometric.data import Batch, Data
from torch_geometric.loader import ClusterData
from torch_geometric.nn.to_hetero_module import ToHeteroLinear

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.extensions import torch_scatter
from integration.helpers import python
from tests.support.host_driver import simulated_kernels

USE_THEM = """
import pyg_lib.ops, torch, torch_scatter
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.scatter import scatter_sum
from torch_geometric import nn
x, edges = torch.tensor([[0.0], [1], [3]]), torch.tensor([[0, 1], [1, 0]])
assert nn.knn_graph(x, 1).tolist() == [[1, 0, 1], [0, 1, 2]]
assert nn.SplineConv(1, 2, 1, 3)(x, edges, x[:2]).shape == (3, 2)
assert nn.Node2Vec(edges, 4, 2, 2).pos_sample(edges[0]).tolist() == edges.tolist()
assert torch_scatter.scatter(x[:2, 0], edges[1]).tolist() == scatter_sum(x[:2, 0], edges[1]).tolist() == [1, 0]
"""
WITHOUT_DGL = "import sys; sys.modules['dgl'] = None\n"


@pytest.mark.parametrize(
    "start",
    [
        "import dgl_hip_ops; assert not {'torch', 'torch_geometric', 'pyg_lib'} & set(sys.modules)",
        "import dgl_hip_ops, torch_scatter, pyg_lib; assert 'torch_geometric' not in sys.modules",
        "import dgl_import_repair; dgl_import_repair.install(); import torch_geometric, dgl_hip_ops",
    ],
    ids=["plugin first", "extensions first", "PyG first"],
)
def test_any_import_order_without_dgl(start):
    flags = "from torch_geometric import typing; print(typing.WITH_KNN, typing.WITH_SEGMM, typing.WITH_TORCH_SCATTER)"
    assert python("-c", f"{WITHOUT_DGL}{start}{USE_THEM}{flags}").stdout == "True False False\n"


def test_turning_it_off_leaves_pyg_as_it_is_without_extensions():
    code = f"""
import dgl_import_repair; dgl_import_repair.install()
import importlib.util, inspect, sys, torch, torch_geometric

def everything():
    return {{key: (id(value), getattr(value, "__code__", None) if inspect.isfunction(value) else None)
            for key, value in ((key, vars(sys.modules[key[0]]).get(key[1])) for key in names)}}

names = [(name, key) for name in sys.modules if name.startswith("torch_geometric") for key in vars(sys.modules[name])]
before = everything()
import dgl_hip_ops
for _ in range(2):
    exec({USE_THEM!r})
    assert everything() != before
    dgl_hip_ops.disable()
    assert everything() == before and not hasattr(torch.ops.pyg, "knn")
    assert not importlib.util.find_spec("pyg_lib") and not importlib.util.find_spec("torch_scatter")
    dgl_hip_ops.enable()
print(hasattr(torch.jit, "script"))
"""
    assert python("-c", code).stdout == f"{hasattr(torch.jit, 'script')}\n"


def test_an_installed_extension_wins_and_doctor_says_so(tmp_path):
    (tmp_path / "torch_scatter.py").write_text("IS_REAL = True")
    code = """import dgl_hip_ops, torch_geometric.typing as typing
from dgl_hip_ops.cli import doctor, setups
print(typing.torch_scatter.IS_REAL, typing.WITH_TORCH_SCATTER, typing.WITH_KNN)
doctor.describe({"setup": setups.inspect()._asdict(), "gpus": [], "problems": [], "ok": True})"""
    printed = python("-c", code, cwd=tmp_path).stdout
    assert printed.startswith("True True True\n")
    assert "pyg_lib: dgl_hip_ops stands in\n  torch_scatter: its own package, of unknown version\n" in printed


def test_pyg_imports_on_a_torch_without_torchscript_and_leaves_it_so():
    code = """import dgl_import_repair, torch; dgl_import_repair.install()
vars(torch.jit).pop("script", None)
from torch_geometric.nn import TopKPooling
print(len(TopKPooling(2)(torch.randn(4, 2), torch.tensor([[0], [1]]))[0]), hasattr(torch.jit, "script"))"""
    assert python("-c", code).stdout == "2 False\n"


@pytest.mark.filterwarnings("ignore:The usage of")
def test_a_tied_max_shares_its_gradient(place):
    src = torch.tensor([2.0, 2, 1], device=place, requires_grad=True)
    out = utils.scatter(src, torch.zeros(3, dtype=torch.int64, device=place), reduce="max")
    assert torch.autograd.grad(out.sum(), src)[0].tolist() == [0.5, 0.5, 0]


def test_rgcn_takes_a_mean_for_each_of_many_relations(place):
    layer, x = nn.RGCNConv(4, 4, 300, root_weight=False, bias=False, is_sorted=True), torch.randn(3, 4)
    expected = x[1:].mean(0) @ layer.weight[0] + x[1] @ layer.weight[299]
    edges, types = torch.tensor([[1, 2, 1], [0, 0, 0]], device=place), torch.tensor([0, 0, 299], device=place)
    torch.testing.assert_close(layer.to(place)(x.to(place), edges, types)[0].cpu(), expected)


def test_a_linear_layer_for_each_type_gives_tensors_of_their_own():
    layer = ToHeteroLinear(torch.nn.Linear(3, 2), ["a", "b"])
    outs = layer({"a": torch.randn(4, 3), "b": torch.randn(2, 5, 3)})
    assert [out.relu_().shape for out in outs.values()] == [(4, 2), (2, 5, 2)]


def test_a_softmax_by_offsets_along_another_axis(place):
    src = torch.randn(2, 5, 3)
    expected = torch.cat([part.softmax(1) for part in src.split([2, 3], 1)], 1)
    actual = utils.softmax(src.to(place), ptr=torch.tensor([0, 2, 5], device=place), dim=1)
    torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize(
    ("batch", "size", "message"),
    [
        ([0, 1, 0], None, "must be sorted"),
        ([-1, 0, 0], None, "holds -1"),
        ([0, 1, 2], 2, "holds 2"),
        ([0], 1, "3 points"),
    ],
)
def test_a_bad_batch_vector_is_named(place, batch, size, message):
    x, batch = torch.rand(3, 2, device=place), torch.tensor(batch, device=place)
    calls = [lambda: nn.radius_graph(x, 1, batch, batch_size=size), lambda: nn.fps(x, batch, batch_size=size)]
    for call in calls + [lambda: nn.DynamicEdgeConv(torch.nn.Identity(), 1)(x, batch)] * (size is None):
        with pytest.raises(InputError, match=message):
            call()
    assert nn.knn_graph(x, 1).shape == (2, 3)


def test_pygs_own_index_types():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, edges = (
        torch.tensor([1.0, 2, 4], device=device),
        EdgeIndex([[0, 0, 1], [1, 2, 0]], sort_order="row", device=device),
    )
    with contextlib.nullcontext() if device == "cuda" else simulated_kernels(torch.device("cpu"), 64):
        assert torch_scatter.scatter(x, edges[0]).tolist() == [3, 4]
        assert torch_scatter.scatter_max(x, edges[0])[1].tolist() == [1, 2]
        assert torch_scatter.segment_csr(x, Index([0, 2, 3], device=device)).tolist() == [3, 4]
        assert nn.radius_graph(x[:, None], 9, edges[0]).tolist() == [[1, 0], [0, 1]]


def test_metis_finds_two_cliques(capsys):
    clique = torch.cartesian_prod(torch.arange(6), torch.arange(6)).T * 2
    data = Data(x=torch.arange(12), edge_index=torch.cat([clique, clique + 1, torch.tensor([[0], [1]])], 1))
    parts = [sorted(part.x.tolist()) for part in ClusterData(data, 2, log=False)]
    assert (sorted(parts), capsys.readouterr().out) == ([[*range(0, 12, 2)], [*range(1, 12, 2)]], "")


def test_the_distributed_samplers_are_named():
    with pytest.raises(NotImplementedError, match="dist_neighbor_sample"):
        torch.ops.pyg.dist_neighbor_sample()


class PointNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.PointNetConv(nn.MLP([3, 16, 16], norm=None), add_self_loops=False), nn.Linear(16, 1)

    def forward(self, _, pos, batch):
        centers = nn.fps(pos, batch, 0.5)
        edges = nn.radius(pos, pos[centers], 2.0, batch, batch[centers]).flip(0)
        return self.head(nn.global_max_pool(self.conv(None, (pos, pos[centers]), edges), batch[centers]))


@pytest.mark.filterwarnings("ignore:The usage of")
@pytest.mark.parametrize(
    "make", [PointNet, lambda: nn.SchNet(16, 16, 1, 8, 2.0, readout="mean")], ids=["PointNet++", "SchNet"]
)
def test_a_model_of_points_learns_the_size_of_a_cloud(make):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    scales = torch.linspace(0.2, 1.2, 12)
    clouds = [Data(pos=torch.rand(12 + number % 5, 3) * scale) for number, scale in enumerate(scales)]
    batch, model, targets = Batch.from_data_list(clouds).to(device), make().to(device), scales.to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        loss = (model(torch.ones_like(batch.batch), batch.pos, batch.batch)[:, 0] - targets).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < scales.var() / 4
