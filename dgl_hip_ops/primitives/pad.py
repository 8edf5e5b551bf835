"""Copies arrays into longer buffers. A rule says what spare row j of n holds:

| Rule | Spare row | Serves |
|---|---|---|
| zeros | 0 | features, gradients |
| ids | first + j * span // n | the ends of edges, edge ids, numbers |
| offsets | The end of row j, if n rows share `span` entries from `first` as "ids" deals them | an indptr |
| lengths | An even share of `span` | the sizes of a batch's graphs |
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, NODES, features, skewed_ids
from dgl_hip_ops.primitives.common.launching import VECTOR_BYTES, ceil_div
from dgl_hip_ops.primitives.common.library import register

JOBS = 16  # arrays a launch: enough for three blocks, their features and their sizes
ID_RULES = ("ids", "offsets", "lengths")

# (rows, *F) values, a contiguous (capacity, *F) buffer, the rule, and its `first` and `span`.
Job = tuple[Tensor, Tensor, str, int, int]
Padder = Callable[[Sequence[Job]], None]


def _spare_rows(values: Tensor, spare: int, rule: str, first: int, span: int) -> Tensor:
    j = torch.arange(spare, device=values.device)
    ids = j * span // spare
    if rule == "ids":
        return first + ids
    if rule == "offsets":
        return first + ((j + 1) * span + spare - 1) // spare
    return (j + 1) * span // spare - ids if rule == "lengths" else values.new_zeros(())


def _reference(jobs: Sequence[Job]) -> None:
    for values, out, *rule in jobs:
        values, out = torch.atleast_1d(values.detach(), out.data)
        out[: len(values)] = values
        if spare := len(out) - len(values):
            out[len(values) :] = _spare_rows(values, spare, *rule)  # type: ignore[arg-type]


def _launcher(first_jobs: Sequence[Job]) -> Padder:
    driver = runtime.driver(first_jobs[0][1].device)
    program = driver.program("pad", JOBS=JOBS)
    buffers, grids = [], [0] * ceil_div(len(first_jobs), JOBS)
    for at, (_, out, rule, _, _) in enumerate(first_jobs):
        unit = math.gcd(out.shape[1:].numel() * out.itemsize, VECTOR_BYTES)
        blocks = program.blocks_for(min(out.nbytes // unit, driver.properties.resident_threads))
        place = {"first_block": grids[at // JOBS], "blocks": blocks}
        buffers.append(program.Buffer(out=out, bytes=out.nbytes, widest_unit=unit, rule=rule, **place))
        grids[at // JOBS] += blocks
    pack, size = program.Job, JOBS * len(program.Job())

    def launch(jobs: Sequence[Job]) -> None:
        arrays = [job[0].contiguous() for job in jobs]
        packed = [
            pack(buffer=buffer, values=values, bytes=values.nbytes, first=job[3], span=job[4])
            for buffer, values, job in zip(buffers, arrays, jobs, strict=True)
        ]
        for number, blocks in enumerate(grids):
            program.launch("pad", blocks, b"".join(packed[number * JOBS : (number + 1) * JOBS]).ljust(size, b"\0"))

    return launch


def padder_for(jobs: Sequence[Job]) -> Padder:
    """A function that does as `pad_into`, for jobs with these buffers and rules. It has less to do at each call."""
    return backend(jobs[0][1].device, _launcher, lambda first_jobs: _reference)(jobs) if jobs else _reference


def pad_into(jobs: Sequence[Job]) -> None:
    """Pads each job's values into its buffer, all on one device. Neither autograd nor version counters see it."""
    padder_for(jobs)(jobs)


def _new_buffer(values: Tensor, capacity: int, *_: object) -> Tensor:
    return values.new_empty((capacity, *values.shape[1:]))


def _examples() -> Iterator[tuple[Tensor, int, str, int, int]]:
    yield features(NODES, 12).requires_grad_(), NODES + 65, "zeros", 0, 0
    for rule in ID_RULES:
        yield skewed_ids(), EDGES + 700, rule, NODES, 90


@register(fake=_new_buffer, examples=_examples)
def pad(values: Tensor, capacity: int, rule: str, first: int, span: int, /) -> Tensor:
    """Pads (rows, *F) values to (capacity, *F) by a rule. The spare rows count as constants."""
    out = _new_buffer(values, capacity)
    pad_into([(values, out, rule, first, span)])
    return out


pad.register_autograd(
    lambda ctx, out, values, *_: setattr(ctx, "rows", values.shape[0]), lambda ctx, gradient: (gradient[: ctx.rows],)
)
