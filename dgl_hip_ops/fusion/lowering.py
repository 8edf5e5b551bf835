"""Turns an expression on features of any shape into a pass, whose features are heads of some depth."""

import functools
import math
from typing import Any, NamedTuple

import torch

from dgl_hip_ops.fusion.formulas import CASTS
from dgl_hip_ops.fusion.value import Shape
from dgl_hip_ops.primitives.common.sparse import DST, EDGE
from dgl_hip_ops.primitives.fused_messages import terms
from dgl_hip_ops.primitives.fused_messages.passes import Output, Pass, backward_passes, for_training
from dgl_hip_ops.primitives.fused_messages.primitives import PRIMITIVES
from dgl_hip_ops.primitives.fused_messages.source import fits
from dgl_hip_ops.primitives.fused_messages.terms import Table, Term, at_depth, where

_WIDEST_VECTOR = 8
_FREE_DEPTH = 32  # features that do not interact get heads this deep, so that a launch can take them in sweeps


class Node(NamedTuple):
    """A value without its tensors and numbers, so that equal models give equal nodes at any batch size."""

    op: str
    args: tuple[int, ...]  # positions of earlier nodes
    shape: Shape
    dtype: torch.dtype
    detail: Any  # a table's slot and target, a number's slot, or the Call


class _UnfitError(Exception):
    """The expression has no form with this number of heads."""


def _heads_of_operand(operand: Shape, result: Shape, heads: int) -> int:
    """How many heads an operand has. Raises unless it has all of the result's heads or one, and so for the depth."""
    if math.prod(operand) in (1, math.prod(result)):
        return 1 if math.prod(operand) < math.prod(result) else heads
    operand = ((1,) * len(result) + operand)[len(operand) :]
    for axis in range(len(result)):
        if math.prod(result[:axis]) == heads:
            outer, inner = math.prod(operand[:axis]), math.prod(operand[axis:])
            if outer in (1, heads) and inner in (1, math.prod(result[axis:])):
                return outer
    raise _UnfitError


def _rounded(term: Term, dtype: torch.dtype) -> Term:
    is_already = term.op == str(dtype) or (term.op == "table" and term.detail.dtype is dtype)
    return term if is_already else terms.apply(str(dtype), term)


def _cast(term: Term, source: torch.dtype, target: torch.dtype) -> Term:
    """The term for a cast. A narrowing cast rounds the value, and a widening one its gradient."""
    if target.itemsize <= source.itemsize:
        return _rounded(term, target)
    return terms.apply(str(term.detail.dtype), term) if term.op == "table" and term.detail.dtype is source else term


def _root_term(nodes: tuple[Node, ...], all_heads: int, acc_dtype: torch.dtype) -> Term:
    """The term of the last node, in which a narrower value is rounded wherever torch would store it.

    The exceptions are what is reduced, a softmax's weights, and a float32 product that was hoisted in float64.
    """

    def operand(position: int, heads: int) -> Term:
        node, found = nodes[position], term(position, heads)
        if node.op == "reshape" and (node.dtype, nodes[node.args[0]].dtype) == (torch.float32, torch.float64):
            return found
        is_stored = node.dtype.itemsize < acc_dtype.itemsize and node.op not in ("mask", "number")
        return _rounded(found, node.dtype) if is_stored and not _softmaxes(found) else found

    @functools.cache
    def term(position: int, heads: int) -> Term:
        op, args, shape, dtype, detail = nodes[position]
        depth = math.prod(shape) // heads
        if op == "table":
            return terms.read(Table(detail[0], detail[1], heads, dtype), depth)
        if op == "number":
            return terms.number(detail)
        if op == "mask":
            noise, p = terms.read(Table(nodes[args[0]].detail[0], EDGE, heads, torch.int64), depth), term(args[1], 1)
            return where(noise < p, 0, 1 / (1 - p))
        if op == "pointwise":
            operands = [operand(arg, _heads_of_operand(nodes[arg].shape, shape, heads)) for arg in args]
            result = detail.made(detail.formula, operands)
            return _cast(result, nodes[args[0]].dtype, dtype) if detail.formula in CASTS else result
        if op == "sum" and (depth == 1 or math.prod(nodes[args[0]].shape) == heads * depth):
            return at_depth(term(args[0], heads), depth)
        if op == "softmax":
            return terms.apply("softmax", operand(args[0], heads))
        if op == "reshape":
            return term(args[0], heads)
        raise _UnfitError

    return term(len(nodes) - 1, all_heads)


