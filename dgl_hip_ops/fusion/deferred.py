"""The tensor that stands for an edge value. A function with a rule extends it; others get the real tensor."""

import contextlib
import inspect
import math
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops.fusion import budget, history, log, scope
from dgl_hip_ops.fusion.compute import compute_users, tensor_of
from dgl_hip_ops.fusion.rules import RULES
from dgl_hip_ops.fusion.value import Value, walk
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.torch_compat import (
    forbid_access,
    hide_from_dynamo,
    is_profiling,
    is_transformed,
    make_wrapper_subclass,
    outside_transforms,
    swap_contents,
    tree_map_only,
    version_of,
    without_subclass_functions,
)

Result = TypeVar("Result")

_MAX_HEIGHT = 48  # a longer chain is computed in parts, since Python's stack is finite
_NO_MEMORY = "Cannot access data pointer of an edge value that dgl_hip_ops.fuse() deferred. Use value.contiguous()."

_FORM = "shape ndim dtype device layout is_cuda is_cpu is_meta is_sparse is_nested is_quantized requires_grad"
_NEEDS_NO_DATA = {
    *(getattr(Tensor, name).__get__ for name in _FORM.split()),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.element_size, Tensor.get_device),
    *(Tensor.is_floating_point, Tensor.is_complex, torch.is_floating_point, torch.numel),
}
_MAKES_ALIKE = {Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new_empty}
_WATCHES_GRADIENT = {Tensor.retain_grad, Tensor.register_hook, inspect.getattr_static(Tensor, "grad").__get__}

IN_USE: set[type] = set()  # has Deferred once one was made. Until then, no argument needs searching for one.


class Deferred(Tensor):
    """A tensor that stands for an edge value. It has the value's shape, type and device, but no memory."""

    # These names leave the plain ones free, since a program may set attributes on a tensor.
    _value: Value
    _region: scope.Region  # where it was written
    _is_following: bool = False  # see history.follow
    _turns_real: bool  # once it is computed, this very object becomes that tensor

    @classmethod
    @hide_from_dynamo
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _NEEDS_NO_DATA and args and args[0]._value.base.kept is None:
            with without_subclass_functions():
                return func(*args, **kwargs)
        if func in _MAKES_ALIKE and type(x := args[0]) is Deferred:
            return func(torch.empty(0, dtype=x.dtype, device=x.device), *args[1:], **kwargs)
        extend = _in_place if kwargs.get("inplace") else _by_rule
        if func in RULES and len(types) == 1 and (result := scope.unwatched(extend, func, args, kwargs)) is not None:
            return result
        return _on_real_tensors(func, args, kwargs)

    @classmethod
    @hide_from_dynamo
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, lambda x: _computed(x, func, True).detach(), (args, kwargs or {}))
        return func(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return real(self, "pickling").__reduce_ex__(protocol)

    def as_subclass(self, cls: Any) -> Any:
        return real(self, "as_subclass").as_subclass(cls)


def _without_memory(value: Value) -> Tensor:
    made = make_wrapper_subclass(Deferred, value.full_shape, dtype=value.dtype, device=value.relation.device)
    forbid_access(made, _NO_MEMORY)  # an extension, or `x.data = made`, would otherwise use a null pointer
    return made


def defer(value: Value) -> Tensor:
    """The deferred tensor that stands for a value, of shape (nnz, *F)."""
    if value.handle is not None and (held := value.handle()) is not None:
        return held
    made: Deferred
    if scope.this_thread.trusted and not is_profiling():  # which needs no history, and leaves no tensor deferred
        made = make_wrapper_subclass(
            Deferred,
            value.full_shape,
            dtype=value.dtype,
            device=value.relation.device,
            requires_grad=value.requires_grad,
        )
    else:
        made = history.with_history(_without_memory, value)
    made._value, made._region, value.handle = value, scope.region(), weakref.ref(made)
    IN_USE.add(Deferred)
    if value.op == "table":
        value.detail.handle = value.handle
    made._turns_real = (mode := scope.mode()) is scope.Mode.ONE_CALL
    value.must_be_seen = made._turns_real and value.requires_grad
    if made._turns_real or mode is scope.Mode.LAYER:
        scope.this_thread.made.append(value.handle)
    return made


def open_value(x: Any) -> Value | None:
    """The value of x, if x is a deferred tensor that an expression made here and now may contain. Otherwise None."""
    if type(x) is not Deferred or x._value.base.kept is not None or x._value.height >= _MAX_HEIGHT:
        return None
    is_as_written = x._region == scope.region() and (torch.is_grad_enabled() or not x._value.requires_grad)
    is_on = scope.mode() is scope.Mode.ONE_CALL if x._turns_real else scope.mode() is not scope.Mode.OFF
    return x._value if is_as_written and is_on else None


def _computed(x: Deferred, cause: Any, is_below_autograd: bool = False) -> Tensor:
    value, here = x._value, scope.region()
    if value.base.kept is None:
        log.forced(cause, value.full_shape)
        budget.spend(value, math.prod(value.full_shape) * value.dtype.itemsize)
    if (is_below_autograd or here.is_in_custom_function) and not x._is_following:
        for step in walk(value):  # the caller goes by the deferred tensor's history, which skips them all
            step.is_bypassed = True
    with contextlib.ExitStack() as outside:
        if is_transformed():
            outside.enter_context(outside_transforms())
        if here.saved_tensor_hooks not in (None, x._region.saved_tensor_hooks):
            # A checkpoint counts what is saved inside it, and would not see this being computed a second time.
            outside.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved))
        tensor = tensor_of(value)
        if scope.mode() is not scope.Mode.LAYER:
            compute_users(value.base)
        return tensor


