"""A PyG program run with fusion and without, side by side."""

import copy

import torch
from torch.utils._pytree import tree_leaves
from torch_geometric.nn import MessagePassing

from dgl_hip_ops import fuse
from tests.support.device import accelerator

NODES, EDGES, WIDTH = 20, 200, 16
# torch cannot trace or script the simulated device, and PyG's EdgeIndex cannot wrap it.
DEVICE = accelerator() if torch.cuda.is_available() else torch.device("cpu")


class Layer(MessagePassing):
    """A user's layer, whose message function takes its arguments by name."""

    def __init__(self, function, **options):
        super().__init__(**options)
        self.function, self.linear = function, torch.nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, edge_index, e=None):
        return self.propagate(edge_index, x=x, e=e)

    def message(self, x_i, x_j, e, index, size_i):
        return self.function(layer=self, x_i=x_i, x_j=x_j, e=e, index=index, size_i=size_i)


def random_edge_index(sources=NODES, destinations=NODES):
    """It has loops and repeated edges, and the last node of each side has no edge."""
    return torch.stack([torch.randint(count - 1, (EDGES,)) for count in (sources, destinations)]).to(DEVICE)


def features(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).to(DEVICE).requires_grad_()


def with_gradients(layer, *inputs, **options):
    """The results of a copy of the layer, and the gradients of its inputs and parameters."""
    layer = copy.deepcopy(layer)
    torch.manual_seed(1)
    results = [x for x in tree_leaves(layer(*inputs, **options)) if x is not None]
    leaves = [x for x in tree_leaves((inputs, options, list(layer.parameters()))) if getattr(x, "requires_grad", False)]
    if not (losses := [x.sin().sum() for x in results if x.requires_grad]):
        return results
    return [*results, *torch.autograd.grad(sum(losses), leaves, materialize_grads=True)]


def compare(layer, *inputs, **options):
    layer.to(DEVICE)
    fused, plain = with_gradients(layer, *inputs, **options), fuse(False)(with_gradients)(layer, *inputs, **options)
    torch.testing.assert_close(fused, plain, rtol=2e-4, atol=2e-4, equal_nan=True)
    return fused
