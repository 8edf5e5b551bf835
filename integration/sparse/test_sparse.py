"""dgl.sparse against dense matrices, on the CPU and on a GPU."""

import copy
import gc
import io
import weakref

import dgl
import dgl.sparse as dglsp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dgl_hip_ops
from dgl_hip_ops.patching import registry
from dgl_hip_ops.plugin.patches import sparse_library
from dgl_hip_ops.plugin.sparse import FUNCTIONS, spspmm
from integration.helpers import assert_same, python, random_graph, typed_graph
from tests.support.device import tune

LAYOUTS = ("coo", "csr", "csc", "diag")
layouts, sizes, seeds = st.sampled_from(LAYOUTS), st.integers(0, 6), st.integers(0, 999)
id_dtypes = st.sampled_from([torch.int32, torch.int64])


def random_matrix(layout, shape, place, batch=(), id_dtype=torch.int64, dtype=torch.float64):
    """Half of the positions have an entry. They come in no order, within what the layout allows."""
    if layout == "diag":
        return dglsp.diag(torch.randn(min(shape), *batch, dtype=dtype).to(place).requires_grad_(), shape)
    indices = (torch.rand(shape) < 0.5).nonzero()
    indices = indices[torch.randperm(len(indices))].T.to(id_dtype)
    values = torch.randn(indices.shape[1], *batch, dtype=dtype).to(place).requires_grad_()
    if layout == "coo":
        return dglsp.spmatrix(indices.to(place), values, shape)
    dim = layout == "csc"
    major, order = indices[+dim].sort(stable=True)
    indptr = torch.searchsorted(major.contiguous(), torch.arange(shape[dim] + 1)).to(id_dtype)
    build = dglsp.from_csc if dim else dglsp.from_csr
    return build(indptr.to(place), indices[1 - dim][order].to(place), values, shape)


def dense(value):
    """On the CPU, with duplicates summed."""
    if not isinstance(value, dglsp.SparseMatrix):
        return value.cpu()
    zeros = torch.zeros(*value.shape, *value.val.shape[1:], dtype=value.dtype)
    return zeros.index_put(tuple(value.indices().cpu().long()), value.val.cpu(), accumulate=True)


def mask(a):
    return dense(dglsp.val_like(a, torch.ones_like(a.val))) > 0


def assert_as_dense(sparse_function, dense_function, *operands):
    """The result, its gradients, and the gradients of those."""
    leaves = [x.val if isinstance(x, dglsp.SparseMatrix) else x for x in operands]

    def with_derivatives(result):
        first = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
        return result, first, torch.autograd.grad(sum(x.sin().sum() for x in (*first, *leaves)), leaves)

    actual, expected = dense(sparse_function(*operands)), dense_function(*map(dense, operands))
    assert_same(with_derivatives(actual), with_derivatives(expected), tolerance=1e-9)


def features(place, *shape):
    return torch.randn(shape, dtype=torch.float64).to(place).requires_grad_()


@settings(max_examples=15)
@given(layouts, sizes, sizes, st.sampled_from([(), (0,), (3,), (3, 1), (3, 2)]), id_dtypes, seeds)
def test_spmm(place, monkeypatch, layout, n, m, width, id_dtype, seed):
    torch.manual_seed(seed)
    tune(monkeypatch, place, store_products_up_to=seed % 2 * 1000)
    a, formula = random_matrix(layout, (n, m), place, width[1:], id_dtype), ["nm,m->n", "nm,mk->nk", "nmb,mkb->nkb"]
    x = features(place, m, *width)
    assert_as_dense(dglsp.spmm, lambda a, x: torch.einsum(formula[len(width)], a, x), a, x)
    assert (a @ x).is_contiguous()


@settings(max_examples=15)
@given(layouts, sizes, sizes, st.sampled_from([(), (0,), (1,), (3,), (3, 2)]), st.booleans(), seeds)
def test_sddmm(place, layout, n, m, width, batched_values, seed):
    def expected(a, x, y):
        product = torch.einsum(["n,m->nm", "nk,km->nm", "nkb,kmb->nmb"][len(width)], x, y)
        return product * (a if a.dim() == product.dim() else a.unsqueeze(2))

    torch.manual_seed(seed)
    a = random_matrix(layout, (n, m), place, width[1:] if batched_values else ())
    assert_as_dense(dglsp.sddmm, expected, a, features(place, n, *width), features(place, *width[:1], m, *width[1:]))


