"""Moves dense layers from the edges to the nodes: a linear map of a gathered row is a row of the mapped table."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops.fusion import formulas
from dgl_hip_ops.fusion.formulas import Call
from dgl_hip_ops.fusion.value import Value, table
from dgl_hip_ops.operators.common.sparse import DST, EDGE, SRC

_ADD = Call(torch.add, (..., ...))


def _is_open(x: Value) -> bool:
    return not (x.must_be_computed or x.is_intact)


def gains(x: Value, is_open: Callable[[Value], bool] = _is_open) -> bool:
    """Whether some of a linear map of x can be done on tables that have fewer rows than there are edges."""
    if not is_open(x):
        return False
    if x.op == "table":
        return x.detail.target in (SRC, DST) and len(x.detail.tensor) < x.relation.num_edges
    if x.op == "cat":
        return any([gains(part, is_open) for part in x.args])
    adds = x.op == "pointwise" and x.detail.formula in (formulas.add, formulas.sub)
    return adds and all([arg.op == "table" and arg.shape == x.shape and gains(arg, is_open) for arg in x.args])


def _plus(a: Value, b: Value) -> Value:
    return Value("pointwise", (a, b), a.shape, a.dtype, _ADD)


def _mapped(x: Value, weight: Tensor, compute: Callable[[Value], Tensor]) -> Value:
    if not gains(x):
        return table(functional.linear(compute(x).to(weight.dtype), weight), EDGE, x.relation)
    x.is_bypassed = True
    if x.op == "table":
        rows = x.detail
        return table(functional.linear(rows.tensor.to(weight.dtype), weight), rows.target, x.relation, rows.sources)
    if x.op == "cat":
        blocks = weight.split([part.shape[-1] for part in x.args], dim=1)
        return functools.reduce(_plus, [_mapped(*pair, compute) for pair in zip(x.args, blocks, strict=True)])
    a, b = (_mapped(arg, weight, compute) for arg in x.args)
    return Value("pointwise", (a, b), a.shape, a.dtype, x.detail)


def hoisted(linear: Value, compute: Callable[[Value], Tensor]) -> Value:
    """The same value as a sum of mapped tables. `compute` gives the parts that have to be mapped on the edges."""
    x, weight, *bias = linear.args
    with linear.as_written():
        return functools.reduce(_plus, bias, _mapped(x, weight.detail.tensor, compute))
