"""Computes an expression in one kernel: SpMM or SDDMM if one of them will do, and otherwise a generated one."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.fusion import formulas, log, scope
from dgl_hip_ops.fusion.lowering import Node, lower
from dgl_hip_ops.fusion.value import Value, walk
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import pass_messages
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, csr_by
from dgl_hip_ops.primitives.degrees import divide_by_degrees
from dgl_hip_ops.primitives.fused_messages import attended, fused_messages
from dgl_hip_ops.primitives.fused_messages.passes import Pass, for_training
from dgl_hip_ops.primitives.fused_messages.terms import SHARED
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import view_without_base

# No quotient: SpMM divides its gradient on the nodes, where a row that no edge reads would show.
_BUILT_IN: dict[Any, str] = {formulas.add: "add", formulas.sub: "sub", formulas.mul: "mul"}


class Expression(NamedTuple):
    nodes: tuple[Node, ...]  # the last is the root
    tables: list[Tensor]
    numbers: tuple[float, ...]
    relation: Adjacency
    lent: set[int]  # the slots of tables that the program also has

    def describe(self, reduce: str | None) -> str:
        """Names the expression's steps and its reduction, for the log."""
        steps = [node for node in self.nodes if node.op not in ("table", "number", "reshape")]
        names = [node.detail.function.__name__.strip("_") if node.op == "pointwise" else node.op for node in steps]
        return f"{', '.join(names)} and the {f'{reduce} over' if reduce else 'store to'} edges"


def expression_of(root: Value, stored: dict[Value, Tensor]) -> Expression:
    """Flattens a value into an Expression, in which a value that is kept or `stored` is a table of edges.

    All tables of sources must be of one relation.
    """
    nodes: list[Node] = []
    positions: dict[object, int] = {}  # by value, and by a table's tensor and target
    tables: list[Tensor] = []
    numbers: list[float] = []
    relation, lent = root.relation, set[int]()
    for value, inputs in walk(root, lambda value: () if value in stored else value.inputs()).items():
        op = "reshape" if value.hoisted else value.op
        detail: Any = None if value.hoisted else value.detail
        if not inputs and (value.is_intact or value in stored):
            if value.is_intact and op != "softmax":  # which torch would save as well
                lent.add(len(tables))
            op, detail = "table", (len(tables), EDGE)
            tables.append(value.tensor if value.is_intact else stored[value])
        elif op == "table":
            positions[value] = positions.setdefault((id(detail.tensor), detail.target, detail.sources), len(nodes))
            if positions[value] < len(nodes):
                continue
            if detail.is_lent:
                lent.add(len(tables))
            tables.append(detail.tensor)
            relation, detail = detail.sources or relation, (len(tables) - 1, detail.target)
        elif op == "number":
            numbers.append(detail)
            detail = len(numbers) - 1
        positions[value] = len(nodes)
        nodes.append(Node(op, tuple([positions[arg] for arg in inputs]), value.shape, value.dtype, detail))
    return Expression(tuple(nodes), tables, tuple(numbers), relation, lent)


def _as_built_in(nodes: tuple[Node, ...]) -> tuple[str, list[Node]]:
    """The name of the built-in operator of DGL that the root amounts to, and its operands."""
    root = nodes[-1]
    sums = root.op == "sum" and root.detail == 1 and len(root.shape) == len(nodes[root.args[0]].shape)
    binary = nodes[root.args[0]] if sums else root
    op = _BUILT_IN.get(binary.detail.formula) if binary.op == "pointwise" else None
    operands = [nodes[arg] for arg in binary.args]
    if sums and op == "mul" and operands[0].shape[-1:] == operands[1].shape[-1:]:
        return "dot", operands
    return (op, operands) if op and not sums else ("copy", [root])


def _by_built_in(expression: Expression, message: Message) -> Tensor | None:
    nodes, tables, _, relation, lent = expression
    op, operands = _as_built_in(nodes)
    if message.reduce in ("amax", "amin"):
        return None
    if op in ("mul", "dot") and message.reduce in ("max", "min"):
        return None  # SpMM gives the edges that lose no gradient at all, where torch gives 0 times the other factor
    tensors, targets, slots = [], [], []
    for operand in operands:
        base = operand
        while base.op == "reshape":
            base = nodes[base.args[0]]
        if base.op != "table" or base.detail[1] == SHARED or base.dtype is not nodes[-1].dtype:
            return None
        slot, target = base.detail
        tensors.append(tables[slot] if base is operand else tables[slot].reshape(-1, *operand.shape))
        targets.append(target)
        slots.append(slot)
    if op in ("mul", "dot") and torch.is_grad_enabled():  # each factor is saved, where torch would save its gather
        are_read = [slot in lent and target != EDGE for slot, target in zip(slots, targets, strict=True)]
        tensors = [x.clone() if are_read[at] and tensors[1 - at].requires_grad else x for at, x in enumerate(tensors)]
    return pass_messages(relation, message._replace(op=op, lhs_target=targets[0], rhs_target=targets[-1]), *tensors)


def _spares_a_wide_tensor(nodes: tuple[Node, ...], device: torch.device) -> bool:
    """Whether a step has many features, or a wider type than the result."""
    steps = [
        node for node in nodes[:-1] if node.op != "number" and (node.op != "table" or node.detail[1] in (SRC, DST))
    ]
    itemsize, width = nodes[-1].dtype.itemsize, tuning_of(device).fused_store_from_width
    return any([math.prod(x.shape) >= width or x.dtype.itemsize > itemsize for x in steps])


def _to_be_copied(expression: Expression, work: Pass) -> set[int]:
    """The slots of tables that the backward pass reads, and that the program may change before then."""
    if not expression.lent or not torch.is_grad_enabled() or scope.mode() is scope.Mode.LAYER:
        return set()
    return expression.lent & for_training(work, tuple([table.requires_grad for table in expression.tables]))[1]


def in_one_kernel(expression: Expression, message: Message) -> Tensor | None:
    """Computes and reduces an expression to (rows of the out target, *F). None if no kernel can, or none would pay."""
    if (result := _by_built_in(expression, message)) is not None:
        return result
    nodes, tables, numbers, relation, _ = expression
    root, reduce = nodes[-1], None if message.out_target == EDGE else message.reduce
    if (
        not (reduce or root.op == "mask" or _spares_a_wide_tensor(nodes, relation.device))
        or (work := lower(nodes, reduce)) is None
    ):
        return None
    copied = _to_be_copied(expression, work)
    if len({x.detail.slot for x in work.reads if x.detail.target == EDGE} & copied) > (2 if reduce else 1):
        return None  # torch's steps would save less
    for slot in copied:
        tables[slot] = tables[slot].clone()
    if log.is_on():
        log.debug("fused %s", expression.describe(reduce))
    by_source = any([x.detail.target == SRC and tables[x.detail.slot].requires_grad for x in work.reads])
    graph = relation.formats((SRC, DST) if by_source and torch.is_grad_enabled() else (DST,))
    if work.reduce == "softmax":
        result = attended(work, graph, numbers, *tables)
    else:
        result = fused_messages(work, graph, numbers, *tables)[0]
    if reduce == "mean":
        result = divide_by_degrees(result, csr_by(graph, DST).indptr)
    result = (0 - result if reduce in ("min", "amin") else result).to(root.dtype)
    return view_without_base(result, (len(result), *root.shape))  # a view could not be detached in place
