"""A captured PyG model gives the plain model's results, gradients and side effects, or steps aside."""

import copy
import random
import warnings

import pytest
import torch
import torch_scatter
from torch import nn
from torch_geometric import EdgeIndex, utils
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data, HeteroData

import dgl_hip_ops
from dgl_hip_ops.fusion import scope
from integration.capture.helpers import Model, pair, plain_step, tally, train_both, trained
from integration.helpers import python
from tests.support.device import count_waits

COUNTS = (5, 5, 5, 5, 5, 2, 5)  # as in an epoch with a short last batch


def molecule():
    """It may have self loops, and has attributes that a replay cannot take."""
    n = int(torch.randint(3, 9, ()))
    edge_index = torch.randint(n, (2, 2 * n + int(torch.randint(4, ()))))
    edge_attr = torch.rand(edge_index.shape[1], 4)
    return Data(torch.randn(n, 4), edge_index, edge_attr, torch.randn(1, 4), name=f"C{n}", keep=torch.rand(n) < 0.7)


def molecules(device, counts=COUNTS, make=molecule):
    return [(Batch.from_data_list([make() for _ in range(count)]).to(device),) for count in counts]


def with_a_copy(model, data):
    """A step that returns what the model has left on its graph too."""
    return plain_step(model, data := copy.copy(data)), {key: x for key, x in data if key != "name"}


def mlp():
    return nn.Sequential(nn.Linear(4, 4), pyg.BatchNorm(4), nn.Tanh())


class Filtered(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean", flow="target_to_source")
        self.linear = nn.Linear(8, 4)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index, size_i):
        return utils.softmax(self.linear(torch.cat([x_i, x_j], 1)), index, num_nodes=size_i) * x_j


def members():
    return {
        "gcn": pyg.GCNConv(4, 4),
        "gat": pyg.GATConv(4, 2, heads=2, edge_dim=4),
        "gine": pyg.GINEConv(mlp(), train_eps=True),
        "sage": pyg.SAGEConv(4, 4, "max"),
        "own": Filtered(),
        "graph_norm": pyg.GraphNorm(4),
        "layer_norm": pyg.LayerNorm(4),
        "instance_norm": pyg.InstanceNorm(4),
        "attention": pyg.AttentionalAggregation(nn.Linear(4, 1)),
        "virtual": nn.Embedding(1, 4),
        "linear": nn.Linear(4, 4),
    }


def with_a_virtual_node(m, d, h):
    virtual = m.virtual(torch.zeros(d.batch[-1].item() + 1).to(d.batch))
    return h + (virtual + pyg.global_add_pool(h, d.batch)).tanh()[d.batch]


STEPS = {
    "gcn": lambda m, d, h: m.gcn(h, d.edge_index),
    "weighted gcn": lambda m, d, h: m.gcn(h, d.edge_index, m.linear(d.edge_attr).sigmoid()[:, 0]),
    "gat": lambda m, d, h: m.gat(h, d.edge_index, d.edge_attr),
    "gine": lambda m, d, h: m.gine(h, d.edge_index, d.edge_attr),
    "max": lambda m, d, h: m.sage(h, d.edge_index),
    "own layer": lambda m, d, h: m.own(h, d.edge_index),
    "norms": lambda m, d, h: m.graph_norm(h, d.batch) + m.layer_norm(h, d.batch) + m.instance_norm(h, d.batch),
    "pooling": lambda m, d, h: h + (pyg.global_max_pool(h, d.batch) + m.attention(h, d.batch) * d.y)[d.batch],
    "virtual node": with_a_virtual_node,
    "sizes": lambda m, d, h: h * d.num_graphs / d.num_nodes + pyg.global_mean_pool(h, d.batch, len(d)).mean(0),
    "offsets": lambda m, d, h: h + (h[d.ptr[:-1]] * d.y / d.ptr.diff()[:, None])[d.batch],
    "by offsets": lambda m, d, h: h * utils.softmax(h, ptr=d.ptr) + pyg.MeanAggregation()(h, ptr=d.ptr)[d.batch],
    "reversed": lambda m, d, h: m.gcn(h, d.edge_index.flip(0)),
    "mask": lambda m, d, h: h + h[d.keep & (d.x[:, 0] > -1)].mean(0) * d.keep.sum().item() / 20,
    "torch_scatter": lambda m, d, h: h + torch_scatter.scatter_mean(h, d.batch, 0)[d.batch],
}


def chain(*steps):
    def forward(m, d):
        h = m.linear(d.x)
        for step in steps:
            h = step(m, d, h)
        return h, pyg.global_mean_pool(h, d.batch)

    return Model(forward, **members()).double()


def in_double():
    return molecule().apply(lambda x: x.double() if x.is_floating_point() else x)


