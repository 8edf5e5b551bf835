"""Runs `propagate` and `edge_updater` fused.

PyG's own function holds the gathers and the messages until it returns, and a value that is held must be computed. So it
is only asked which arguments it would give to each of the layer's methods, and those are then called from here.
"""

import dis
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from dgl_hip_ops.fusion import checkpoints, scope
from dgl_hip_ops.fusion.compute import tensor_of
from dgl_hip_ops.fusion.deferred import defer, real
from dgl_hip_ops.fusion.message_function import call_deferring
from dgl_hip_ops.fusion.parts import are_plain
from dgl_hip_ops.fusion.value import Value, borrowed, lent
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.messages import pass_messages
from dgl_hip_ops.primitives.common.library import is_plain_tensor
from dgl_hip_ops.primitives.common.message import Message
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC
from dgl_hip_ops.pyg.reductions import grouped_by, has_features
from dgl_hip_ops.pyg.relations import relation_to_fuse
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.torch_compat import SUBMODULES, hide_from_dynamo

_LIBRARY = "torch_geometric"
_STEPS = ("message", "aggregate", "message_and_aggregate", "edge_update", "update")
_HOOKS = [f"_{step}_forward{when}_hooks" for step in ("propagate", *_STEPS[:-1]) for when in ("", "_pre")]
_GATHERING = ("_check_input", "_collect", "_lift", "_index_select", "_index_select_safe")
_ONE_REDUCTION = (aggr.SumAggregation, aggr.MeanAggregation, aggr.MaxAggregation, aggr.MinAggregation)
_SIDES = {"j": SRC, "i": DST}  # by the last letter of an argument

Arguments = dict[str, Any]


class _Gather(NamedTuple):
    """An argument that PyG would have gathered."""

    table: Tensor
    ids: Tensor


class _Plan(NamedTuple):
    relation: Adjacency
    steps: dict[str, Arguments]  # the keyword arguments of each method that PyG calls, in its order


def _is_watched(layer: Any) -> bool:
    """Whether an explainer, a hook or the layer's own way of gathering is shown the edge values."""
    if layer.explain or layer.decomposed_layers != 1 or any([vars(layer)[name] for name in _HOOKS]):
        return True
    methods = {name: getattr(getattr(layer, name), "__func__", None) for name in _GATHERING}
    return any([method is not getattr(MessagePassing, name) for name, method in methods.items()])


@functools.lru_cache(maxsize=1024)
def _writes_in_place(code: CodeType) -> bool:
    """Whether the code has `x[i] = y`, `x += y` or the like, or names a function such as `relu_`."""
    steps = list(dis.get_instructions(code))
    assigns = [x.opname == "STORE_SUBSCR" or x.opname.startswith("INPLACE_") for x in steps]
    assigns += [x.opname == "BINARY_OP" and x.argrepr.endswith("=") for x in steps]
    return any(assigns) or any([name.endswith("_") and not name.endswith("__") for name in code.co_names])


def _is_trusted(layer: Any, step: str) -> bool:
    """Whether a method of the layer runs only PyG's and torch's code, and changes no tensor."""
    function = getattr(getattr(layer, step), "__func__", None)
    if function is None or not function.__module__.startswith(f"{_LIBRARY}.") or _writes_in_place(function.__code__):
        return False
    # A module is slow to say that it lacks an attribute.
    own = vars(layer) | vars(layer)[SUBMODULES]
    named = [own[name] if name in own else getattr(type(layer), name, None) for name in function.__code__.co_names]
    return not (parts := [x for x in named if callable(x) or type(x) is property]) or are_plain(parts, _LIBRARY)


def runs_only_pygs_code(layer: Any) -> bool:
    """Whether nothing watches the layer, and all its steps are trusted."""
    steps = "edge_update", "message", "aggregate", "update"
    return checkpoints.in_every_run(layer, not _is_watched(layer) and all([_is_trusted(layer, x) for x in steps]))


def _may_fuse(layer: Any) -> bool:
    if scope.this_thread.trusted:
        return True
    return runs_only_pygs_code(layer) if checkpoints.forbid_users_code() else not _is_watched(layer)


def _may_trust(layer: Any, step: str) -> bool:
    """As `_is_trusted`, for a layer that may be fused, which in some places says as much."""
    return bool(scope.this_thread.trusted) or checkpoints.forbid_users_code() or _is_trusted(layer, step)


def _ask(stock: Callable[..., Any], layer: Any, edge_index: Tensor, args: Any, options: Any) -> tuple[Any, list[Any]]:
    """Runs PyG's function on a twin of the layer that does no work. Returns the steps, and the numbers of nodes."""
    steps: dict[str, Arguments] = {}
    sizes: list[list[int | None]] = []  # PyG fills this list in as it gathers

    def note(step: str, /, *inputs: Any, **arguments: Any) -> None:
        steps[step] = arguments

    def check_input(edge_index: Tensor, size: Any) -> list[int | None]:
        sizes.append(layer._check_input(edge_index, size))
        return sizes[0]

    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), _index_select=_Gather, _check_input=check_input)
    vars(twin).update({step: functools.partial(note, step) for step in _STEPS})
    if layer.flow == "source_to_target" and type(layer).__module__.startswith(f"{_LIBRARY}."):
        vars(twin)["fuse"] = False  # its product with a sorted EdgeIndex is then the same as its messages' reduction
    stock(twin, edge_index, *args, **options)
    return steps, sizes[0]


