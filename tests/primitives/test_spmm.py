import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_hip_ops import ops
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import EDGE, Csr, Formats
from dgl_hip_ops.primitives.spmm import spmm_argmax
from dgl_hip_ops.primitives.spmm.launch import in_flight_for, wide_vector_for
from tests.support.device import tune
from tests.support.graphs import FEATURE_DTYPES, SEEDS, Edges, edge_lists, random_edges
from tests.support.messages import check_against_oracle, operands, star
from tests.support.variants import SCALAR_TYPES, combinations, vectorised


def variants(tuning):
    reducers = {
        "COPY_LHS": ("Sum", "Max", "ArgMax", "ArgMaxOrNan", "Softmax"),
        "ANY_MESSAGE": ("Sum", "Product", "Max", "ArgMax"),
        **dict.fromkeys(("WEIGHTED", "ARGMAX_ONLY", "COPY_ARGMAX", "WEIGHTED_AND_DOTS"), "Sum"),
    }
    for form, choices in reducers.items():
        common = {"BLOCK": tuning.spmm_block, "FORM": form, "IN_FLIGHT": in_flight_for(form, tuning)}
        yield from (x | {"ALIGN": x["VEC"]} for x in vectorised(Reducer=choices, **common))
        if form in ("COPY_LHS", "WEIGHTED"):
            for x in vectorised(Reducer="Sum", **common | {"IN_FLIGHT": tuning.wide_in_flight}):
                yield x | {"ALIGN": x["VEC"], "VEC": wide_vector_for(8 if x["scalar_t"] == "double" else 4, tuning)}
        if form == "COPY_LHS":
            yield from combinations(
                scalar_t=SCALAR_TYPES, VEC=tuning.unaligned_vector, ALIGN=1, Reducer=choices[:4], **common
            )


@settings(max_examples=12)
@given(
    edges=edge_lists(),
    dtype=FEATURE_DTYPES,
    shape=st.sampled_from([(2, 8), (3, 5), (1, 64)]),
    reducer=st.sampled_from(["sum", "max", "none"]),
    seed=SEEDS,
)
def test_attention_weights_in_every_dtype(device, edges, dtype, shape, reducer, seed):
    check_against_oracle(
        device, edges, "mul", reducer, "ue", operands(edges, "ue", (shape, (shape[0], 1)), dtype, seed)
    )


@pytest.mark.parametrize("reducer", ["sum", "mean", "max"])
@pytest.mark.parametrize("shape", [(1,), (16,), (47,), (4, 32), (602,)])
def test_hubs(device, reducer, shape):
    edges = random_edges(1400, 40, 30, "hub")
    check_against_oracle(
        device, edges, "mul", reducer, "ue", operands(edges, "ue", (shape, (*shape[:-1], 1)), torch.float32, 0)
    )


@settings(max_examples=8)
@given(
    edges=edge_lists(),
    dtype=FEATURE_DTYPES,
    width=st.sampled_from([17, 19, 33, 131]),
    reducer=st.sampled_from(["sum", "mean", "min"]),
    seed=SEEDS,
)
def test_odd_widths_in_every_dtype(device, edges, dtype, width, reducer, seed):
    check_against_oracle(device, edges, "copy", reducer, "ue", operands(edges, "ue", ((width,), ()), dtype, seed))


@settings(max_examples=10)
@given(
    edges=edge_lists(),
    dtype=FEATURE_DTYPES,
    shapes=st.sampled_from(
        [((17,), (1,)), ((22,), (1,)), ((100,), (1,)), ((3, 8), (3, 1)), ((1, 16), (2, 1)), ((5, 4), (5, 1))]
    ),
    seed=SEEDS,
)
def test_weighted_sums_in_vectors_that_overlap_or_keep_to_a_head(device, edges, dtype, shapes, seed):
    check_against_oracle(device, edges, "mul", "sum", "ue", operands(edges, "ue", shapes, dtype, seed))