@pytest.mark.parametrize("seed", range(4))
def test_random_models(device, seed):
    """The models share out the steps, so that each is in one."""
    torch.manual_seed(seed)
    model = chain(*random.Random(0).sample(list(STEPS.values()), len(STEPS))[seed::4])
    batches = molecules(device, (5, 4, 5, 5, 2, 5), in_double)
    assert train_both(model, batches, device, tolerance=1e-7).replays == 3


def test_bare_arguments_whose_last_graph_may_be_empty(device):
    def forward(m, x, edge_index, batch):
        return pyg.global_add_pool(m.conv(x, edge_index), batch)

    batches = [(d.x, d.edge_index.t().contiguous().t(), d.batch) for (d,) in molecules(device, [5] * 6)]
    batches[4] = *batches[4][:2], batches[4][2].clamp(max=3)
    assert train_both(Model(forward, conv=pyg.GCNConv(4, 4)), batches, device).replays == 3


@pytest.mark.parametrize("how", ["bare", "data", "held", "cached"])
def test_one_graph_whose_edges_are_written_to(device, how):
    data = molecules(device, [4])[0][0]

    def step(model, number):
        data.edge_index.data[1, :3] = data.edge_index[0, :3] if number > 4 else (data.edge_index[0, :3] + 1) % 9
        return plain_step(model, *{"data": [data], "held": []}.get(how, [data.x, data.edge_index]))

    def forward(m, *args):
        d = data if not args else args[0] if how == "data" else None
        return m.net(*(args if d is None else (d.x, d.edge_index)))

    model = Model(forward, net=pyg.GCN(4, 4, 2, cached=how == "cached"))
    assert train_both(model, [(number,) for number in range(8)], device, step).replays >= 3


def test_one_graph_costs_one_wait_a_step(device):
    ((data,),), (_, captured) = molecules(device, [4]), pair(pyg.GCN(4, 4, 2), device)
    for _ in range(4):
        plain_step(captured, *(batch := (data.x, data.edge_index, data.edge_attr[:, 0])))
    assert count_waits(device, lambda: plain_step(captured, *batch)) == 1
    assert tally(captured).replays == 2