def _plan(stock: Callable[..., Any], layer: Any, edge_index: Tensor, args: Any, options: Any) -> _Plan | None:
    """What PyG's function would do, or None if it is to do that itself."""
    if not _may_fuse(layer):
        return None
    steps, (first, second) = _ask(stock, layer, edge_index, args, options)
    gathers = [(step, name, x) for step in steps for name, x in steps[step].items() if type(x) is _Gather]
    if not any([_is_deferrable(x.table, layer, edge_index.device) for _, _, x in gathers]):
        return None
    shape = second if first is None else first, first if second is None else second
    counts = shape[::-1] if (is_reversed := layer.flow != "source_to_target") else shape
    for step, name, x in gathers:
        if step not in ("message", "edge_update") or x.table.size(layer.node_dim) != counts[_SIDES[name[-1]]]:
            return None
    # Where PyG has no number for a side, only its own aggregation is sure to refuse an id beyond the other side's.
    is_bounded = None not in (first, second) or ("aggregate" in steps and _may_trust(layer, "aggregate"))
    relation = relation_to_fuse(edge_index, shape, is_reversed, is_bounded)
    return None if relation is None else _Plan(relation, steps)


def _is_deferrable(table: Tensor, layer: Any, device: torch.device) -> bool:
    return is_plain_tensor(table) and has_features(table, layer.node_dim, device)


def _gathered(layer: Any, plan: _Plan, step: str) -> Arguments:
    """The arguments of a step, with each gather deferred if it can be. Both ends of an edge share a table's copy."""
    arguments, relation, tables = dict(plan.steps[step]), plan.relation, dict[int, Tensor]()
    read = lent if scope.this_thread.trusted else borrowed
    for name, x in plan.steps[step].items():
        if type(x) is not _Gather:
            continue
        if scope.mode() is scope.Mode.OFF or not _is_deferrable(x.table, layer, relation.device):
            arguments[name] = layer._index_select(*x)
            continue
        if id(x.table) not in tables:
            tables[id(x.table)] = x.table if read is lent else x.table.clone(memory_format=torch.contiguous_format)
        arguments[name] = defer(read(tables[id(x.table)], _SIDES[name[-1]], relation))
    return arguments


def _on_edges(layer: Any, plan: _Plan, step: str) -> Any:
    return getattr(layer, step)(**scope.unwatched(_gathered, layer, plan, step))


def _would_repeat_a_product(layer: Any, messages: Value) -> bool:
    """Whether the messages have a dense layer, and the aggregation may take several kernels."""
    return type(layer.aggr_module) not in _ONE_REDUCTION and messages.has_dense


def _propagate(layer: Any, plan: _Plan) -> Any:
    is_trusted = _may_trust(layer, "aggregate")
    with scope.trusting(is_trusted and _may_trust(layer, "message")):
        messages = call_deferring(lambda: _on_edges(layer, plan, "message"))
        if type(messages) is Value and (not is_trusted or _would_repeat_a_product(layer, messages)):
            messages = tensor_of(messages)
        if not is_trusted:
            return layer.aggregate(messages, **plan.steps["aggregate"])
        with scope.Scope(scope.Mode.EVERYWHERE):
            messages = defer(messages) if type(messages) is Value else messages
            return real(layer.aggregate(messages, **plan.steps["aggregate"]), "an aggregation")


def _scores(layer: Any, plan: _Plan) -> Arguments | None:
    """The gathers of `edge_update` as real tensors, if all are so narrow that its steps would be stored anyway."""
    relation, arguments = plan.relation, plan.steps["edge_update"]
    tables = {name: x.table for name, x in arguments.items() if type(x) is _Gather}
    limit = tuning_of(relation.device).fused_store_from_width
    if not all([_is_deferrable(x, layer, relation.device) and x.shape[1:].numel() < limit for x in tables.values()]):
        return None
    return {
        name: pass_messages(relation, Message("copy", _SIDES[name[-1]], EDGE, EDGE), x) for name, x in tables.items()
    }


def _update_edges(layer: Any, plan: _Plan) -> Any:
    """Its results are real, unless fusion is on around the call."""
    if scope.this_thread.trusted and (scores := _scores(layer, plan)) is not None:
        return layer.edge_update(**plan.steps["edge_update"] | scores)
    if scope.mode() is scope.Mode.EVERYWHERE:
        return _on_edges(layer, plan, "edge_update")
    with scope.trusting(is_trusted := _may_trust(layer, "edge_update")):
        if is_trusted and (scores := _scores(layer, plan)) is not None:
            results: Any = [layer.edge_update(**plan.steps["edge_update"] | scores)]
        else:
            results = call_deferring(lambda: [_on_edges(layer, plan, "edge_update")])
    # A trusted softmax gives the very tensor that it saves, and the caller may change this one.
    return results[0].clone() if is_trusted and getattr(results[0], "requires_grad", False) else results[0]


@hide_from_dynamo
def run_fused(stock: Callable[..., Any], layer: Any, edge_index: Tensor, args: Any, options: Any) -> Any:
    """Does what PyG's `propagate` or `edge_updater` would on a large edge_index, fused where that is safe."""
    if (plan := _plan(stock, layer, edge_index, args, options)) is None:
        return stock(layer, edge_index, *args, **options)
    given = [x for step in plan.steps.values() for name, x in step.items() if name in ("index", "edge_index_i", "ptr")]
    with grouped_by(plan.relation, [x for x in given if isinstance(x, Tensor)]):
        if "edge_update" in plan.steps:
            return _update_edges(layer, plan)
        totals = _propagate(layer, plan)
    return layer.update(totals, **plan.steps["update"])
