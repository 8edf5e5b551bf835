"""Models that mix the rows of a padded batch replay, and no spare row reaches a result."""

import random

import dgl
import dgl.function as fn
import pytest
import torch
from torch import nn
from torch.nn import functional

from integration.capture.helpers import Model, convolve, molecules, pair, plain_step, tally, train_both, trained

COUNTS = (5, 6, 5, 6, 2, 5)


def labels(h, count=4):
    return (h[:, 0].detach() * 7).long().remainder(count)


def write_to_a_table(m, g, h):
    m.table[torch.arange(len(h), device=h.device) * 2] = h.detach()
    return h + m.table[:4].sum(0)


def scattered(reduce):
    def function(m, g, h):
        return h.new_zeros(4, 4).scatter_reduce(0, labels(h)[:, None].expand(-1, 4), h, reduce, include_self=False)

    return function


def masked_in_place(m, g, h):
    h = h.clone()
    h[h > 1] = 0.5
    h[:, :2] = h[:, 2:] * 2
    return h


def variance_of_each_graph(m, g, h):
    sizes = g.batch_num_nodes()
    centred = h - dgl.ops.segment_reduce(sizes, h, "mean").repeat_interleave(sizes, 0)
    return dgl.ops.segment_reduce(sizes, centred.square()) / (sizes[:, None] - 1)


def with_self_loops(m, g, h):
    g = dgl.add_self_loop(g)
    return dgl.ops.copy_e_sum(g, m.linear(dgl.ops.u_mul_v(g, h, h)))


def on_edges(g, h):
    src, dst = g.edges()
    return h[src] - h[dst]


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient / gradient.shape[0]