@pytest.mark.parametrize("counts", [[9], [3, 3, 3, 3, 9, 3, 9, 3]])
def test_graphs_that_are_fused_run_plainly_and_the_others_replay(device, monkeypatch, counts):
    """The small ones have enough edges for fusion only with their padding."""
    batches = [(d.x, d.edge_index) for (d,) in molecules(device, counts)] * (8 // len(counts))
    most = max([0, *[ids.shape[1] for (_, ids), count in zip(batches, counts, strict=False) if count == 3]])
    monkeypatch.setattr(scope, "is_worthwhile", lambda relation: relation.num_edges > most)
    captured = trained(pyg.GATConv(4, 2, heads=2, add_self_loops=False), batches, device)
    assert tally(captured).replays == max(counts.count(3) - 3, 0)
    assert tally(captured).causes == ["its graph is so large that fusion gains more than a replay."]


def test_sampled_batches(device):
    def forward(m, d):
        return m.net(d.x, d.edge_index)[: d.batch_size] / d.batch_size

    batches = molecules(device)
    for (data,), seeds in zip(batches, COUNTS, strict=True):
        data.batch_size, data.n_id, data.num_sampled_nodes = seeds, torch.arange(len(data.x)), [seeds, len(data.x)]
    assert train_both(Model(forward, net=pyg.GraphSAGE(4, 4, 2)), batches, device).replays == 4


def typed():
    data, (users, items) = HeteroData(), torch.randint(3, 9, (2,)).tolist()
    data["user"].x, data["item"].x = torch.randn(users, 4), torch.randn(items, 3)
    edges = torch.stack([torch.randint(count, (users + items + 5,)) for count in (users, items)])
    data["user", "buys", "item"].edge_index, data["item", "sold", "user"].edge_index = edges, edges.flip(0)[:, 2:]
    return data


@pytest.mark.parametrize("is_bare", [False, True])
def test_heterogeneous_graphs(device, is_bare):
    def forward(m, d):
        return pyg.global_mean_pool(m.net(d.x_dict, d.edge_index_dict)["user"], d["user"].batch)

    net, batches = pyg.to_hetero(pyg.GraphSAGE(-1, 4, 1), typed().metadata()), molecules(device, [5] * 5, typed)
    net((data := typed()).x_dict, data.edge_index_dict)
    if is_bare:
        batches = [(d.x_dict, d.edge_index_dict) for (d,) in batches]
    assert train_both(net if is_bare else Model(forward, net=net), batches, device).replays == 2


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_traced_model_is_captured_too(duplicate):
    net, data = pyg.to_hetero(pyg.GraphSAGE(-1, 4, 1), typed().metadata()), typed()
    expected = net(data.x_dict, data.edge_index_dict)
    twin = duplicate(dgl_hip_ops.capture(net))
    torch.testing.assert_close(twin(data.x_dict, data.edge_index_dict), expected)
    assert tally(twin).calls == 1


def test_what_the_model_leaves_on_its_graph(device):
    def forward(m, d):
        d.x = m.conv(d.x, d.edge_index)
        d.energy = d.x.square()
        del d.edge_attr
        return pyg.global_add_pool(d.energy, d.batch)

    model = Model(forward, conv=pyg.GraphConv(4, 4)).double()
    assert train_both(model, molecules(device, make=in_double), device, with_a_copy).replays == 4


def test_a_warning_is_no_side_effect(device):
    """On a GPU, PyG's max gives one at each call."""
    model = Model(lambda m, d: warnings.warn("slow", stacklevel=1) or m.linear(d.x), linear=nn.Linear(4, 4))
    with pytest.warns(UserWarning, match="slow"):
        assert train_both(model, molecules(device, [5] * 5), device).replays == 2


def test_a_graph_that_the_model_moves_or_copies(device):
    def without_a_name():
        return Data(**{key: x for key, x in molecule() if key != "name"})

    model = Model(lambda m, d: m.linear(copy.copy(d).to(m.linear.weight.device).x), linear=nn.Linear(4, 4))
    assert train_both(model, molecules(device, [5] * 5, without_a_name), device).replays == 2


@pytest.mark.gpu
def test_an_edge_index_class_runs_plainly(device, lenient):
    batches = [(d.x, EdgeIndex(d.edge_index)) for (d,) in molecules(device)]
    with pytest.warns(RuntimeWarning, match="class EdgeIndex"):
        assert not train_both(pyg.SAGEConv(4, 4), batches, device).replays


def test_a_branch_on_an_argument_leads_to_an_attribute_that_was_not_read(device):
    def forward(m, d):
        return m(d.x) * d.y[d.batch] if d.keep.all() else m(d.x)

    batches = molecules(device, [5] * 14)
    for (data,) in batches[5:-1]:
        data.keep.fill_(True)
    model = Model(lambda m, d: forward(m.linear, d), linear=nn.Linear(4, 4))
    assert train_both(model, batches, device).replays >= 5


def test_a_short_batch_that_cannot_replay_leaves_the_others_to_replay(device, lenient):
    model = Model(lambda m, d: m.linear(d.x) / int(d.batch.max()), linear=nn.Linear(4, 4))
    with pytest.warns(RuntimeWarning, match="uses a size that varies"):
        assert train_both(model, molecules(device, (5, 5, 5, 5, 2, 5, 2, 5)), device).replays == 3


def test_an_attribute_that_differs_at_every_call_is_named(device, lenient):
    batches = [(Data(torch.randn(n, 4), num_sampled_nodes=[n - 2, 2]).to(device),) for n in range(3, 24)]
    model = Model(lambda m, d: m.linear(d.x)[: d.num_sampled_nodes[0]], linear=nn.Linear(4, 4))
    with pytest.warns(RuntimeWarning, match="differs at every call: a graph's num_sampled_nodes has changed"):
        assert not train_both(model, batches, device).replays


def with_a_count(m, d):
    d.num_nodes = 3
    return m.linear(d.x)


def with_a_mask_that_is_written_to(m, d):
    (mask := d.x[:, 0] > 0)[:1] = True
    return m.linear(d.x)[mask]


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, d: utils.to_dense_batch(m.linear(d.x), d.batch)[0], "waits for the GPU"),
        (lambda m, d: (h := m.linear(d.x))[h[:, 0] > 0], "waits for the GPU"),
        (with_a_mask_that_is_written_to, "waits for the GPU"),
        (lambda m, d: m.linear(d.x) * int(d.edge_index.max()), "uses a size that varies"),
        (with_a_count, "stores a int"),
    ],
)
def test_it_steps_aside(device, lenient, forward, cause):
    with pytest.warns(RuntimeWarning, match=cause):
        model = Model(forward, linear=nn.Linear(4, 4))
        assert not train_both(model, molecules(device, [5] * 5), device, with_a_copy).replays


SCRIPT = """
import sys
sys.modules["dgl"] = None
import torch, torch_geometric as pyg
from dgl_hip_ops.replay.recorder import RECORDERS, Recorder

if (device := torch.device("cuda" if torch.cuda.is_available() else "cpu")).type != "cuda":
    from tests.support import recorder, simulated
    RECORDERS[(device := simulated.DEVICE).type] = Recorder
model = pyg.nn.GCN(4, 4, 2).to(device)
for n in (9, 8, 7, 8, 9):
    x, edge_index = torch.randn(n, 4).to(device), torch.randint(n, (2, 3 * n)).to(device)
    torch.testing.assert_close(model(x, edge_index).cpu(), pyg.nn.GCN.forward(model, x, edge_index).cpu())
"""


def test_run_captures_them_without_dgl():
    said = python("-m", "dgl_hip_ops", "run", "--capture", "-c", SCRIPT).stderr
    assert "GCN replayed 2 of 5 calls" in said, said