@pytest.mark.parametrize("reducer", ["mean", "max"])
def test_rows_whose_chunks_merge_in_two_levels(device, reducer, monkeypatch):
    tune(monkeypatch, device, merge_run_bits=2, second_merge_from_chunks=0)
    degrees = torch.tensor([3, 5000, 0, 129, 512, 513, 700, 1, 2048, 9000] + [2] * 900)
    cols = torch.arange(len(degrees)).repeat_interleave(degrees)
    edges = Edges(torch.randint(50, cols.shape), cols, 50, len(degrees))
    check_against_oracle(device, edges, "copy", reducer, "eu", operands(edges, "eu", ((3,), ()), torch.float32, 0))
    check_against_oracle(device, edges, "copy", reducer, "ue", operands(edges, "ue", ((3,), ()), torch.float32, 0))


@pytest.mark.parametrize("reducer", ["mean", "max"])
@pytest.mark.parametrize("width", [16, 44, 47])
def test_sweeps_with_a_hub_and_a_short_last_one(device, reducer, width, monkeypatch):
    tune(monkeypatch, device, sweep_from_bytes=0, sweep_bytes=32)
    edges = random_edges(1400, 40, 30, "hub")
    check_against_oracle(device, edges, "copy", reducer, "ue", operands(edges, "ue", ((width,), ()), torch.float32, 0))


@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 4096), (torch.bfloat16, 600)])
def test_half_precision_sums_do_not_stall(device, dtype, count):
    ones = torch.ones(count + 1, dtype=dtype, device=device)
    assert ops.binary_reduce(star(count, device), "copy", "sum", ones)[0] == count
    assert ops.binary_reduce(star(count, device), "copy", "mean", ones)[0] == 1


def test_nan_is_skipped_by_max_and_gets_no_gradient(device):
    values = torch.tensor([[9, 9], [math.nan, math.nan], [-math.inf, math.nan]], device=device, requires_grad=True)
    out = ops.binary_reduce(star(2, device), "copy", "max", values)
    out.backward(torch.ones_like(out))
    assert out.tolist() == [[-math.inf, 0], [0, 0], [0, 0]]
    assert values.grad.tolist() == [[0, 0], [0, 0], [1, 0]]


@pytest.mark.parametrize("reducer", ["max", "min"])
@pytest.mark.parametrize(("width", "dtype"), [(1, torch.float64), (16, torch.bfloat16), (47, torch.float32)])
def test_extremes_that_keep_nan_are_torchs(device, reducer, width, dtype):
    lengths = [3, 0, 1, 700, 2, 40, 2, 2, 1]
    choices = torch.tensor([math.nan, math.inf, -math.inf, *[0, 1, 2] * 3], dtype=dtype)
    values = choices[torch.randint(len(choices), (sum(lengths), width))]
    indptr = torch.tensor([0, *lengths]).cumsum(0).to(device)
    rows = Formats(0, len(lengths), len(values), None, Csr(indptr, indptr, None, len(values)))
    out, argmax = spmm_argmax(values.to(device), None, rows, Message("copy", EDGE, reduce=f"{reducer}_or_nan"))
    for row, (start, part) in enumerate(zip(indptr.tolist(), values.split(lengths), strict=False)):
        best, at = getattr(part, reducer)(0) if len(part) else (part.sum(0), torch.full((width,), -1 - start))
        torch.testing.assert_close(out[row].cpu(), best, rtol=0, atol=0, equal_nan=True)
        assert argmax[row].tolist() == (at + start).tolist()


def test_results_repeat_bit_for_bit(kernel_device):
    matrix, values = star(20_000, kernel_device), torch.randn(20_001, 3, device=kernel_device)
    first, *others = (ops.binary_reduce(matrix, "copy", "sum", values) for _ in range(4))
    assert all(torch.equal(first, other) for other in others)