MIXING = {
    "mean": lambda m, g, h: h - h.mean(0) + h.mean(),
    "sum over len": lambda m, g, h: h + h.sum(0) / len(h) * (1.0 / g.num_edges() ** 0.5),
    "extremes": lambda m, g, h: h / h.flatten().max() + h.amin(0) + h.max(0).values + h.argmax(0),
    "any and all": lambda m, g, h: h * (h == 0).any() + h * (h != 0).all(),
    "norms": lambda m, g, h: h / h.norm(torch.inf) + functional.normalize(h, dim=0),
    "variance": lambda m, g, h: h / h.std(0) + h.var() + torch.var_mean(h, 0, correction=0)[0],
    "softmax": lambda m, g, h: h.softmax(0) + h.log_softmax(0) + h.logsumexp(0),
    "products": lambda m, g, h: (h.T @ h / 30, (h @ h.T / 9).softmax(1) @ h, h[:, 0] @ h[:, 1] / 30),
    "transposed": lambda m, g, h: h.t(),
    "multiples": lambda m, g, h: (h.view(-1, 2), h.reshape(2 * len(h), 2).sum(0), h.T.flatten().sum()),
    "joined": lambda m, g, h: torch.cat([h, on_edges(g, h)]).square().mean(0),
    "doubled": lambda m, g, h: m.linear(torch.cat([h, h * 2])).chunk(2)[1],
    "slices": lambda m, g, h: (h[1:] - h[:-1], h[0], h[:3], h * m.table[: len(h)]),
    "offsets": lambda m, g, h: h[functional.pad(g.batch_num_nodes().cumsum(0), (1, 0))[:-1]],
    "negative index": lambda m, g, h: h[labels(h) - 2] + h[[0, -1]].sum(0),
    "penalty over short edges": lambda m, g, h: (on_edges(g, h).norm(dim=1) < 0.5).mul(on_edges(g, h)[:, 0]).sum(),
    "unit vectors": lambda m, g, h: m.linear((x := on_edges(g, h)) / x.square().sum(1, keepdim=True).sqrt()),
    "losses": lambda m, g, h: (
        functional.cross_entropy(h, labels(h), label_smoothing=0.1),
        functional.mse_loss(h, h.tanh().detach()) + functional.l1_loss(h, h * 2, reduction="sum"),
        functional.binary_cross_entropy(h.sigmoid(), (h > 0).float()),
        functional.kl_div(h.log_softmax(1), h.softmax(1).flip(1), reduction="batchmean"),
    ),
    "table": write_to_a_table,
    "index_add": lambda m, g, h: h.new_zeros(4, 4).index_add(0, labels(h), h),
    "index_add by edges": lambda m, g, h: torch.zeros_like(h).index_add_(0, g.edges()[1], on_edges(g, h)),
    "counts": lambda m, g, h: h * h.new_zeros(4).index_put((labels(h),), h.new_ones(()), accumulate=True),
    **{f"scatter {reduce}": scattered(reduce) for reduce in ("sum", "mean", "amax")},
    "one_hot": lambda m, g, h: h * functional.one_hot(g.in_degrees().clamp(max=3), 4),
    "degrees": lambda m, g, h: h * m.embedding(g.out_degrees() - 2),
    "in place": masked_in_place,
    "variance of each graph": variance_of_each_graph,
    "self loops": with_self_loops,
    "layer norm": lambda m, g, h: m.norm(h / h[:, :1]),
    "constants": lambda m, g, h: (h * torch.tensor([1.0, 2, 3, 4], device=h.device), h[:, [0, 2]], torch.zeros(1)),
    "sizes with equal values": lambda m, g, h: (h + 1) * (len(h) % 2) + h.clone().div_(g.num_edges() // 500 + 1),
    "sizes on either side": lambda m, g, h: (len(h) - h, h.sum() / len(h), torch.div(labels(h), other=len(h))),
    "contrast": lambda m, g, h: (
        functional.cross_entropy(scores := h @ h.T / 9, torch.arange(len(h), device=h.device)),
        scores.diag() + scores.triu(1).sum(1) / (h > 0).count_nonzero() + functional.pairwise_distance(h, h * h),
    ),
    "within rows": lambda m, g, h: (
        torch.cdist(h, m.linear.weight, p=1) + h.select_scatter(h[:, 0], 1, 1),
        functional.interpolate(functional.pad(h[:, None], (1, 1), mode="replicate"), 8),
        torch.det(h[:, :3, None] * h[:, None, 1:] / 9 + torch.eye(3).to(h)),
    ),
    "custom function": lambda m, g, h: Reversal.apply(h),
    "checkpoint": lambda m, g, h: torch.utils.checkpoint.checkpoint(
        lambda x: x.tanh() - x.mean(0), h, use_reentrant=False
    ),
}


def members():
    layers = {"linear": nn.Linear(4, 4), "embedding": nn.Embedding(1, 4), "norm": nn.LayerNorm(4)}
    return {**layers, "table": nn.Buffer(torch.randn(400, 4))}


@pytest.mark.parametrize("name", MIXING)
def test_it_replays(device, name):
    assert (
        train_both(convolve(MIXING[name], **members()), molecules(device, COUNTS), device, tolerance=1e-3).replays == 3
    )


INDEXING = {
    "gather": lambda h, ids: h.index_select(0, ids),
    "index": lambda h, ids: h[ids],
    "index from the end": lambda h, ids: h[-1 - ids],
    "scatter": lambda h, ids: h.index_add(0, ids, h),
    "write to a table": lambda h, ids: h.new_zeros(3, 4).index_put((torch.where(ids < len(h), 0, 3),), h),
    "classes": lambda h, ids: functional.cross_entropy(h @ h.T, ids),
    "lengths": lambda h, ids: h.repeat_interleave(1 + (ids == len(h)), 0, output_size=len(h)),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_id_just_out_of_range_raises_in_a_replay_too(device, name):
    if device.type == "cuda":
        pytest.skip("the error is a device assertion, which ends the GPU's context")
    batches = [(torch.randn(n, 4).to(device), torch.randperm(n).to(device)) for n in (7, 9, 8, 7, 8)]
    captured = trained(Model(lambda m, *x: INDEXING[name](m.f(x[0]), x[1]), f=nn.Linear(4, 4)), batches, device)
    batches[-1][1][0] = 8
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)|but got zero"):
        captured(*batches[-1])
    assert tally(captured).replays == 3


def test_padding_that_does_not_show_at_first(device):
    def step(model, g, x, number):
        model.beta.fill_(max(number - 3, 0))
        return plain_step(model, g, x)

    model = convolve(lambda m, g, h: h + m.beta * h.sum(0) / len(h), beta=nn.Buffer(torch.zeros(())))
    found = train_both(model, [(*batch, at) for at, batch in enumerate(molecules(device, COUNTS))], device, step)
    assert (found.replays, found.recorded) == (3, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_loss_between_two_dropout_views(device, dtype):
    def forward(m, g, h):
        views = [functional.dropout(h + 1, 0.5).to(dtype) for _ in range(2)]
        return views, functional.mse_loss(*views), (views[0] - views[1]).abs().sum() / len(h)

    _, captured = pair(convolve(forward), device)
    for batch in molecules(device, COUNTS):
        views, loss, other = plain_step(captured, *batch)
        torch.testing.assert_close(loss, functional.mse_loss(*views))
        torch.testing.assert_close(other, (views[0] - views[1]).abs().sum() / len(views[0]))
    assert tally(captured).replays == 3


class GraphNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias, self.share = (nn.Parameter(torch.rand(4)) for _ in range(3))

    def forward(self, g, h):
        sizes = g.batch_num_nodes().long()
        owners = torch.arange(len(sizes)).to(h.device).repeat_interleave(sizes).view(-1, 1).expand_as(h)
        mean = torch.zeros(len(sizes), *h.shape[1:]).to(h).scatter_add_(0, owners, h) / sizes[:, None]
        centred = h - mean.repeat_interleave(sizes, dim=0) * self.share
        variance = torch.zeros_like(mean).scatter_add_(0, owners, centred.pow(2))
        return (
            self.weight * centred / ((variance.T / sizes).T + 1e-6).sqrt().repeat_interleave(sizes, dim=0) + self.bias
        )


class PairNorm(nn.Module):
    def forward(self, g, h):
        centred = h - h.mean(dim=0)
        return centred / (1e-6 + centred.pow(2).sum(dim=1).mean()).sqrt()


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 4))


