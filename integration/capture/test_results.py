"""A captured model gives the plain model's results, on each kind of batch."""

import dgl
import pytest
import torch
from torch import nn

import dgl_hip_ops
from dgl_hip_ops.fusion import scope
from integration.capture.helpers import (
    Model,
    convolve,
    loss_of,
    molecules,
    plain_step,
    recordings,
    ring,
    tally,
    train_both,
    trained,
)
from integration.helpers import random_graph, typed_graph


def on_blocks(m, blocks):
    h = blocks[0].srcdata["x"]
    for layer, block in zip(m.layers, blocks, strict=True):
        h = layer(block, h)
        h = {name: x.tanh() for name, x in h.items()} if isinstance(h, dict) else h.flatten(1).tanh()
    return h


def sampled(g, seeds, fanouts=(3, 3)):
    return [(dgl.dataloading.NeighborSampler(list(fanouts)).sample(g, ids)[2],) for ids in seeds]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: dgl.nn.SAGEConv(4, 4, "pool"),
        lambda: dgl.nn.GraphConv(4, 4, allow_zero_in_degree=True),
        lambda: dgl.nn.GATConv(4, 2, 2, allow_zero_in_degree=True),
    ],
    ids=["sage", "gcn", "gat"],
)
def test_sampled_blocks_with_a_short_and_an_empty_batch(device, layer):
    g = random_graph(200, 900).to(device)
    batches = sampled(g, [torch.randperm(200)[:count].to(device) for count in (16, 16, 16, 16, 3, 0, 16)])
    replayer = train_both(Model(on_blocks, layers=nn.ModuleList([layer(), layer()])), batches, device)
    assert replayer.replays == 4


def test_heterogeneous_blocks(device):
    g = typed_graph().to(device)
    seeds = [{"item": torch.randperm(12)[:count].to(device)} for count in (4, 4, 5, 3, 4, 1)]
    layers = [dgl.nn.HeteroGraphConv({name: dgl.nn.GraphConv(4, 4) for name in g.etypes}) for _ in range(2)]
    assert train_both(Model(on_blocks, layers=nn.ModuleList(layers)), sampled(g, seeds), device).replays == 3


def test_a_result_that_is_an_argument_or_a_parameter_is_that_very_tensor(device):
    def step(model, g, x):
        h, given, weight = plain_step(model, g, x)
        assert given is x and weight is model.conv.weight
        return h

    model = Model(lambda m, g, x: (m.conv(g, x), x, m.conv.weight), conv=dgl.nn.GraphConv(4, 4))
    assert train_both(model, molecules(device, [5] * 5), device, step).replays == 2


def test_a_view_of_a_parameter_is_returned_without_gradients(device):
    model, step = convolve(lambda m, g, h: m.conv.fc_self.weight[:2]), torch.no_grad()(lambda m, *batch: m(*batch))
    assert train_both(model, molecules(device, [5] * 4), device, step).replays == 1


def pooled(m, g, x):
    h = m.norm(m.conv(g, x)).relu()
    with g.local_scope():
        g.ndata["h"], g.edata["e"] = h, m.edge_norm(dgl.ops.u_sub_v(g, h, h))
        return m.graph_norm(dgl.mean_nodes(g, "h") + dgl.max_edges(g, "e")), h


def test_batch_normalisation_of_nodes_edges_and_graphs(device):
    norms = {"norm": nn.BatchNorm1d(4), "edge_norm": nn.BatchNorm1d(4, affine=False), "graph_norm": nn.BatchNorm1d(4)}
    model = Model(pooled, conv=dgl.nn.GINConv(nn.Linear(4, 4)), **norms)
    assert train_both(model, molecules(device, (8, 8, 8, 8, 8, 4, 8), torch.int32), device, tolerance=2e-3).replays == 4


def test_readouts_of_graphs_that_are_no_batch(device):
    def read_out(m, g, h):
        g.ndata["h"] = h
        return dgl.softmax_nodes(g, "h") + dgl.broadcast_nodes(g, dgl.max_nodes(g, "h"))

    batches = [(ring(count).to(device), torch.randn(count, 4).to(device)) for count in (9, 8, 7, 9, 5)]
    assert train_both(convolve(read_out), batches, device, lambda m, g, x: plain_step(m, g.local_var(), x)).replays == 2


def test_a_recurrent_readout(device):
    model = convolve(lambda m, g, h: m.pool(g, h), pool=dgl.nn.Set2Set(4, 2, 1))
    assert train_both(model, molecules(device, [3] * 5), device, tolerance=5e-3).replays == 2


def test_one_graph_is_neither_padded_nor_copied(device):
    g, x = ring(20).to(device), torch.randn(20, 4).to(device)

    def step(model):
        x.mul_(0.9)
        return [plain_step(model, g, x), x.div_(0.9)][0]

    captured = trained(convolve(lambda m, g, h: h - h.mean(0) / g.num_nodes()), [()] * 6, device, step)
    (recording,) = recordings(captured)
    assert tally(captured).replays == 3
    assert recording.buffers.tensors[0].data_ptr() == x.data_ptr()
    assert recording.buffers.graphs() == [g._graph.graph]


def test_a_graph_or_tensor_that_seemed_fixed_may_change(device):
    first, second = [(ring(20).to(device), torch.randn(20, 4).to(device)) for _ in range(2)]
    batches = [first] * 5 + [(first[0], second[1]), second, first, *molecules(device, [2] * 4)]
    assert train_both(convolve(), batches, device).replays == 9


