"""Compares ops.binary_reduce with the oracle, in values and gradients."""

import torch

from dgl_hip_ops import ops
from tests.support import oracles
from tests.support.graphs import assert_close, laid_out


def star(count, device):
    return ops.Coo(
        torch.arange(1, count + 1, device=device),
        torch.zeros(count, dtype=torch.int64, device=device),
        count + 1,
        count + 1,
    )


def operands(edges, targets, shapes, dtype, seed):
    """Away from zero, and few enough values that there are ties and that products stay in range."""
    generator, rows = (
        torch.Generator().manual_seed(seed),
        {"u": edges.num_rows, "v": edges.num_cols, "e": len(edges.rows)},
    )
    choices = torch.tensor([-2, -1, -0.5, 0.5, 1, 2], dtype=dtype)
    return [
        choices[torch.randint(6, (rows[target], *shape), generator=generator)]
        for target, shape in zip(targets, shapes, strict=True)
    ]


def check_against_oracle(device, edges, op, reducer, targets, given_operands, layout="plain"):
    ours = [laid_out(values.to(device), layout).detach().requires_grad_() for values in given_operands]
    theirs = [values.double().detach().requires_grad_() for values in given_operands]
    expected = oracles.messages(edges, op, *theirs, *targets)
    if reducer != "none":
        expected = oracles.reduce(expected, edges.cols, edges.num_cols, reducer)
    matrix = edges.coo(device)
    for _ in range(2):  # the second time, the formats that the first one built are there to be chosen
        actual = ops.binary_reduce(matrix, op, reducer, *ours, lhs_target=targets[0], rhs_target=targets[1])
        assert actual.dtype == given_operands[0].dtype
        assert_close(actual, expected)
        used, weights = 1 if op == "copy" else 2, torch.randint(-3, 4, expected.shape).double()
        found = torch.autograd.grad(actual, ours[:used], weights.to(actual))
        for mine, wanted in zip(
            found, torch.autograd.grad(expected, theirs[:used], weights, retain_graph=True), strict=True
        ):
            assert_close(mine, wanted)
    with torch.no_grad():
        assert_close(
            ops.binary_reduce(matrix, op, reducer, *ours, lhs_target=targets[0], rhs_target=targets[1]), expected
        )