class VirtualNodeGin(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.virtual, self.pool = nn.Embedding(1, 4), dgl.nn.SumPooling()
        self.layers = nn.ModuleList(
            nn.ModuleList([dgl.nn.GINConv(mlp(), learn_eps=True), norm(), mlp()]) for _ in range(2)
        )

    def forward(self, g, h):
        virtual = self.virtual(torch.zeros(g.batch_size).to(torch.int64).to(h.device))
        for conv, norm, update in self.layers:
            h = norm(g, conv(g, h + virtual.repeat_interleave(g.batch_num_nodes(), dim=0)))
            virtual = virtual + update(self.pool(g, h) + virtual)
        return self.pool(g, h) + virtual


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("norm", [GraphNorm, PairNorm])
def test_a_gin_with_a_virtual_node(device, norm, idtype):
    assert train_both(VirtualNodeGin(norm), molecules(device, [6] * 6, idtype), device, tolerance=5e-3).replays == 3


class ForceField(nn.Module):
    """Strains the lattices to find the stress, and makes its constants on the host."""

    def __init__(self):
        super().__init__()
        self.filter, self.head = nn.Linear(6, 4), nn.Linear(4, 1)

    def forward(self, g, lattices):
        strain = lattices.new_zeros([g.batch_size, 3, 3]).requires_grad_()
        lattices = lattices @ (torch.eye(3).to(strain.device) + strain)
        at = (g.ndata["fractions"][:, :, None] * lattices.repeat_interleave(g.batch_num_nodes(), dim=0)).sum(1)
        shifts = (g.edata["image"][:, :, None] * torch.repeat_interleave(lattices, g.batch_num_edges(), dim=0)).sum(1)
        lengths = (on_edges(g, at) + shifts).norm(dim=1, keepdim=True)
        basis = torch.sin(lengths * torch.linspace(1, 2, 6).to(at.device)) / lengths
        g.edata["m"] = self.filter(basis).tanh() * torch.tensor([1.0, 0.5, 0.25, 2.0], device=at.device)
        g.update_all(fn.copy_e("m", "m"), fn.sum("m", "h"))
        g.ndata["energy"] = self.head(g.ndata["h"].tanh())
        energy = dgl.readout_nodes(g, "energy").squeeze(-1)
        slopes = torch.autograd.grad(energy, [at, strain], torch.ones_like(energy), create_graph=True)
        volumes = torch.det(lattices).abs()
        return energy, -slopes[0], (slopes[1] / volumes[:, None, None]).view(-1, 3), torch.zeros(1)


def test_a_force_field_with_lattices_forces_and_stress(device):
    batches = []
    for g, x in molecules(device, COUNTS):
        g.ndata["fractions"], g.edata["image"] = x[:, :3], torch.randint(2, (g.num_edges(), 3)).to(x)
        batches.append((g, (torch.eye(3) + torch.rand(g.batch_size, 3, 3) / 4).to(device)))
    found = train_both(ForceField(), batches, device, lambda m, g, x: plain_step(m, g.local_var(), x), 2e-3)
    assert found.replays == 3


def random_model(seed):
    """Row-wise operations, reductions, scatters and norms, under a number that changes."""
    steps = [
        lambda m, g, h: m.linear(h).tanh(),
        lambda m, g, h: h / (h.abs().sum(1, keepdim=True) + (h != 0) * 1e-3),
        lambda m, g, h: h * m.settings["scale"] + m.beta * h.sum(0) / g.num_nodes(),
        lambda m, g, h: h - h.amax(0) if len(h) > 25 else h - h.mean(),
        lambda m, g, h: h + dgl.ops.u_mul_e_mean(g, h, on_edges(g, h).tanh()),
        lambda m, g, h: h + scattered("mean")(m, g, h)[labels(h)],
        lambda m, g, h: h + dgl.broadcast_nodes(g, variance_of_each_graph(m, g, h)).tanh(),
        lambda m, g, h: m.batch_norm(h),
        lambda m, g, h: m.graph_norm(g, h),
        lambda m, g, h: PairNorm()(g, m.norm(h)),
        *(MIXING[name] for name in ("table", "index_add by edges", "custom function", "degrees", "norms")),
    ]
    chosen = random.Random(seed).sample(steps, 4)

    def forward(m, g, h):
        for step in chosen:
            h = step(m, g, h)
        return h

    extras = {"batch_norm": nn.BatchNorm1d(4), "graph_norm": GraphNorm(), "beta": nn.Buffer(torch.zeros(()))}
    return convolve(forward, **members(), **extras, settings={"scale": 1.0}).double()


@pytest.mark.parametrize("seed", range(8))
def test_random_models(device, seed):
    def step(model, g, x, number):
        model.beta.fill_(number / 10)
        model.settings["scale"] = 1.0 + (number > 6)
        return plain_step(model, g, x.double())

    torch.manual_seed(seed)
    batches = molecules(device, torch.randint(3, 7, (10,)).tolist())
    found = train_both(random_model(seed), [(*batch, at) for at, batch in enumerate(batches)], device, step, 1e-6)
    assert found.replays >= 3
