"""Compares a model on a padded batch with the model on the real one, before a recording is trusted."""

import math
import random
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.operators.pad import pad
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.padded_mode import PaddedMode
from dgl_hip_ops.replay.passes import Call, Pass

# Of a tensor's norm. Matrix products of other sizes round differently.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 3e-4, torch.float16: 1e-2, torch.bfloat16: 3e-2}


class Signature(NamedTuple):
    """How the outputs of a pass, and its inputs (the batch's tensors and then the parameters), are handed on."""

    nest: Hashable
    writes: list[tuple[int, Hashable, int | None]]
    rows: list[int | None]  # for each output that is padded, the position of its real size
    differentiable: list[bool]  # for each output
    seeded: list[bool]  # for each output, whether the backward pass starts from it
    reached: list[int]  # the inputs that any output depends on
    marked: list[int]  # the inputs on which the model calls requires_grad_


class Values(NamedTuple):
    """All that a forward and a backward pass compute."""

    outputs: Sequence[Tensor]
    statistics: Sequence[Tensor]
    gradients: Sequence[Tensor | None]


def _tolerance(call: Call, outputs: Sequence[Tensor]) -> float:
    dtypes = {x.dtype for x in (*outputs, *call.parameters)}
    matmul = torch.backends.cuda.matmul
    if call.autocasts:
        dtypes.add(call.autocast_dtype)
    elif matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32:
        dtypes.add(torch.float16)
    return max(_TOLERANCES.get(dtype, 0) for dtype in (torch.float64, *dtypes))


def _agree(padded: Sequence[Tensor | None], real: Sequence[Tensor | None], tolerance: float) -> bool:
    norms = []
    for found, expected in zip(padded, real, strict=True):
        if found is None or expected is None:
            if found is not expected:
                return False
            continue
        found, dtype = found[: len(expected)] if found.ndim else found, torch.promote_types(found.dtype, torch.float32)
        found, expected = found.detach().to(dtype), expected.detach().to(dtype)
        if not torch.equal(found.isfinite(), expected.isfinite()):
            return False
        norms.append([float(x.nan_to_num(0, 0, 0).norm()) for x in (found - expected, expected)])
    # What should be zero, such as the gradient of a bias before a normalisation, is all rounding.
    least = max((size for _, size in norms), default=0) / 100
    return all(error <= tolerance * max(size, least) for error, size in norms)


def difference(call: Call, padded: Values, real: Values) -> str | None:
    """Which of the values differ by more than rounding, if any. Padded rows are ignored."""
    tolerance = _tolerance(call, real.outputs)
    for name, found, expected in zip(Values._fields, padded, real, strict=True):
        # Rounding may flip a ReLU or a max, which moves a gradient much further than an output.
        if not _agree(found, expected, 2 * math.sqrt(tolerance) if name == "gradients" else tolerance):
            return name
    return None


def _host_random_state(call: Call) -> object:
    _, numpy_key, *numpy_rest = np.random.get_state()
    of_torch = torch.get_rng_state().tolist() if call.device.type == "cuda" else None
    return random.getstate(), np.asarray(numpy_key).tolist(), numpy_rest, of_torch


def _rows(output: Tensor, real: Tensor, batch: Batch, buffers: Buffers) -> int | None:
    if output.shape == real.shape:
        return None
    position = buffers.layout.padded.get(output.shape[0]) if output.ndim else None
    if position is None or real.shape != (batch.sizes[position], *output.shape[1:]):
        raise CannotReplayError(
            f"it gives a result of shape {tuple(real.shape)}, which is not a row for each node, edge or graph"
        )
    return position


def verify(call: Call, batch: Batch, buffers: Buffers, seeded: list[bool] | None) -> Signature:
    """Runs both with dropout off, and raises unless they agree. By default, what is returned is `seeded`."""
    host_state, mode = _host_random_state(call), PaddedMode(None, drops_out=False)
    with call.rehearsal() as statistics:
        real = Pass(call, call.as_leaves(batch.tensors), batch.graphs, mode)
        leaves, differentiable = real.leaves(), [x.requires_grad for x in real.outputs]
        seeded = [a and b for a, b in zip(differentiable, seeded or real.returned, strict=True)]
        seeds = [torch.randn_like(x) if flag else None for x, flag in zip(real.outputs, seeded, strict=True)]
        if mode.frees_graph:  # forces in evaluation: the results have a history, but no backward pass can follow it
            seeded, seeds = [False] * len(seeds), [None] * len(seeds)
        expected = Values(real.outputs, [x.clone() for x in statistics], real.gradients(seeds))
    if _host_random_state(call) != host_state:
        raise CannotReplayError("it draws random numbers on the host")
    wanted = [x for x in batch.tensors if x.requires_grad]
    if mode.takes_gradients and len(wanted) > 1 and not all(x.is_leaf for x in wanted):
        raise CannotReplayError("it takes gradients by arguments that may have been computed from each other")
    if any(x is not None and (x.layout is not torch.strided or x.is_cpu) for x in (*real.outputs, *expected.gradients)):
        raise CannotReplayError("one of its results or gradients is sparse, or on the host")

    mode = PaddedMode(buffers, drops_out=False, unpadded=mode)
    with call.rehearsal() as statistics:
        padded = Pass(call, call.as_leaves(buffers.tensors), buffers.graphs(), mode)
        if (padded.nest, padded.writes) != (real.nest, real.writes):
            raise CannotReplayError("it returns a number that depends on the batch's size")
        if leaves & padded.leaves():
            raise CannotReplayError(
                "it uses a tensor that needs a gradient, but is neither an argument nor a parameter"
            )
        rows = [_rows(x, y, batch, buffers) for x, y in zip(padded.outputs, real.outputs, strict=True)]
        for at, (seed, output) in enumerate(zip(seeds, padded.outputs, strict=True)):
            if seed is not None and rows[at] is not None:
                seeds[at] = pad(seed, len(output), "zeros", 0, 0)
        if name := difference(call, Values(padded.outputs, statistics, padded.gradients(seeds)), expected):
            raise CannotReplayError(
                f"padding changes its {name}: it mixes rows{mode.suspect}, computes with their number, or draws noise"
            )
    reached = [at for at, x in enumerate(real.inputs) if x in leaves]
    marked = [at for at, x in enumerate(batch.tensors) if real.inputs[at].requires_grad and not x.requires_grad]
    return Signature(real.nest, real.writes, rows, differentiable, seeded, reached, marked)