@settings(max_examples=15)
@given(layouts, layouts, sizes, sizes, sizes, id_dtypes, st.sampled_from([1, 7, 1000]), seeds)
def test_spspmm(place, monkeypatch, first, second, n, m, p, id_dtype, chunk, seed):
    torch.manual_seed(seed)
    monkeypatch.setattr(spspmm, "TERMS_PER_CHUNK", chunk)
    a, b = random_matrix(first, (n, m), place, (), id_dtype), random_matrix(second, (m, p), place, (), id_dtype)
    assert_as_dense(dglsp.spspmm, torch.matmul, a, b)
    assert not (a @ b).has_duplicate()


def test_spspmm_holds_one_chunk_of_terms_at_a_time(device, monkeypatch):
    """Here 30^3 terms make 30^2 entries."""
    monkeypatch.setattr(spspmm, "TERMS_PER_CHUNK", 2000)
    merge, merged = spspmm.operators.sum_by_key, []
    monkeypatch.setattr(spspmm.operators, "sum_by_key", lambda *terms: merged.append(len(terms[0])) or merge(*terms))
    values, saved = torch.ones(900).to(device).requires_grad_(), []
    a = dglsp.spmatrix(torch.ones(30, 30).nonzero().T.to(device), values)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
        product = a @ a
    product.val.sum().backward()
    assert product.val.tolist() == [30] * 900 and values.grad.tolist() == [60] * 900
    assert max(merged) == 1800 and sum(merged) == 3 * 30**3 and saved == [900, 900]


@settings(max_examples=15)
@given(layouts, layouts, sizes, sizes, st.sampled_from([(), (2,)]), id_dtypes, seeds)
def test_entry_by_entry(place, first, second, n, m, batch, id_dtype, seed):
    torch.manual_seed(seed)
    a, b = random_matrix(first, (n, m), place, batch, id_dtype), random_matrix(second, (n, m), place, batch)
    for ours, theirs in ((dglsp.add, torch.add), (dglsp.sub, torch.sub), (dglsp.mul, torch.mul)):
        assert_as_dense(ours, theirs, a, b)
    assert torch.equal(mask(a - a), mask(a)) and torch.equal(mask(a * b), mask(a) & mask(b))
    assert_same((a / (2 * a).coalesce()).val, torch.full(a.val.shape, 0.5).double())


@settings(max_examples=15)
@given(layouts, sizes, sizes, st.sampled_from([(), (2,)]), st.sampled_from([0, 1]), seeds)
def test_sums_and_softmax(place, layout, n, m, batch, dim, seed):
    torch.manual_seed(seed)
    a = random_matrix(layout, (n, m), place, batch)
    present = mask(a)
    assert_as_dense(lambda a: a.sum(dim), lambda a: a.sum(dim), a)
    assert_as_dense(lambda a: a.smean(dim), lambda a: a.sum(dim) / present.sum(dim).clamp(min=1), a)
    assert_as_dense(lambda a: a.softmax(dim), lambda a: a.masked_fill(~present, -1e9).softmax(dim) * present, a)


@pytest.mark.gpu
def test_spspmm_memory_does_not_grow_with_the_terms(device):
    """600^3 terms would take 1,648 MiB for their keys alone."""
    a = dglsp.spmatrix(torch.ones(600, 600, device=device).nonzero().T)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert (a @ a).val.unique().tolist() == [600]
    assert torch.cuda.max_memory_allocated() - before < 600 << 20


def test_extremes_and_products_follow_torch(place):
    values = torch.tensor([2, 2, 1, torch.nan]).to(place).requires_grad_()
    a = dglsp.spmatrix(torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]], dtype=torch.int32).to(place), values, (3, 2))
    assert_same([a.smax(1), a.sprod(1)], [torch.tensor([2, torch.nan, 0]), torch.tensor([4, torch.nan, 0])])
    assert torch.autograd.grad(a.smin(1)[0], values)[0][:2].tolist() == [0.5, 0.5]
    assert dglsp.val_like(a, torch.arange(4).to(place)).sum(0).tolist() == [2, 4]


def test_a_small_network_on_the_kernels(kernel_device):
    def network(a, x, products):
        scores = products(a, x)
        return scores @ (a @ a @ x)

    a, x = random_matrix("coo", (6, 6), kernel_device, dtype=torch.float32), features(kernel_device, 6, 4).float()
    result = network(a, x, lambda a, x: dglsp.sddmm(a, x, x.T))
    assert_same(result, network(dense(a), dense(x), lambda a, x: a * (x @ x.T)), tolerance=1e-4)


