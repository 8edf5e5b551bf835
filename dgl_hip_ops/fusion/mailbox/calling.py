"""Runs a reduce function on stand-ins, and hands each of its torch functions to a rule."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dgl_hip_ops.fusion import log, scope
from dgl_hip_ops.fusion.checkpoints import in_every_run
from dgl_hip_ops.fusion.mailbox.purity import Reach
from dgl_hip_ops.fusion.mailbox.refusal import NeedsBucketsError, require
from dgl_hip_ops.fusion.mailbox.rules import IN_PLACE, RULES, VIEWS, Call
from dgl_hip_ops.fusion.mailbox.rules.reductions import POSITIONS
from dgl_hip_ops.fusion.mailbox.rules.table import mapped
from dgl_hip_ops.fusion.mailbox.segments import Segments
from dgl_hip_ops.fusion.mailbox.sizes import Size
from dgl_hip_ops.fusion.mailbox.values import Messages, Value
from dgl_hip_ops.primitives.common.library import is_plain_tensor
from dgl_hip_ops.torch_compat import hide_from_dynamo, make_wrapper_subclass, saved_tensor_hooks

_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
# What torch or a rule may raise for a stand-in. Any other error is a signal to the caller, as a checkpoint's is.
_MISTAKES = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError, AssertionError)
_MAX_REFUSALS = 1024
_refusals: dict[Hashable, str] = {}  # their causes. They spare a function the work that would be thrown away.


class StandIn(Tensor):
    """What the reduce function holds in place of a tensor. It has no memory and no shape: the mode answers for it."""

    _get: Callable[[], Value]
    _views: list["weakref.ref[StandIn]"] | None = None  # all that would share its memory, itself included

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise NeedsBucketsError(f"calls {func} without asking the mode")


def _stand_in(get: Callable[[], Value]) -> StandIn:
    made: StandIn = make_wrapper_subclass(StandIn, (0,))
    made._get = get
    return made


def _unknown_positions() -> Value:
    raise NeedsBucketsError("uses the position of a message")


def _shown(result: Any) -> Any:
    """A rule's result, with a stand-in for each value."""
    if isinstance(result, Value):
        return _stand_in(lambda: result)
    if isinstance(result, tuple) and type(result) is not torch.Size:
        return type(result)([_shown(x) for x in result])
    return _stand_in(_unknown_positions) if result is POSITIONS else result