def test_a_feature_table_is_not_copied(device):
    table = torch.randn(500, 4).to(device)
    batches = [(g, torch.randint(500, (len(x),)).to(device), table) for g, x in molecules(device)]
    model = Model(lambda m, g, ids, table: m.conv(g, table[ids]), conv=dgl.nn.GraphConv(4, 4))
    (recording,) = recordings(trained(model, batches, device))
    assert recording.buffers.tensors[-1].data_ptr() == table.data_ptr()


def test_containers_keywords_and_the_gradients_of_arguments(device):
    def forward(m, inputs, *, scale, offset):
        h = m.conv(inputs["graph"], inputs["features"][0]) * scale + offset
        return {"h": h, "more": [h.argmax(1), None, "text"]}

    def step(model, g, x):
        x, offset = x.t().contiguous().t().requires_grad_(), x[0, 0].clone().requires_grad_()
        result = model({"graph": g, "features": (x,)}, scale=2.0, offset=offset)
        loss_of(result).backward()
        assert result["more"].pop() == "text"
        return result, x.grad, offset.grad

    model = Model(forward, conv=dgl.nn.GraphConv(4, 4), unused=nn.Linear(1, 1))
    assert train_both(model, molecules(device), device, step).replays == 3


def test_features_that_the_model_writes_and_removes(device):
    def forward(m, g):
        g.ndata["h"] = m.conv(g, g.ndata.pop("x"))
        g.apply_edges(lambda edges: {"e": edges.src["h"] * edges.dst["h"]})
        return dgl.sum_edges(g, "e")

    def step(model, g, x):
        g = g.local_var()
        g.ndata.update(x=x, unread=x)
        return plain_step(model, g), dict(g.ndata), dict(g.edata)

    assert train_both(Model(forward, conv=dgl.nn.GraphConv(4, 4)), molecules(device), device, step).replays == 3


@pytest.mark.parametrize("trains", [True, False])
def test_forces_inside_the_model(device, trains):
    def forward(m, g, positions):
        positions.requires_grad_()
        vectors = dgl.ops.u_sub_v(g, positions, positions)
        messages = m.linear(vectors / vectors.square().sum(1, keepdim=True).sqrt()).tanh()
        per_atom = dgl.ops.copy_e_sum(g, messages) / g.in_degrees()[:, None]
        energies = dgl.ops.segment_reduce(g.batch_num_nodes(), per_atom)
        return energies, torch.autograd.grad(energies.sum(), positions, create_graph=trains)[0]

    def step(model, g, x):
        x = x.clone()
        return plain_step(model, g, x) if trains else model(g, x), x.grad

    batches = molecules(device, (6, 6, 6, 6, 1, 6))
    assert train_both(Model(forward, linear=nn.Linear(4, 1)), batches, device, step, 1e-3).replays == 3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_evaluation_between_training_steps(device, mode):
    def step(model, g, x):
        trained = plain_step(model.train(), g, x)
        with mode():
            return trained, model.eval()(g, x)

    if mode is torch.inference_mode and device.type != "cuda":
        pytest.skip("the simulated device has no inference tensors")
    model = convolve(lambda m, g, h: m.norm(h), norm=nn.BatchNorm1d(4))
    assert train_both(model, molecules(device), device, step).replays == 6


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device, dtype):
    def step(model, g, x):
        with torch.autocast("cuda", dtype):
            result = model(g, x)
        loss_of(result.float()).div(len(x)).backward()
        return result

    model = convolve(lambda m, g, h: m.linear(m.norm(h)), norm=nn.BatchNorm1d(4), linear=nn.Linear(4, 4))
    assert train_both(model, molecules(device, [6] * 8), device, step, 0.05).replays == 5


def test_fused_layers_and_edge_values_that_are_returned(device, monkeypatch):
    @dgl_hip_ops.fuse()
    def forward(m, g, x):
        h = m.attend(g, x).flatten(1)
        value = dgl.ops.u_sub_v(g, h, h).tanh()
        return dgl.ops.copy_e_sum(g, value), value * 2

    monkeypatch.setattr("dgl_hip_ops.fusion.scope.is_worthwhile", lambda _: True)
    model = Model(forward, attend=dgl.nn.GATv2Conv(4, 2, 2))
    assert train_both(model, molecules(device), device).replays == 3


def test_a_replay_of_the_kernels_on_a_batch_of_graphs(kernel_device, launched):
    test_batch_normalisation_of_nodes_edges_and_graphs(kernel_device)
    assert {"pad", "spmm", "batch_norm_apply", "batch_norm_gradient"} <= launched


def test_a_replay_of_the_kernels_on_sampled_blocks(kernel_device, launched):
    test_sampled_blocks_with_a_short_and_an_empty_batch(kernel_device, lambda: dgl.nn.SAGEConv(4, 4, "mean"))
    assert {"pad", "spmm", "clear_rows"} <= launched


def test_a_replay_of_fused_kernels(kernel_device, launched, monkeypatch):
    monkeypatch.setattr(scope, "is_worthwhile", lambda relation: True)
    model = Model(lambda m, g, x: m.conv(g, x), conv=dgl.nn.GATv2Conv(4, 4, 2))
    assert train_both(model, molecules(kernel_device, [5] * 5), kernel_device).replays == 2
    assert "fused_messages" in launched