def test_duplicates(place):
    indices = torch.tensor([[1, 0, 1], [2, 1, 2]]).to(place)
    a = dglsp.spmatrix(indices, torch.tensor([1.0, 2.0, -1.0]).to(place), (3, 3))
    merged = a.coalesce()
    assert a.has_duplicate() and not merged.has_duplicate()
    assert (merged.indices().tolist(), merged.val.tolist()) == ([[0, 1], [1, 2]], [2, 0])
    assert (a @ torch.ones(3).to(place)).tolist() == [2, 0, 0]
    for operation in (dglsp.mul, dglsp.div, dglsp.spspmm):
        with pytest.raises(RuntimeError, match="coalesce"):
            operation(a, merged)


@settings(max_examples=15)
@given(layouts, sizes, sizes, id_dtypes, seeds)
def test_every_format_describes_the_same_matrix(place, layout, n, m, id_dtype, seed):
    torch.manual_seed(seed)
    a = random_matrix(layout, (n, m), place, (), id_dtype)
    for name, build in (("csr", dglsp.from_csr), ("csc", dglsp.from_csc)):
        indptr, indices, order = getattr(a, name)()
        assert (order is None) == (layout in (name, "diag"))
        assert_same(dense(build(indptr, indices, a.val if order is None else a.val[order], a.shape)), dense(a))
    assert_same([dense(a.T), dense(a.T.T)], [dense(a).T, dense(a)])


@settings(max_examples=15)
@given(layouts, st.sampled_from([0, 1]), st.lists(st.integers(0, 4), max_size=7), id_dtypes, seeds)
def test_selecting_and_compacting(place, layout, dim, ids, id_dtype, seed):
    torch.manual_seed(seed)
    a, chosen = random_matrix(layout, (5, 5), place, (), id_dtype), torch.tensor(ids, dtype=torch.int64)
    assert_as_dense(lambda a: a.index_select(dim, chosen.to(place)), lambda a: a.index_select(dim, chosen), a)
    assert_same(dense(a.range_select(dim, slice(2, None))), dense(a).narrow(dim, 2, 3))
    leading = list(dict.fromkeys(ids[:2]))
    compacted, kept = a.compact(dim, chosen.new_tensor(leading).to(place))
    assert kept.tolist() == leading + sorted(set(a.coo()[dim].tolist()) - set(leading))
    assert_same(dense(compacted), dense(a).index_select(dim, kept.cpu()))


