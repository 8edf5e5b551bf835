"""A short benchmark of the operators, each beside torch's own way where there is one. It needs no DGL."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import ops

NODES, MEAN_DEGREE = 1_000_000, 8  # fits 8 GiB, and its features outgrow every GPU's caches
SECONDS_EACH = 1.5
# Node ids are uniform numbers raised to this power, so a higher one piles the edges onto fewer nodes.
SKEWS = {"uniform": 1, "skewed": 2, "hub": 3}


class Case(NamedTuple):
    name: str
    ours: Callable[[], Tensor]
    with_torch: Callable[[], Tensor] | None = None


def _cases(skew: int, device: torch.device) -> Iterator[Case]:
    edges = NODES * MEAN_DEGREE
    src, dst = torch.randperm(NODES, device=device)[(torch.rand(2, edges, device=device) ** skew * NODES).long()]
    graph, seeds = ops.Coo(src, dst, NODES, NODES), torch.arange(NODES // 10, device=device)
    csr = ops.coo_to_csr(graph)
    # Small whole numbers, so that sums agree in any order.
    x, weights = (torch.randint(-2, 3, shape, device=device).float() for shape in ((NODES, 4, 16), (edges, 4, 1)))
    column, halves, odds = x[:, 0, 0].contiguous(), x.bfloat16(), torch.rand(edges, device=device)
    reduce = functools.partial(ops.binary_reduce, graph)

    def add_up(messages: Tensor) -> Tensor:
        return messages.new_zeros(NODES, *messages.shape[1:]).index_add_(0, dst, messages)

    yield Case(
        "coo_to_csr", lambda: ops.coo_to_csr(ops.Coo(src, dst, NODES, NODES)).data, lambda: src.argsort(stable=True)
    )
    yield Case("copy_u_sum 1", lambda: reduce("copy", "sum", column), lambda: add_up(column[src]))
    yield Case("copy_u_sum 64", lambda: reduce("copy", "sum", x), lambda: add_up(x[src]))
    yield Case("copy_u_sum 64 bf16", lambda: reduce("copy", "sum", halves))
    yield Case("copy_u_max 64", lambda: reduce("copy", "max", x))
    yield Case("u_mul_e_sum 4x16", lambda: reduce("mul", "sum", x, weights), lambda: add_up(x[src].mul_(weights)))
    yield Case(
        "u_dot_v 4x16",
        lambda: reduce("dot", "none", x, x, rhs_target="v"),
        lambda: x[src].mul_(x[dst]).sum(2, keepdim=True),
    )
    yield Case("edge_softmax 4", lambda: ops.edge_softmax(graph, weights))
    yield Case("sample 10", lambda: ops.csr_row_wise_sampling_uniform(csr, seeds, 10).data)
    yield Case("sample 10 by weight", lambda: ops.csr_row_wise_sampling(csr, seeds, 10, odds).data)


def _milliseconds(run: Callable[[], Tensor]) -> float:
    """The median of as many calls as fit SECONDS_EACH, each waited for. The first, which compiles, is left out."""
    times: list[float] = []
    deadline = float("inf")
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        if run().is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        deadline = min(deadline, time.perf_counter() + SECONDS_EACH)
    return round(statistics.median(times[1:]) * 1e3, 4)


def _measure(case: Case) -> dict[str, float]:
    if case.with_torch is None:
        return {"ms": _milliseconds(case.ours)}
    torch.testing.assert_close(case.ours(), case.with_torch())
    return {"ms": _milliseconds(case.ours), "torch_ms": _milliseconds(case.with_torch)}


def measurements(device: torch.device) -> Iterator[tuple[str, Callable[[], dict[str, float]]]]:
    """Each case's name, and a function that checks its answer against torch's and times both."""
    torch.manual_seed(0)
    for graph, skew in SKEWS.items():
        for case in _cases(skew, device):
            yield f"{case.name}, {graph}", functools.partial(_measure, case)
