"""Moves dense layers from the edges to the nodes: a linear map of a gathered row is a row of the mapped table.

On the edges, a product is rounded once, after everything has cancelled. So the mapped tables are held in a wider type:
float32 for 16-bit values, and float64 where a sum or difference of two rows was to be mapped.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dgl_hip_ops import runtime
from dgl_hip_ops.fusion import formulas
from dgl_hip_ops.fusion.formulas import Call
from dgl_hip_ops.fusion.value import Rows, Value, table
from dgl_hip_ops.operators.common.sparse import DST, EDGE, SRC

_ADD = Call(torch.add, (..., ...))


def is_open(x: Value) -> bool:
    """Whether a result may be made from the value's operands, past the value itself."""
    return not (x.must_be_computed or (x.is_intact and x.requires_grad))


def gains(x: Value, may_skip: Callable[[Value], bool] = is_open, cost: int = 1) -> bool:
    """Whether some of a linear map of x is cheaper on node tables, if a row of theirs costs that many edges."""
    if not may_skip(x):
        return False
    if x.op == "table":
        return x.detail.target in (SRC, DST) and len(x.detail.tensor) * cost < x.relation.num_edges
    if x.op == "cat":
        return any([gains(part, may_skip) for part in x.args])
    if x.op != "pointwise" or x.detail.formula not in (formulas.add, formulas.sub) or x.dtype is torch.float64:
        return False
    driver = runtime.find_driver(x.relation.device)
    cost = (driver.tuning if driver else runtime.Tuning).edges_a_double_row
    return all([arg.op == "table" and arg.shape == x.shape and gains(arg, may_skip, cost) for arg in x.args])


def only_read(values: Tensor, readers: list[Rows]) -> Tensor:
    """Zeroes the rows that no edge reads. Their gradient is 0, but a product's own would be 0 times their NaN."""
    if not torch.is_grad_enabled():
        return values
    degrees = functools.reduce(torch.maximum, [(x.sources or x.relation).degrees(x.target) for x in readers])
    return values.where(degrees.bool().view(-1, *[1] * (values.dim() - 1)), 0)


def _plus(a: Value, b: Value) -> Value:
    return Value("pointwise", (a, b), a.shape, torch.promote_types(a.dtype, b.dtype), _ADD)


def _mapped_pair(x: Value, weight: Tensor) -> Value:
    """For the sum or difference of two gathered rows."""
    (a, b), weight, subtracts = (arg.detail for arg in x.args), weight.double(), x.detail.formula is formulas.sub
    # What all rows have in common cancels before the product, so it costs no bits at all.
    centre = torch.zeros_like(a.tensor[0]).clamp(*a.tensor.detach().aminmax(dim=0)).nan_to_num(0, 0, 0).double()
    if subtracts and a.tensor is b.tensor:
        products = [functional.linear(only_read(a.tensor, [a, b]) - centre, weight)] * 2
    else:
        centres = (a, centre), (b, centre if subtracts else -centre)
        products = [functional.linear(only_read(rows.tensor, [rows]) - by, weight) for rows, by in centres]
    args = [table(product, y.target, x.relation, y.sources) for product, y in zip(products, (a, b), strict=True)]
    return Value("pointwise", tuple(args), args[0].shape, torch.float64, x.detail)


def _mapped(x: Value, weight: Tensor, compute: Callable[[Value], Tensor]) -> Value:
    is_hoisted, wide = gains(x), torch.promote_types(weight.dtype, torch.float32)
    x.is_bypassed |= is_hoisted
    if is_hoisted and x.op == "cat":
        blocks = weight.split([part.shape[-1] for part in x.args], dim=1)
        return functools.reduce(_plus, [_mapped(*pair, compute) for pair in zip(x.args, blocks, strict=True)])
    if is_hoisted and x.op == "pointwise":
        return _mapped_pair(x, weight)
    values = only_read(x.detail.tensor, [x.detail]) if is_hoisted else compute(x)
    product = functional.linear(values.to(weight.dtype).to(wide), weight.to(wide))
    return (
        table(product, x.detail.target, x.relation, x.detail.sources)
        if is_hoisted
        else table(product, EDGE, x.relation)
    )


def hoisted(linear: Value, compute: Callable[[Value], Tensor]) -> Value | None:
    """The same value as a sum of mapped tables. `compute` gives the parts that have to be mapped on the edges."""
    x, weight, *bias = linear.args
    return functools.reduce(_plus, bias, _mapped(x, weight.detail.tensor, compute)) if gains(x) else None
