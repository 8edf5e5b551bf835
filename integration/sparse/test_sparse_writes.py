"""A sparse matrix sees writes to its index tensors, and shares them only where DGL's library does."""

import copy
import pickle

import dgl
import dgl.sparse as dglsp
import pytest
import torch

from integration.bridge.test_waits import our_waits
from integration.helpers import assert_same, plain, random_graph
from tests.support.writes import WRITES

each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
ROWS, COLUMNS, NEW_COLUMNS = [0, 1, 1], [1, 0, 2], [2, 1, 1]


def matrix(device, columns=COLUMNS):
    return dglsp.from_coo(*torch.tensor([ROWS, columns]).to(device), torch.tensor([1.0, 2, 3]).to(device), (3, 3))


def uses(a):
    x, rows = torch.tensor([1.0, 10, 100]).to(a.device), torch.tensor([1]).to(a.device)
    products = [a @ x, a.T @ x, dglsp.sddmm(a, x, x).val, a.softmax(0).val, a.sum(0), a.smax(0)]
    others = [a.has_duplicate(), a.coalesce().indices(), (a + a).val, pickle.loads(pickle.dumps(a)).col]
    return [products, others, a.index_select(0, rows).sum(0), a.col.clone(), a.csc()[0].clone()]


def of_indices(device):
    indices = torch.tensor([ROWS, COLUMNS]).to(device)
    return dglsp.spmatrix(indices, matrix(device).val, (3, 3)), indices[1]


def of_csr(device):
    columns = torch.tensor(COLUMNS).to(device)
    return dglsp.from_csr(torch.tensor([0, 1, 3, 3]).to(device), columns, matrix(device).val, (3, 3)), columns


def of_graph(device):
    g = dgl.graph((ROWS, COLUMNS)).to(device)
    g.edata["w"] = matrix(device).val
    return (a := g.adj(eweight_name="w")), a.col


# Each gives that matrix, and a tensor that shares its columns.
SHARED_COLUMNS = {
    "spmatrix": of_indices,
    "from_csr": of_csr,
    "adj": of_graph,
    "col": lambda device: (a := matrix(device), a.col),
    "indices": lambda device: (a := matrix(device), a.indices()[1]),
    "csr": lambda device: (a := matrix(device), a.csr()[1]),
    "coalesce": lambda device: (a := matrix(device).coalesce(), a.col),
    "val_like": lambda device: (a := matrix(device), dglsp.val_like(a, a.val).col),
}


@each_write
@pytest.mark.parametrize("was_used", [False, True])
@pytest.mark.parametrize("name", SHARED_COLUMNS)
def test_a_matrix_sees_a_write(place, name, was_used, write):
    a, columns = SHARED_COLUMNS[name](place)
    if was_used:
        assert_same(uses(a), uses(matrix("cpu")))
    write(columns, NEW_COLUMNS)
    assert_same((a @ torch.tensor([1.0, 10, 100]).to(place)), torch.tensor([100.0, 50, 0]))
    assert_same(uses(a), uses(matrix("cpu", NEW_COLUMNS)))


@pytest.mark.parametrize(("build", "write"), [(of_indices, "in place"), *((of_csr, name) for name in WRITES)])
def test_selected_rows_show_a_write(place, build, write):
    a, columns = build(place)
    for values in (COLUMNS, NEW_COLUMNS):
        WRITES[write](columns, values)
        assert a.index_select(0, torch.tensor([1]).to(place)).col.tolist() == values[1:]


def test_a_write_out_of_range_is_named(place):
    a, columns = of_indices(place)
    WRITES[".data"](columns, [0, 0, 9])
    with pytest.raises(RuntimeError, match=r"after a write .* col holds 9"):
        a.sum(0)


def test_transposes_and_selections_are_copies(place):
    a, columns = of_indices(place)
    others = [a.T.T, a.compact(0)[0], a.coalesce()]
    for other in (a.T, a.compact(0)[0]):
        other.indices().zero_()
    assert_same(uses(a), uses(matrix("cpu")))
    columns.zero_()
    assert [other.col.tolist() for other in others] == [COLUMNS] * 3


@pytest.mark.parametrize("arrays", ["coo", "csr", "csc"])
def test_a_write_to_its_matrix_leaves_the_graph(place, arrays):
    def seen(g):
        x = g.ndata["x"]
        return [g.edges(), g.adj_tensors("csr"), g.adj_tensors("csc"), dgl.ops.copy_u_sum(g, x), g.adj() @ x]

    g = random_graph().to(place)
    expected = copy.deepcopy(plain(seen(g)))
    for ids in getattr(g.adj(), arrays)():
        ids.zero_()
    assert_same(seen(g), expected)


@each_write
def test_a_write_to_a_graph_reaches_only_its_later_matrices(place, write):
    g = dgl.graph((ROWS, COLUMNS)).to(place)
    g.create_formats_()
    g.edata["w"] = matrix(place).val
    before = g.adj(eweight_name="w")
    write(g.edges()[1], NEW_COLUMNS)
    assert_same([uses(before), uses(g.adj(eweight_name="w"))], [uses(matrix("cpu")), uses(matrix("cpu", NEW_COLUMNS))])


def test_matrices_from_inference_mode_see_writes_and_train_later():
    g = dgl.graph((ROWS, COLUMNS))
    with torch.inference_mode():
        given, columns = of_indices("cpu")
        shown, x = g.adj(), torch.ones(3)
        assert_same([given @ x, shown.col], [torch.tensor([1.0, 5, 0]), torch.tensor(COLUMNS)])
        columns[0] = 0
    for a, expected in ((dglsp.val_like(given, torch.ones(3)), [2, 0, 1]), (g.adj(), [1, 1, 1])):
        x = torch.ones(3, requires_grad=True)
        assert torch.autograd.grad((a @ x).sum() + 0 * x[shown.col].sum(), x)[0].tolist() == expected


def test_a_matrix_whose_indices_nobody_holds_does_not_wait(kernel_device, monkeypatch):
    g = random_graph().to(kernel_device)
    given, x = dglsp.from_coo(*g.clone().int().edges(), shape=(30, 30)), g.ndata["x"].requires_grad_()
    with our_waits(kernel_device, monkeypatch) as found:
        for a in (g.adj(), g.adj(), given):
            (dglsp.sddmm(a, x, x.T).softmax() @ x).sum().backward()
    assert found == []
