"""Masked batch normalisation in torch. Spare rows are masked by `where`, since a product would let NaN through."""

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.real_rows import real_rows


class _Samples:
    """The real values of each channel of (capacity, C, *F). Numbers by channel are (C, 1, ...), so they broadcast."""

    def __init__(self, values: Tensor, count: Tensor) -> None:
        self.dtype = torch.promote_types(values.dtype, torch.float32)
        self.number = (count * values.shape[2:].numel()).to(self.dtype)
        self._is_real = real_rows(values, count)
        self._axes, self._shape = [0, *range(2, values.dim())], (values.shape[1], *[1] * (values.dim() - 2))

    def by_channel(self, numbers: Tensor) -> Tensor:
        return numbers.view(self._shape)

    def masked(self, rows: Tensor) -> Tensor:
        return torch.where(self._is_real, rows, 0).to(self.dtype)

    def sum(self, masked: Tensor) -> Tensor:
        return self.by_channel(masked.sum(self._axes))

    def centre(self, values: Tensor, near_mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The masked deviations, the mean and the biased variance. `near_mean` is a constant that spares rounding."""
        shifted = self.masked(values - near_mean)
        rest = self.sum(shifted) / self.number
        centred = self.masked(shifted - rest)
        return centred, near_mean + rest, self.sum(centred * centred) / self.number


def forward(
    values: Tensor,
    count: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """Normalises the real rows, updates the running statistics, and returns the result and the batch's statistics."""
    samples = _Samples(values, count)
    centred, mean, variance = samples.centre(values, samples.sum(samples.masked(values)) / samples.number)
    for running, latest in ((running_mean, mean), (running_var, variance * samples.number / (samples.number - 1))):
        if running is not None:  # through `data`: as in torch, a pending backward pass must not see a change
            running.data.copy_((1 - momentum) * running.to(samples.dtype) + momentum * latest.flatten())
    scale = (variance + eps).rsqrt()
    out = centred * (scale if weight is None else scale * samples.by_channel(weight))
    out = samples.masked(out if bias is None else out + samples.by_channel(bias))
    return out.to(values.dtype).contiguous(), torch.stack([mean.flatten(), variance.flatten()])


def backward(
    gradient: Tensor,
    values: Tensor,
    count: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    eps: float,
    wants_values: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of the values, the weight and the bias. It finds the statistics again, so it is differentiable."""
    samples = _Samples(values, count)
    centred, _, variance = samples.centre(values, samples.by_channel(statistics[0]))
    scale, gradient = (variance + eps).rsqrt(), samples.masked(gradient)
    of_values, of_weight, of_bias = None, samples.sum(gradient * centred) * scale, samples.sum(gradient)
    if wants_values:
        projected = gradient - of_bias / samples.number - centred * (of_weight / samples.number * scale)
        scale = scale if weight is None else scale * samples.by_channel(weight)
        of_values = samples.masked(projected * scale).to(values.dtype).contiguous()
    dtype = samples.dtype if weight is None else weight.dtype
    return of_values, of_weight.flatten().to(dtype), of_bias.flatten().to(dtype)
