"""Operations over rows. The spare ones are given the value that changes nothing."""

import math
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.replay.axes import is_prefix, length_of
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation, rule


def _padded_dims(padding: Padding, operation: Operation) -> list[int]:
    return [dim for dim in padding.dims(operation.tensors[0]) if dim in operation.dims()]


def _masked(padding: Padding, operation: Operation, value: float, name: str = "self") -> Any:
    dims = _padded_dims(padding, operation)
    return operation.run(**{name: padding.filled(operation[name], value, dims)}) if dims else operation.run()


def _extreme(x: Tensor, is_lowest: bool) -> float:
    if x.is_floating_point():
        return -math.inf if is_lowest else math.inf
    if x.dtype is torch.bool:
        return not is_lowest
    return torch.iinfo(x.dtype).min if is_lowest else torch.iinfo(x.dtype).max


@rule("sum nansum cumsum any count_nonzero")
def _sum(padding: Padding, operation: Operation) -> Any:
    return _masked(padding, operation, 0)


@rule("prod all")
def _product(padding: Padding, operation: Operation) -> Any:
    return _masked(padding, operation, 1)


@rule("linalg_vector_norm norm")
def _norm(padding: Padding, operation: Operation) -> Any:
    return _masked(padding, operation, 0 if (operation["ord"] or operation["p"] or 0) >= 0 else math.inf)


@rule("logsumexp _softmax _log_softmax _safe_softmax")
def _exponentials(padding: Padding, operation: Operation) -> Any:
    return _masked(padding, operation, -math.inf)


@rule("_softmax_backward_data _log_softmax_backward_data")
def _softmax_gradient(padding: Padding, operation: Operation) -> Any:
    if not _padded_dims(padding, operation):
        return operation.run()
    gradient, output = padding.zeroed(operation["grad_output"], operation["output"])
    return operation.run(grad_output=gradient, output=output)


@rule("max amax argmax min amin argmin aminmax")
def _extremes(padding: Padding, operation: Operation) -> Any:
    """Fills the spare rows with the opposite extreme. Of equal values the first wins, so no spare row can."""
    x, dims = operation["self"], _padded_dims(padding, operation)
    if "other" in operation.arguments or not dims:
        return operation.run()
    gives_places = operation.name.startswith("arg") or (
        operation.name in ("max", "min") and "dim" in operation.arguments
    )
    if gives_places and (dims != operation.dims()[:1] or not is_prefix(padding.axes[x.shape[dims[0]]])):
        raise operation.refusal()
    for dim in dims:
        padding.require(f"{length_of(padding.axes[x.shape[dim]])} > 0", f"calls {operation.name} on no rows")
    if operation.name == "aminmax":
        return tuple(_masked(padding, operation, _extreme(x, bool(at)))[at] for at in (0, 1))
    return _masked(padding, operation, _extreme(x, operation.name.endswith("max")))


@rule("sort")
def _sort(padding: Padding, operation: Operation) -> Any:
    """Sorts so that the spare rows stay last: torch puts NaN above all, and a stable sort keeps ties in order."""
    x, is_descending = operation["self"], operation["descending"]
    if not (dims := _padded_dims(padding, operation)):
        return operation.run()
    if not is_prefix(padding.axes[x.shape[dims[0]]]):
        raise operation.refusal()
    last = math.nan if x.is_floating_point() and not is_descending else _extreme(x, is_descending)
    return tuple(torch.sort(padding.filled(x, last, dims), stable=True, dim=dims[0], descending=is_descending))


@rule("mm bmm addmm baddbmm _addmm_activation mv addmv dot vdot")
def _contraction(padding: Padding, operation: Operation) -> Any:
    """Masks both factors, since 0 times NaN is NaN."""
    left, right = [name for name, x in operation.arguments.items() if isinstance(x, Tensor) and name != "out"][-2:]
    if operation[left].shape[-1] not in padding.axes:
        return operation.run()
    return operation.run(**dict(zip((left, right), padding.zeroed(operation[left], operation[right]), strict=True)))