@pytest.mark.parametrize("bias", [False, True])
def test_a_repeated_row_is_sampled_afresh(place, bias):
    a = dglsp.spmatrix(torch.tensor([[1, 1, 1], [0, 1, 2]]).to(place), torch.tensor([0.0, 1.0, 3.0]).to(place))
    sample = a.sample(0, 1, torch.ones(3000, dtype=torch.int64).to(place), bias=bias)
    assert sample.row.tolist() == list(range(3000)) and torch.equal(sample.val, a.val[sample.col])
    shares = sample.col.cpu().bincount(minlength=3) / 3000
    assert_same(shares, torch.tensor([0, 0.25, 0.75] if bias else [1 / 3] * 3), tolerance=0.03)
    assert a.sample(1, 5).shape == (2, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_single(place, dtype):
    ones = torch.ones(4096, dtype=dtype).to(place)
    row = dglsp.from_csr(torch.tensor([0, 4096]).to(place), torch.arange(4096).to(place), ones)
    assert (row @ ones).tolist() == (row @ row.T).val.tolist() == [4096]


def test_the_matrices_of_a_graph_are_sorted_once(place):
    g = random_graph().to(place)
    a = g.adj(eweight_name="w")
    assert a.c_sparse_matrix.pattern.compressed(1) is g.adj().T.c_sparse_matrix.pattern.compressed(0)
    assert_same(a.T @ g.ndata["x"], dgl.ops.u_mul_e_sum(g, g.ndata["x"], g.edata["w"]))


@pytest.mark.parametrize("formats", [["coo", "csr", "csc"], ["csr"], ["csc"]])
def test_adj_of_each_relation(place, formats):
    original = typed_graph()
    g = original.formats(formats).to(place)
    for source, name, destination in g.canonical_etypes:
        a, x = g.adj(name, "w"), g.nodes[destination].data["x"]
        assert a.shape == (g.num_nodes(source), g.num_nodes(destination))
        assert_same([a.coo(), a.val, a @ x], [original.edges(etype=name), g.edges[name].data["w"], dense(a) @ x.cpu()])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stored_matrix_keeps_its_layout(place, layout):
    a, file = random_matrix(layout, (4, 5), place), io.BytesIO()
    torch.save(a, file)
    for other in (copy.deepcopy(a), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_same([other.coo(), other.val], [a.coo(), a.val], place)
        assert (other.is_diag(), other.csr()[2] is None) == (a.is_diag(), a.csr()[2] is None)


def test_unpickling_loads_dgl_sparse_with_only_the_start_up_hook(tmp_path):
    torch.save(dglsp.identity((2, 2)), tmp_path / "a.pt")
    code = """import dgl_import_repair, sys, torch
dgl_import_repair.install_at_start_up()
print((torch.load(sys.argv[1], weights_only=False) @ torch.ones(2)).tolist())"""
    assert python("-c", code, tmp_path / "a.pt").stdout.splitlines()[-1] == "[1.0, 1.0]"


def test_dgls_own_library_keeps_the_matrices_on_the_cpu(device, monkeypatch):
    assert dglsp.diag  # loads the package, so that the mock below is what the plugin finds
    dgl_hip_ops.disable()
    with monkeypatch.context() as patch:
        for name in FUNCTIONS:
            patch.setitem(vars(torch.ops.dgl_sparse), name, lambda *args: "native")
        patch.setattr(registry, "PATCHES", [each for each in registry.PATCHES if "ops.dgl_sparse" not in each.target])
        sparse_library.register()
        dgl_hip_ops.enable()
        on_cpu, on_gpu = dglsp.identity((2, 2)), dglsp.identity((2, 2), device=device)
        dgl_hip_ops.disable()
    dgl_hip_ops.enable()
    assert on_cpu.c_sparse_matrix == "native" and on_gpu.sum(0).tolist() == [1, 1]


def test_a_matrix_is_freed_without_the_garbage_collector(place):
    a = random_matrix("coo", (4, 5), place)
    gc.disable()
    try:
        alive = weakref.ref(a.T.T.c_sparse_matrix.pattern)
        del a
        assert alive() is None
    finally:
        gc.enable()


BAD_INPUT = {
    "row holds 7": lambda a, t: dglsp.spmatrix(t([[7], [0]]), shape=(3, 3)),
    "col holds -1": lambda a, t: dglsp.spmatrix(t([[0], [-1]]), shape=(3, 3)),
    "int32 or int64": lambda a, t: dglsp.spmatrix(t([[0.0], [1.0]]), shape=(3, 3)),
    r"shape \(2, nnz\)": lambda a, t: dglsp.spmatrix(t([[0], [0], [0]])),
    "two integers": lambda a, t: dglsp.spmatrix(t([[0], [0]]), shape=(3, 3, 3)),
    "must not decrease": lambda a, t: dglsp.from_csr(t([0, 2, 1, 2]), t([0, 1])),
    "each of 3 entries": lambda a, t: dglsp.val_like(a, t([1.0])),
    r"SpMM: invalid input shapes \(3, 3\), \(2,\)": lambda a, t: a @ t([1.0, 2.0]),
    "same dtype": lambda a, t: a @ t([1.0] * 3).double(),
    "SDDMM: invalid input shapes": lambda a, t: dglsp.sddmm(a, t([1.0] * 3), t([1.0] * 2)),
    "cannot multiply": lambda a, t: a @ dglsp.diag(t([1.0])),
    "same shape": lambda a, t: a + dglsp.diag(t([1.0])),
    "different sparsities": lambda a, t: a / dglsp.spmatrix(t([[2], [2]])),
    "dim must be 0 or 1": lambda a, t: a.softmax(2),
    "rtype must be one of": lambda a, t: a.reduce(0, "median"),
    "ids holds 3": lambda a, t: a.index_select(0, t([3])),
    "within 0:3": lambda a, t: a.range_select(1, slice(1, 4)),
    "not negative": lambda a, t: (-a).sample(0, 1, t([0]), bias=True),
    "must be distinct": lambda a, t: a.compact(0, t([1, 1])),
    r"2\^63 positions": lambda a, t: dglsp.spmatrix(t([[0], [0]]), shape=(2**40, 2**40)).coalesce(),
}


@pytest.mark.parametrize("cause", BAD_INPUT)
def test_bad_input_is_a_runtime_error_that_names_the_cause(place, cause):
    with pytest.raises(RuntimeError, match=cause):
        BAD_INPUT[cause](dglsp.identity((3, 3), device=place), lambda values: torch.tensor(values).to(place))
