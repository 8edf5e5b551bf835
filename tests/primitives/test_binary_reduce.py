import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_hip_ops import ops
from tests.support import oracles
from tests.support.graphs import LAYOUTS, SEEDS, assert_close, edge_lists, random_edges
from tests.support.messages import check_against_oracle, operands, star

REDUCERS = ["sum", "mean", "max", "min", "prod", "none"]
TARGETS = st.sampled_from("uev")
SHAPES = st.sampled_from(
    [
        ((), ()),
        ((1,), (1,)),
        ((8,), (8,)),
        ((47,), ()),
        ((), (6,)),
        ((2, 8), (2, 1)),
        ((3, 1), (1, 2)),
        ((2, 1), (2, 4)),
        ((3, 4), (4,)),
        ((2, 1, 4), (2, 3, 4)),
        ((2, 1, 2, 1, 2), (2, 2, 2, 2, 2)),
        ((272,), (272,)),
    ]
)


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [
        ("sum", [0, -13, 12]),
        ("mean", [0, -6.5, 12]),
        ("max", [0, -3, 12]),
        ("min", [0, -10, 12]),
        ("prod", [1, 30, 12]),
        ("none", [-3, 12, -10]),
    ],
)
def test_by_hand(device, reducer, expected):
    matrix = ops.Coo(torch.tensor([0, 0, 1], device=device), [1, 2, 1], 2, 3)
    nodes, weights = torch.tensor([3.0, 5.0], device=device), torch.tensor([-1.0, 4.0, -2.0], device=device)
    assert ops.binary_reduce(matrix, "mul", reducer, nodes, weights).tolist() == expected


@settings(max_examples=20)
@pytest.mark.parametrize("reducer", REDUCERS)
@given(
    data=st.data(),
    op=st.sampled_from(sorted(oracles.OPERATORS)),
    targets=st.tuples(TARGETS, TARGETS),
    shapes=SHAPES,
    layout=LAYOUTS,
    seed=SEEDS,
)
def test_values_and_gradients_match_the_oracle(device, reducer, data, op, targets, shapes, layout, seed):
    edges = data.draw(edge_lists(counts=(0, 1, 7)) if reducer == "prod" else edge_lists())
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    if op == "dot":
        shapes = (shapes[0], shapes[1][:-1] + shapes[0][-1:] if shapes[0] else ())
    check_against_oracle(device, edges, op, reducer, targets, operands(edges, targets, shapes, dtype, seed), layout)


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("op", ["sub", "mul", "div", "dot"])
def test_second_derivatives(device, op, reducer):
    matrix = random_edges(6, 3, 3).coo(device)
    lhs, rhs = ((torch.rand(rows, 2, dtype=torch.float64) + 0.5).to(device).requires_grad_() for rows in (3, 6))
    assert torch.autograd.gradgradcheck(
        lambda a, b: ops.binary_reduce(matrix, op, reducer, a, b), (lhs, rhs), fast_mode=True
    )


def test_products_with_zeros_have_finite_derivatives(device):
    matrix = ops.Coo(torch.zeros(8, dtype=torch.int64, device=device), [0, 0, 1, 1, 1, 2, 2, 2], 1, 3)
    values = torch.tensor([0, 2, 0, 0, 3, 0, 0, 0], dtype=torch.float64, device=device, requires_grad=True)

    def product(values):
        return ops.binary_reduce(matrix, "copy", "prod", values, lhs_target="e")

    assert torch.autograd.gradcheck(product, values)
    assert torch.autograd.gradgradcheck(product, values)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "none"])
@pytest.mark.parametrize("rhs_target", ["e", "v"])
def test_id_maps(device, reducer, rhs_target):
    edges = random_edges(30, 6, 7)
    lhs, rhs = torch.randn(4, 3, requires_grad=True), torch.randn(5, 3)
    lhs_map, rhs_map = torch.randint(4, (6,)), torch.randint(5, (30 if rhs_target == "e" else 7,))
    out_map = torch.randperm(33)[:30] if reducer == "none" else torch.randint(33, (7,)) % 4
    values = oracles.messages(edges, "add", lhs[lhs_map], rhs[rhs_map], "u", rhs_target)
    expected = oracles.reduce(
        values, out_map if reducer == "none" else out_map[edges.cols], 33, reducer.replace("none", "sum")
    )
    maps = {"lhs_map": lhs_map.to(device), "rhs_map": rhs_map.tolist(), "out_map": out_map.to(device)}
    actual = ops.binary_reduce(
        edges.coo(device), "add", reducer, lhs.to(device), rhs.to(device), rhs_target=rhs_target, out_size=33, **maps
    )
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(out.square().sum(), lhs)[0] for out in (actual, expected)))


def test_a_csr_counts_its_entries_in_stored_order(device):
    matrix = ops.Csr(torch.tensor([0, 2, 3], device=device), [1, 0, 1], 2, data=[2, 0, 1])
    values = torch.tensor([1.0, 10.0, 100.0], device=device)
    assert ops.binary_reduce(matrix, "copy", "sum", values, lhs_target="e").tolist() == [10, 101]
    assert ops.binary_reduce(matrix, "copy", "sum", values, lhs_target="e", lhs_map=matrix.data).tolist() == [1, 110]


def test_zero_width(device):
    assert ops.binary_reduce(
        star(2, device), "add", "sum", torch.ones(3, 0, device=device), torch.ones(2, 1, device=device)
    ).shape == (3, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "pow"}, "op must be one of .* 'pow'"),
        ({"reducer": "median"}, "reducer must be one of .* 'median'"),
        ({"rhs_target": "w"}, "rhs_target .* 'w'"),
        ({"lhs": torch.ones(4, 2)}, r"lhs must have 3 rows, but has shape \(4, 2\)"),
        ({"lhs": torch.ones(3, 2, dtype=torch.int64)}, "lhs must be float16.*int64"),
        ({"lhs": torch.ones(3, 2, dtype=torch.complex64)}, "lhs must be float16.*complex64"),
        ({"lhs": torch.ones(3, 2, dtype=torch.float64)}, "float64 and torch.float32"),
        ({"rhs": None}, "rhs must be a tensor"),
        ({"rhs": torch.ones(2, 3)}, r"\(2,\) and \(3,\) do not broadcast"),
        ({"op": "dot", "rhs": torch.ones(2, 1)}, "equal last axes"),
        ({"lhs_map": [0, 1, 3]}, "lhs_map holds 3"),
        ({"rhs_map": [0]}, "rhs_map must have 2 ids"),
        ({"out_map": [0, 0, 0]}, "given together"),
        ({"out_map": [0, -1, 0], "out_size": 1}, "out_map holds -1"),
        ({"reducer": "none", "out_map": [1, 1], "out_size": 2}, "repeats 1"),
    ],
)
def test_bad_input_is_named(device, change, message):
    arguments = {"op": "mul", "reducer": "sum", "lhs": torch.ones(3, 2), "rhs": torch.ones(2, 2)} | change
    arguments = {name: value.to(device) if torch.is_tensor(value) else value for name, value in arguments.items()}
    with pytest.raises(ValueError, match=message):
        ops.binary_reduce(star(2, device), **arguments)