class Features(Mapping[str, Tensor]):
    """Stand-ins by name. Each is fetched when a rule first needs it, and so outside the mode."""

    def __init__(self, names: Any, fetch: Callable[[str], Value]) -> None:
        self._names, self._fetch, self._shown = names, fetch, dict[str, Tensor]()

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._shown:
            if name not in self._names:
                raise KeyError(name)
            self._shown[name] = lazily(self._fetch, name)
        return self._shown[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def lazily(fetch: Callable[..., Value], *args: Any) -> Tensor:
    """The stand-in for fetch(*args), which is called at most once."""
    fetched: list[Value] = []

    def get() -> Value:
        if not fetched:
            fetched.append(fetch(*args))
        return fetched[0]

    return _stand_in(get)


def of_messages(rows: Tensor) -> Value:
    """The value of (nnz, *F) messages. Autograd may save them, so nobody may change them afterwards."""
    return Messages(rows, 1)


def of_nodes(segments: Segments, rows: Tensor) -> Value:
    """The value of a (num_dst, *F) feature. Training reads a copy, so that nodes without edges get no gradient."""
    require(is_plain_tensor(rows), f"reads a {type(rows).__name__}")
    return Value(segments.filled(rows, 1) if torch.is_grad_enabled() else rows, None)


class _ByRules(TorchFunctionMode):
    """Refuses every function of torch that has no rule, that draws, or that writes to a tensor of the user's."""

    def __init__(self, segments: Segments) -> None:
        super().__init__()
        self._segments = segments

    @hide_from_dynamo
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._answer(func, args, dict(kwargs or ()))
        except NeedsBucketsError as error:
            raise NeedsBucketsError(f"{error}, in {getattr(func, '__name__', func)}") from None

    def _answer(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_in_place, func = func in IN_PLACE or kwargs.get("inplace"), IN_PLACE.get(func, func)
        require(func in RULES and kwargs.get("out") is None, "calls a function that has no rule")
        require(not kwargs.get("training") or kwargs.get("p") == 0, "draws, or takes the statistics of a bucket")
        if "inplace" in kwargs:
            kwargs["inplace"] = False
        call = self._call_of(func, args, kwargs)
        first = args[0] if args and type(args[0]) is StandIn else None
        require(first is not None or not is_in_place, "writes to a shared tensor")
        if not (call.values or call.sizes):
            return func(*args, **kwargs)
        result = RULES[func](call, *call.args, **{_SPELLINGS.get(name, name): x for name, x in call.kwargs.items()})
        if first is None:
            return _shown(result)
        if is_in_place:
            return _overwritten(first, result)
        if _is_the_same(result, first._get()) and func not in VIEWS:
            return first
        return _as_views(first, _shown(result)) if func in VIEWS else _shown(result)

    def _call_of(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        call = Call(self._segments, func)

        def operand(x: Any) -> Any:
            if type(x) is StandIn:
                call.values.append(x := x._get())
            elif isinstance(x, Tensor):
                call.shared.append(x)
            elif isinstance(x, Size):
                call.sizes.append(x)
            return x

        call.args, call.kwargs = mapped(operand, args), {name: mapped(operand, x) for name, x in kwargs.items()}
        return call


def _is_the_same(result: Any, x: Value) -> bool:
    """Whether torch returned its very operand, as a cast to the same type does."""
    return result is x or (type(result) is Value and result.tensor is vars(x).get("tensor"))


def _as_views(base: StandIn, results: Any) -> Any:
    base._views = views = base._views or [weakref.ref(base)]
    for view in results if isinstance(results, tuple) else [results]:
        view._views = views
        views.append(weakref.ref(view))
    return results


def _overwritten(x: StandIn, result: Value) -> StandIn:
    """Makes x stand for the result, as a function in place does. No view of it may be left to miss the change."""
    before = x._get()
    require(sum([view() is not None for view in x._views or ()]) <= 1, "writes to a tensor that has a view")
    require((result.axis, result.tensor.shape) == (before.axis, before.tensor.shape))
    after = result if result.dtype is before.dtype else Value(result.tensor.to(before.dtype), result.axis)
    x._get = lambda: after
    return x


def _results(segments: Segments, function: Callable[[Any], Any], nodes: object, reach: Reach) -> dict[str, Value]:
    try:
        with _ByRules(segments):
            results = function(nodes)
    finally:
        has_state = reach.undo_changes()
    require(not has_state, "changes a list or a dict")
    require(all([type(x) is StandIn for x in results.values()]), "returns what is not computed for each node")
    values = {name: x._get() for name, x in results.items()}
    require(all([x.axis is None for x in values.values()]), "returns a value for each message")
    return values


def reduce_once(
    segments: Segments, function: Callable[[Any], Any], nodes: object, form: Hashable
) -> dict[str, Value] | None:
    """Calls the reduce function on `nodes`, which holds stand-ins. Returns its results, or None if it needs buckets.

    It has then had no effect. That includes a function that raises: with buckets it raises as it does in stock.
    `form` describes the messages. A refusal is remembered for that and the function's settings.
    """
    # Anomaly detection would raise for the rows of nodes without edges, which are discarded.
    if scope.mode() is scope.Mode.OFF or torch.is_anomaly_enabled():
        return None
    key: Hashable = None  # until the function is found to be pure
    code = getattr(function, "__code__", type(function))
    try:
        reach = Reach(function)
        require(in_every_run(code, True), "has needed them under a checkpoint before")
        # A checkpoint counts what is saved, so its second run must give up at the same place as its first.
        if (key := (form, *reach.settings)) not in _refusals or saved_tensor_hooks(True) is not None:
            return _results(segments, function, nodes, reach)
        cause = _refusals[key]
    except NeedsBucketsError as error:
        cause = str(error)
        if key is None:
            in_every_run(code, False)
        if len(_refusals) >= _MAX_REFUSALS:
            _refusals.clear()
        _refusals[key] = cause
    except _MISTAKES as error:
        cause = f"raised {error!r} on the ragged mailbox"
    log.debug("a reduce function keeps its degree buckets: it %s", cause)
    return None
