"""Gives a deferred tensor a history of its own.

torch's functions ask the subclass, and so go by the history of the real tensor. Custom functions and TorchScript do not
ask: they take the deferred tensor's, which must therefore lead to the same gradients.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.compute import tensor_of
from dgl_hip_ops.fusion.value import Value, table, walk
from dgl_hip_ops.primitives.common.library import lean_apply
from dgl_hip_ops.torch_compat import without_subclass_functions


def _on_views(root: Value) -> Value:
    """Copies a value onto new views of its tables. If one table comes from another, autograd would count it twice."""
    copies: dict[Value, Value] = {}
    for value, args in walk(root).items():
        if value.op == "table":
            rows = value.detail
            copies[value] = table(rows.tensor.view_as(rows.tensor), rows.target, rows.relation, rows.sources)
        else:
            copies[value] = Value(value.op, tuple([copies[x] for x in args]), value.shape, value.dtype, value.detail)
    return copies[root]


class _FromTables(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, make: Callable[[Value], Tensor], value: Value, *tables: Tensor) -> Tensor:
        ctx.value, ctx.is_current = value, True
        return make(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        value, is_differentiated = ctx.value, torch.is_grad_enabled()
        if ctx.is_current and value.base.kept is not None and not value.base.is_intact:
            raise RuntimeError(
                "a custom function was given an edge value that was changed in place through a view, so its gradient "
                "is unknown. Compute that value under dgl_hip_ops.fuse(False)"
            )
        with value.as_written():
            copy = _on_views(value)
        tables = [rows.tensor for rows in copy.trained]
        return None, None, *torch.autograd.grad(tensor_of(copy), tables, gradient, create_graph=is_differentiated)


class _FromTensor(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, deferred: Tensor, tensor: Tensor) -> Tensor:
        ctx.mark_dirty(deferred)
        return deferred

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


_from_tables = lean_apply(_FromTables)


def with_history(make: Callable[[Value], Tensor], value: Value) -> Any:
    """make(value), with a history that computes the value's gradients from its tables."""
    return _from_tables(make, value, *[rows.tensor for rows in value.trained]) if value.requires_grad else make(value)


def follow(deferred: Tensor, tensor: Tensor) -> None:
    """Gives the deferred tensor the history of the real one, which has been changed or is watched."""
    with without_subclass_functions():
        if (earlier := deferred.grad_fn) is not None:
            vars(earlier)["is_current"] = False
        _FromTensor.apply(deferred, tensor)


def adopt(deferred: Tensor, value: Value) -> None:
    """Gives the real tensor the history that the deferred one got when a custom function returned it, if one did."""
    with without_subclass_functions(), torch.enable_grad():
        if deferred.requires_grad and not value.tensor.requires_grad:
            value.keep(deferred.clone())
