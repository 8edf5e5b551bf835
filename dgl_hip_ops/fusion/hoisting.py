"""Moves dense layers from the edges to the nodes: a linear map of a gathered row is a row of the mapped table.

On the edges, a product is rounded once, after everything has cancelled. So the mapped tables are held in a wider type:
float32 for 16-bit values, and float64 where a sum or difference of two rows was to be mapped.
"""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.fusion import formulas
from dgl_hip_ops.fusion.formulas import Call
from dgl_hip_ops.fusion.value import Rows, Value, copy_lent, table
from dgl_hip_ops.fusion.wide_product import wide_product
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC

_ADD = Call(torch.add, (..., ...))


def is_open(x: Value) -> bool:
    """Whether a result may be made from the value's operands, past the value itself."""
    return not (x.must_be_computed or (x.is_intact and x.requires_grad))


def gains(x: Value, may_skip: Callable[[Value], bool] = is_open, cost: int = 1) -> bool:
    """Whether part of a linear map of x is cheaper on node tables, where a row costs as much as `cost` edges."""
    if not may_skip(x):
        return False
    if x.op == "table":
        return x.detail.target in (SRC, DST) and x.detail.shape[0] * cost < x.relation.num_edges
    if x.op == "cat":  # the rest takes a wider copy on the edges
        return 2 * sum([part.shape[-1] for part in x.args if gains(part, may_skip)]) >= x.shape[-1]
    if x.op != "pointwise" or x.detail.formula not in (formulas.add, formulas.sub) or x.dtype is torch.float64:
        return False
    cost = runtime.tuning_of(x.relation.device).edges_a_double_row
    return all([arg.op == "table" and arg.shape == x.shape and gains(arg, may_skip, cost) for arg in x.args])


def _any_value(_: Value) -> bool:
    return True


def _table_bytes(x: Value) -> int:
    """What the mapped tables of x take for each output feature."""
    if not gains(x, _any_value):
        return 0
    if x.op == "cat":
        return sum(map(_table_bytes, x.args))
    return sum([rows.shape[0] for rows in x.gathered]) * (8 if x.op == "pointwise" else max(x.dtype.itemsize, 4))


def may_hoist(x: Value, outputs: int, dtype: torch.dtype) -> bool:
    """Whether a linear map of x to that type gains on the nodes, and its wide products take little memory.

    They replace x and what that was made from. The result may be stored anyway, so only half of it counts.
    """
    if not gains(x, _any_value):
        return False
    edges = x.relation.num_edges
    held = outputs * (_table_bytes(x) + stays_on_edges(x, _any_value) * edges * max(dtype.itemsize, 4))
    spared = edges * (2 * x.shape[-1] * x.dtype.itemsize + outputs * dtype.itemsize // 2)
    return held <= spared


def _offsets(readers: list[Rows]) -> list[Tensor]:
    """The indptr of each side of the edges that reads a table, if a gradient may be taken."""
    return [(x.sources or x.relation).csr(x.target).indptr for x in readers] if torch.is_grad_enabled() else []


def _plus(a: Value, b: Value) -> Value:
    return Value("pointwise", (a, b), a.shape, torch.promote_types(a.dtype, b.dtype), _ADD)


def _mapped_pair(x: Value, weight: Tensor) -> Value:
    """Maps the sum or difference of two gathered rows by `weight`, on their node tables and in float64."""
    (a, b), weight, subtracts = (arg.detail for arg in x.args), weight.double(), x.detail.formula is formulas.sub
    # What all rows have in common cancels before the product, so it costs no bits at all.
    centre = torch.zeros_like(a.tensor[0]).clamp(*a.tensor.detach().aminmax(dim=0)).nan_to_num(0, 0, 0).double()
    if subtracts and a.tensor is b.tensor:
        products = [wide_product(a.tensor, weight, _offsets([a, b]), centre)] * 2
    else:
        centres = (a, centre), (b, centre if subtracts else -centre)
        products = [wide_product(rows.tensor, weight, _offsets([rows]), by) for rows, by in centres]
    args = [table(product, y.target, x.relation, y.sources) for product, y in zip(products, (a, b), strict=True)]
    return Value("pointwise", tuple(args), args[0].shape, torch.float64, x.detail)


def _mapped(x: Value, weight: Tensor) -> Value:
    """Maps a gathered row, or the sum or difference of two, by `weight` on the node tables."""
    x.is_bypassed = True
    if x.op == "pointwise":
        return _mapped_pair(x, weight)
    rows = x.detail
    product = wide_product(rows.tensor, weight, _offsets([rows]))
    return table(product, rows.target, x.relation, rows.sources)


def _parts(x: Value, weight: Tensor) -> Iterator[tuple[Value, Tensor]]:
    """The parts that are concatenated in x, each with its columns of the weight."""
    if x.op == "cat" and gains(x):
        x.is_bypassed = True
        for part, block in zip(x.args, weight.split([part.shape[-1] for part in x.args], dim=1), strict=True):
            yield from _parts(part, block)
    else:
        yield x, weight


def stays_on_edges(x: Value, may_skip: Callable[[Value], bool] = is_open) -> bool:
    """Whether x is a cat of which a hoisted linear map would still take a product on the edges."""
    return x.op == "cat" and any([stays_on_edges(part, may_skip) or not gains(part, may_skip) for part in x.args])


def hoisted(linear: Value, compute: Callable[[Value], Tensor]) -> Value | None:
    """Rewrites a linear layer as a sum of mapped tables, or gives None. `compute` gives the parts left on the edges."""
    x, weight, *bias = linear.args
    if not gains(x):
        return None
    if weight.requires_grad:  # whose gradient reads the tables
        copy_lent(x.gathered)
    parts = list(_parts(x, weight.detail.tensor))
    rest = [(part, block) for part, block in parts if not gains(part)]
    terms = [_mapped(part, block) for part, block in parts if gains(part)]
    if rest:
        values, blocks = [compute(part) for part, _ in rest], [block for _, block in rest]
        # The program may change a tensor that it has before the backward pass.
        is_shown = (first := rest[0][0]).kept is not None or (first.op == "table" and first.detail.is_lent)
        joined = torch.cat(values, -1) if is_shown or len(rest) > 1 else values[0]
        terms.append(
            table(wide_product(joined, torch.cat(blocks, 1) if len(rest) > 1 else blocks[0], []), EDGE, x.relation)
        )
    return functools.reduce(_plus, [*terms, *bias])
