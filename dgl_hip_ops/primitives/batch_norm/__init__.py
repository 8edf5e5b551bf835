"""Batch normalisation in training, over the real rows of a padded tensor.

It is not a torch.library operator, because it changes the running statistics.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.batch_norm import launch, reference
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.checks import check_device, check_features
from dgl_hip_ops.primitives.common.engine import stay_on_this_thread
from dgl_hip_ops.primitives.common.examples import NODES, features
from dgl_hip_ops.primitives.common.library import as_one_operation, lean_apply
from dgl_hip_ops.primitives.common.real_rows import check_row_count


@as_one_operation("masked_batch_norm")
def _forward(
    values: Tensor,
    count: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """Runs the forward pass. Returns the result, and the mean and biased variance as (2, C)."""
    run = backend(values.device, launch.forward, reference.forward)
    return run(values, count, running_mean, running_var, weight, bias, momentum, eps)


@as_one_operation("masked_batch_norm")
def _backward(
    gradient: Tensor,
    values: Tensor,
    count: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    eps: float,
    wants_values: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """Runs a backward pass that is not differentiated. Returns the gradients of values, weight and bias.

    The first is None unless it is wanted. The others have the weight's type, or without one that of the statistics.
    """
    run = backend(values.device, launch.backward, reference.backward)
    return run(gradient, values, count, weight, statistics, eps, wants_values)


class MaskedBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        values, count, _, _, weight, _, _, ctx.eps = arguments
        out, statistics = _forward(*arguments)
        ctx.save_for_backward(values, count, weight, statistics)
        ctx.thread = stay_on_this_thread()
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        run = reference.backward if torch.is_grad_enabled() else _backward
        values, count, weight, statistics = ctx.saved_tensors
        wants_values, _, _, _, wants_weight, wants_bias, _, _ = ctx.needs_input_grad
        of_values, of_weight, of_bias = run(gradient, values, count, weight, statistics, ctx.eps, wants_values)
        of_parameters = of_weight if wants_weight else None, of_bias if wants_bias else None
        return of_values, None, None, None, *of_parameters, None, None


_with_autograd = lean_apply(MaskedBatchNorm)


def _check_parameter(name: str, parameter: Tensor, values: Tensor) -> None:
    if parameter.shape != values.shape[1:2]:
        raise InputError(f"{name} must have shape ({values.shape[1]},), but has shape {tuple(parameter.shape)}")
    if parameter.dtype not in (values.dtype, torch.promote_types(values.dtype, torch.float32)):
        raise InputError(f"{name} cannot be {parameter.dtype} with values of {values.dtype}")
    check_device(name, parameter, values.device)


def masked_batch_norm(
    values: Tensor,
    count: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> Tensor:
    """torch's batch_norm in training, over the first `count` rows of (capacity, C, *F). It never waits.

    `count` is a 0-d int64 on the device, and must leave each channel at least two values. The parameters are (C,),
    of the values' type or, with 16-bit values, float32. The running statistics change, but not their version counters.

    The result is contiguous, deterministic and differentiable to any order. Its spare rows are zeros, as are those of
    the values' gradient. What the spare rows of the values or of an incoming gradient hold has no effect, even NaN.
    """
    check_features("values", values, None, values.device)
    if values.dim() < 2:
        raise InputError(f"values must have rows and channels, but has shape {tuple(values.shape)}")
    check_row_count(count, values.device)
    parameters = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    for name, parameter in parameters.items():
        if parameter is not None:
            _check_parameter(name, parameter, values)
    out: Tensor = _with_autograd(values, count, *parameters.values(), momentum, eps)
    return out


def examples() -> Iterator[tuple[Any, ...]]:
    """Yields inputs with wide loads, mixed types, and several values a channel. `doctor` runs them."""
    for shape, dtype in (((24,), torch.float32), ((8,), torch.bfloat16), ((5, 3), torch.float32)):
        values, count = features(NODES, *shape, dtype=dtype), NODES - 43
        values[count:] = torch.nan
        mean, variance, weight, bias = (features(shape[0]) for _ in range(4))
        learnt = weight.requires_grad_(), bias.requires_grad_()
        yield values.requires_grad_(), torch.tensor(count), mean, variance, *learnt, 0.25, 1e-5
