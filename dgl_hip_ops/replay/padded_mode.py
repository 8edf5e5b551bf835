"""Watches the torch functions that a model calls on a padded batch, and keeps the padding out of its statistics."""

import math
import sys
import traceback
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.buffers import Buffers

_NOT_THE_MODEL = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), warnings.__file__, "<")
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
# Spare rows are like real ones, so on one batch these may well come out right, and on the next wrong.
_STATISTICS = (
    *("max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "topk", "kthvalue", "any", "all"),
    *("mean", "var", "std", "median", "mode", "quantile", "nanmean", "nanmedian", "nanquantile"),
    *("norm", "linalg_norm", "linalg_vector_norm", "max_pool1d", "adaptive_max_pool1d"),
)
_SUMS = ("sum", "logsumexp", "matmul")  # padding always shows in these, unless only their gradient is used


def model_line(frames: Iterable[traceback.FrameSummary] | None = None) -> str:
    """Names the innermost line outside torch and this package, among those frames or else on the stack."""
    stack = traceback.extract_stack() if frames is None else frames
    lines = [frame for frame in stack if not frame.filename.startswith(_NOT_THE_MODEL)]
    return f" at {lines[-1].filename}:{lines[-1].lineno} (`{lines[-1].line}`)" if lines else ""


def masked_batch_norm(
    count: Tensor,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """torch's batch_norm in training, over the first `count` rows of (rows, C, *F). The others become the bias."""
    values = input.to(torch.promote_types(input.dtype, torch.float32))
    axes, by_channel = [0, *range(2, input.ndim)], (-1, *[1] * (input.ndim - 2))
    is_real = (torch.arange(input.shape[0], device=input.device) < count).view(*by_channel, 1)
    samples = count.to(values.dtype) * input.shape[2:].numel()
    shares = is_real / samples
    mean = (values * shares).sum(axes)
    centred = (values - mean.view(by_channel)) * is_real
    variance = (centred * centred * shares).sum(axes)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():  # through `data`: as in torch, a pending backward pass must not see a change
            running_mean.data.lerp_(mean.to(running_mean.dtype), momentum)
            running_var.data.lerp_((variance * samples / (samples - 1)).to(running_var.dtype), momentum)
    scale = (variance + eps).rsqrt()
    scale = (scale if weight is None else scale * weight).view(by_channel)
    return (centred * scale if bias is None else torch.addcmul(bias.view(by_channel), centred, scale)).to(input.dtype)


def _values_reduced(operands: Any, results: Any) -> int:
    """How many values of a reduction's first operand go into each of its first result."""
    first, result = (next(x for x in tree_leaves(nest) if isinstance(x, Tensor)) for nest in (operands, results))
    return math.prod((Counter(first.shape) - Counter(result.shape)).elements())


class PaddedMode(TorchFunctionMode):
    """Without buffers, the batch is not padded. Given the mode that saw it `unpadded`, it compares their reductions."""

    def __init__(self, buffers: Buffers | None, drops_out: bool, unpadded: "PaddedMode | None" = None) -> None:
        super().__init__()
        self._buffers, self.drops_out, self._unpadded = buffers, drops_out, unpadded
        self._padded = buffers.layout.padded if buffers else {}
        self._reductions: set[tuple[str, int]] = set()  # each one's name, and how many values it reduces
        self.suspect = ""  # the first line that turned padded rows into something else
        self.seen: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # every operand, by id
        self.takes_gradients = self.frees_graph = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "backward" or (getattr(function, "__module__", None) or "").startswith("torch.distributed"):
            raise CannotReplayError(f"it calls {name}{model_line()}")
        self.seen.update({id(x): x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)})
        if function is torch.autograd.grad:
            self.takes_gradients = True
            self.frees_graph |= not (kwargs["create_graph"] or kwargs["retain_graph"])
        if name in _DROPOUTS and args and not self.drops_out:
            return args[0]
        # torch passes these arguments on in one way, however they were given.
        if function is functional.batch_norm and self._buffers and kwargs["training"] and len(args[0]) in self._padded:
            return masked_batch_norm(self._buffers.real_rows(args[0]), *args, **kwargs)
        result = function(*args, **kwargs)
        is_reduction = name in _SUMS or name in _STATISTICS
        # What an operator reduces, it does to check its input.
        if is_reduction and not sys._getframe(1).f_globals.get("__name__", "").startswith("dgl_hip_ops.operators"):
            self._note_reduction(name, _values_reduced((args, kwargs), result))
        return result

    def _note_reduction(self, name: str, values: int) -> None:
        self._reductions.add((name, values))
        if self._unpadded is not None and (name, values) not in self._unpadded._reductions:
            if name not in _SUMS:
                raise CannotReplayError(f"it calls {name} over rows that would include padding{model_line()}")
            self.suspect = self.suspect or model_line()