def _softmaxes(root: Term) -> list[Term]:
    return [term for term in terms.in_order([root]) if term.op == "softmax"]


def _other_factor(product: Term) -> Term:
    """What is left of a product without its softmax, which it must have as a factor, and only once."""
    if product.op == "softmax":
        return terms.literal(1)
    has_it = [bool(_softmaxes(arg)) for arg in product.args]
    if (product.op, has_it) not in (("mul", [True, False]), ("mul", [False, True]), ("div", [True, False])):
        raise _UnfitError
    factors = [_other_factor(arg) if has else arg for arg, has in zip(product.args, has_it, strict=True)]
    return terms.apply(product.op, *factors)


def _pass(nodes: tuple[Node, ...], heads: int, reduce: str | None) -> Pass:
    acc_dtype = torch.float64 if any(node.dtype is torch.float64 for node in nodes) else torch.float32
    root, dtype = _root_term(nodes, heads, acc_dtype), nodes[-1].dtype
    if softmaxes := _softmaxes(root):
        if len(softmaxes) > 1 or reduce not in ("sum", "mean"):
            raise _UnfitError
        value, score = at_depth(_other_factor(root), root.depth), softmaxes[0].args[0]
        return Pass(DST, heads, (Output(value, DST, acc_dtype), Output(score, DST, acc_dtype)), acc_dtype, "softmax")
    if reduce in ("max", "min"):
        return Pass(DST, heads, (Output(root if reduce == "max" else -root, DST, dtype),), acc_dtype, "max")
    if reduce in ("amax", "amin"):
        # The backward pass finds the ties by their values, which it must therefore compute to the same bit.
        if not all([x.op in PRIMITIVES and PRIMITIVES[x.op].is_exact for x in terms.in_order([root]) if x.args]):
            raise _UnfitError
        root = root if dtype is acc_dtype else _rounded(root, dtype)
        return Pass(DST, heads, (Output(root if reduce == "amax" else -root, DST, dtype),), acc_dtype, "amax")
    output = Output(root, DST if reduce else EDGE, acc_dtype if reduce == "mean" else dtype)
    return Pass(DST, heads, (output,), acc_dtype)


@functools.lru_cache(maxsize=1024)
def lower(nodes: tuple[Node, ...], reduce: str | None) -> Pass | None:
    """The pass that reduces the last node into the destinations, or stores it; None if no kernel can do that.

    A mean is still to be divided by the degrees, and a minimum to be negated. Of the features' own splits into heads,
    it takes the coarsest that works.
    """
    width = math.prod(nodes[-1].shape)
    splits = {math.prod(node.shape[:axis]) for node in nodes for axis in range(len(node.shape) + 1)}
    is_wanted = tuple(node.dtype.is_floating_point for node in nodes if node.op == "table")
    choices = sorted(splits | {width // math.gcd(width, _WIDEST_VECTOR)})
    if not width % _FREE_DEPTH and all(math.prod(node.shape) == width for node in nodes if node.op != "number"):
        choices.insert(0, width // _FREE_DEPTH)
    for heads in choices:
        if width % heads == 0:
            try:
                work = _pass(nodes, heads, reduce)
            except _UnfitError:
                continue
            training = for_training(work, is_wanted)[0]
            backward = backward_passes(training, is_wanted, (True,) * len(work.outputs))
            if fits(training) and all(fits(x) for x, _ in backward):
                return work
    return None