def real(x: Any, cause: Any) -> Any:
    """A deferred tensor's real one, and anything else as it is. `cause` is the function or the name to log."""
    if type(x) is not Deferred:
        return x
    scope.unwatched(_computed, x, cause)
    if x._region.is_in_custom_function:
        history.adopt(x, x._value)
    value = x._value
    may_turn = x._turns_real and x._region == scope.region() and not (value.is_bypassed and value.requires_grad)
    if may_turn and _swaps(x, value.tensor):
        value.kept = Shared(_exchanged(x, value.tensor), value.relation.device)
    return value.tensor


def turn_real(first: int, cause: str) -> None:
    """Turns this thread's surviving deferred tensors into real ones, from position `first` in the order of making."""
    for handle in scope.this_thread.made[first:]:
        if type(x := handle()) is Deferred:
            x._turns_real = True
            real(x, cause)


def leaving_only_real(function: Callable[[], Result], cause: str) -> Result:
    """Calls a function. The deferred tensors that outlive it become real, also if it raises."""
    first = len(made := scope.this_thread.made)
    try:
        result = function()
    except Exception:
        if scope.region().backward_pass != -1:  # a checkpoint ends its second run so, and nothing more may be saved
            del made[first:]
        raise
    finally:
        try:
            turn_real(first, cause)
            have_turned = not any([type(handle()) is Deferred for handle in made[first:]])
        finally:
            del made[first:]
    return result if have_turned else tree_map_only(Deferred, lambda x: real(x, cause), result)


def _swaps(a: Tensor, b: Tensor) -> bool:
    """Swaps the contents of two tensors, and returns whether it could. A profiler that records shapes prevents it."""
    try:
        swap_contents(a, b)
    except RuntimeError:
        return False
    return True


def _exchanged(deferred: Deferred, tensor: Tensor) -> Tensor:
    """Gives two objects whose contents were swapped each other's class, and returns the one that is now real."""
    ours = {name: vars(deferred).pop(name, False) for name in Deferred.__annotations__}
    vars(deferred).update(vars(tensor))
    deferred.__class__, tensor.__class__ = type(tensor), Deferred  # type: ignore[assignment]
    tensor.__dict__ = ours | {"_turns_real": False}
    return deferred


def _operand(x: Any, cause: Any, values: list[Value]) -> Any:
    """What a rule is given for an argument. Adds to `values` those that it contains."""
    if type(x) in (list, tuple):
        return type(x)([_operand(item, cause, values) for item in x])
    if (value := open_value(x)) is None:
        return real(x, cause)
    values.append(value)
    return value


def _by_rule(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    values: list[Value] = []
    args, kwargs = _operand(args, func, values), {name: _operand(x, func, values) for name, x in kwargs.items()}
    try:
        result = RULES[func](*args, **kwargs) if values else None
    except (TypeError, IndexError, RuntimeError):  # arguments that the rule does not know, or that torch refuses
        return None
    if result is None:
        return None
    if result in values or budget.affords(result):
        return defer(result)
    # One kernel takes less time and memory than computing the operands first.
    is_fusible = result.op == "pointwise" and not any([x.must_be_computed or x.op == "dense" for x in values])
    if not is_fusible or kwargs.get("inplace"):
        return None
    log.forced(func, result.full_shape)
    return tensor_of(result)


def _in_place(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """Applies a rule for `inplace=True`: the argument comes to stand for the result. None if a view shares it."""
    old = open_value(x := args[0])
    if old is None or any([y is not None and y.op == "reshape" for y in (old, *[user() for user in old.users])]):
        return None
    result = _by_rule(func, args, kwargs)
    if not isinstance(result, Deferred) or result.dtype is not x.dtype:
        return None
    if result is not x:
        if not _swaps(x, result):  # for its history
            return None
        x._value, old.handle, result._value.handle = result._value, None, old.handle
    return x


def _on_real_tensors(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    watched = args[1] if func is torch.autograd.grad else args[:1] if func in _WATCHES_GRADIENT else ()
    if any([type(x) is Deferred and x._value.is_bypassed and x._value.requires_grad for x in watched]):
        raise RuntimeError(
            "this edge value was fused into another result, so autograd cannot give its gradient. Call its "
            "retain_grad() before it is used, or compute it under dgl_hip_ops.fuse(False)"
        )
    first = args[0] if args else None
    args, kwargs = scope.unwatched(tree_map_only, Deferred, lambda x: real(x, func), (args, kwargs))
    if type(first) is not Deferred or scope.this_thread.trusted:
        return func(*args, **kwargs)
    tensor = args[0]
    before, result = (version_of(tensor), tensor.requires_grad), func(*args, **kwargs)
    has_news = before != (version_of(tensor), tensor.requires_grad) or (watched and not first._is_following)
    if has_news and tensor.requires_grad and torch.is_grad_enabled() and func is not torch.autograd.grad:
        history.follow(first, tensor)
        first._is_following = True
    return result
