"""Small models and batches, and training with and without capture side by side."""

import copy

import dgl
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import dgl_hip_ops
from dgl_hip_ops.replay.captured import replayer_of
from integration.helpers import assert_same


class Model(nn.Module):
    """Its forward pass is `function(self, ...)`."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def convolve(function=lambda m, g, h: h, **members):
    """A SAGEConv of 4 features, and then `function(model, graph, its result)`."""
    return Model(lambda m, g, x: function(m, g, m.conv(g, x)), conv=dgl.nn.SAGEConv(4, 4, "mean"), **members)


def ring(nodes, idtype=torch.int64):
    """With as many random edges again, none of them a loop."""
    ids = torch.arange(nodes).repeat(2)
    steps = torch.cat([torch.ones(nodes, dtype=torch.int64), torch.randint(1, nodes, (nodes,))])
    return dgl.graph((ids, (ids + steps) % nodes), idtype=idtype)


def molecules(device, counts=(6,) * 6, idtype=torch.int64):
    """A batch of each number of graphs, with its 4 features."""
    graphs = [dgl.batch([ring(n, idtype) for n in torch.randint(3, 9, (count,)).tolist()]) for count in counts]
    return [(g.to(device), torch.randn(g.num_nodes(), 4).to(device)) for g in graphs]


def loss_of(result):
    return sum(x.sin().sum() for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.requires_grad)


def plain_step(model, *batch):
    loss_of(result := model(*batch)).backward()
    return result


def pair(model, device):
    """A plain copy of the model, and the captured model."""
    return copy.deepcopy(model).to(device), dgl_hip_ops.capture(model.to(device))


def twins(make, device):
    """As `pair`, for a model whose closures hold state, which a copy would share."""
    torch.manual_seed(7)
    plain = make().to(device)
    torch.manual_seed(7)
    return plain, dgl_hip_ops.capture(make().to(device))


def tally(captured):
    return replayer_of(captured).tally


def recordings(captured):
    return [
        x for series in replayer_of(captured).series.values() for variant in series.variants for x in variant.recordings
    ]


def trained(model, batches, device, step=plain_step, tolerance=2e-4):
    """Compares what each step returns, the gradients and the state. Returns the captured model."""
    models = pair(model, device) if isinstance(model, nn.Module) else twins(model, device)
    optimizers = [torch.optim.SGD(each.parameters(), 1e-3) for each in models]
    for batch in batches:
        seen = []
        for each, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            result = step(each, *batch)
            optimizer.step()
            seen.append([result, [x.grad for x in each.parameters()], dict(each.state_dict())])
        assert_same(seen[1], seen[0], tolerance=tolerance)
    return models[1]


def train_both(*args, **options):
    """As `trained`, but returns what became of the captured model's calls."""
    return tally(trained(*args, **options))


def dropping_out():
    return convolve(lambda m, g, h: m.drop(h.tanh()), drop=nn.Dropout(0.5))
