"""Registers operators with torch.library. Eager calls skip torch's dispatcher, which costs 14 us."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.primitives.common.batched import taking_batches
from dgl_hip_ops.primitives.common.engine import stay_on_this_thread
from dgl_hip_ops.primitives.common.schema import gather, record_spreading, spread, spreading_of
from dgl_hip_ops.torch_compat import (
    any_requires_grad,
    count_dispatch_modes,
    current_dispatch_mode,
    hide_from_dynamo,
    is_in_forward_mode,
    is_jit_tracing,
    is_transformed,
    jit_trace,
    set_jit_trace,
    without_dispatch_modes,
)

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Examples = Callable[[], Iterable[tuple[Any, ...]]]

OPERATORS: dict[str, "Operator"] = {}


def is_traced() -> bool:
    """Whether torch is watching the operations: torch.compile, torch.export, torch.jit.trace or a dispatch mode."""
    return is_dynamo_compiling() or count_dispatch_modes() > 0 or is_jit_tracing()


def _rehearsing_mode() -> Any:
    """The dispatch mode of `capture`, if no other is active. It runs real operations, so anything may be fused."""
    mode = current_dispatch_mode() if count_dispatch_modes() == 1 else None
    return mode if hasattr(mode, "run_as_one") else None


def is_compiled() -> bool:
    """Whether torch is tracing or compiling the operations. The dispatch mode of `capture` does not count."""
    return is_dynamo_compiling() or (is_traced() and _rehearsing_mode() is None)


def as_one_operation(name: str) -> Callable[[Function], Function]:
    """Makes `capture` see a function of positional arguments as one operation, as it does a registered operator."""

    def decorate(function: Any) -> Any:
        def call(*args: Any) -> Any:
            mode = count_dispatch_modes() and _rehearsing_mode()
            return mode.run_as_one(name, function, args) if mode else function(*args)

        return functools.update_wrapper(call, function)

    return decorate


def real_sizes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The sizes without the padding of `capture`. A choice by speed goes by these, so that all rehearsals agree."""
    mode = count_dispatch_modes() and _rehearsing_mode()
    return tuple(map(mode.real_size, sizes)) if mode else sizes


def is_plain_eager() -> bool:
    """Whether operations just run: nothing traces them, and neither torch.func nor forward mode transforms them."""
    return not (is_traced() or is_transformed() or is_in_forward_mode())


def is_plain_tensor(x: Any) -> bool:
    """Whether x is a tensor whose class gives torch's functions no meaning of its own."""
    return type(x) is Tensor or getattr(type(x), "__torch_function__", None) is torch.nn.Parameter.__torch_function__


def is_dense(x: Any) -> bool:
    """Whether x is a plain tensor, and not sparse."""
    return is_plain_tensor(x) and x.layout is torch.strided


def must_do_without_a_wait() -> bool:
    """Whether a replay is being prepared, for a caller whose fastest way has to wait for the GPU.

    If the real batch would take that way, this ends the rehearsal, and `capture` runs batches of that size plainly.
    """
    if mode := count_dispatch_modes() and _rehearsing_mode():
        mode.prefer_plain_calls()
    return bool(mode)


def is_jit_traced() -> bool:
    """Whether torch.jit.trace is recording. A trace is replayed in any mode, so it must allow for all of them."""
    return not is_dynamo_compiling() and is_jit_tracing()


def may_need_gradient(tensor: Tensor) -> bool:
    """Whether this call's result could be differentiated with respect to the tensor."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or is_jit_traced()


def build_to_keep(build: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
    """Calls `build` for a result that is cached, and so must be real tensors that can serve training later."""
    if is_dynamo_compiling() or not (is_traced() or torch.is_inference_mode_enabled()):
        return build(*args, **kwargs)
    trace = jit_trace()
    set_jit_trace(None)
    try:
        with torch.inference_mode(False), without_dispatch_modes():
            return build(*args, **kwargs)
    finally:
        set_jit_trace(trace)


def _core_apply(function: Any) -> Callable[..., Any]:
    core: Any = super(torch.autograd.Function, function)
    return core.apply


def lean_apply(function: Any) -> Callable[..., Any]:
    """The `apply` of an autograd function, without its search through the arguments on behalf of torch.func."""
    apply = _core_apply(function)
    return lambda *args: function.apply(*args) if is_transformed() else apply(*args)


def _unaliased(results: list[Any], arguments: Iterable[Any]) -> list[Any]:
    """The results, copied where one does not start a storage of its own, which torch.library requires."""
    seen = {argument.untyped_storage() for argument in arguments if isinstance(argument, Tensor)}

    def own(result: Tensor) -> Tensor:  # a closure that called itself would be a cycle, and keep `seen` alive
        if result.storage_offset() or result.untyped_storage() in seen:
            return result.clone()
        seen.add(result.untyped_storage())
        return result

    return [list(map(own, result)) if isinstance(result, list) else own(result) for result in results]


class Operator(Generic[Parameters, Result]):
    """A function of tensors that is also `torch.ops.dgl_hip_ops.NAME`. It takes its arguments by position."""

    def __init__(
        self, function: Callable[Parameters, Result], fake: Callable[..., Any], examples: Examples, replayable: bool
    ) -> None:
        annotations = inspect.get_annotations(function)
        self.results = spreading_of(annotations.pop("return"))
        self.arguments = record_spreading(tuple, annotations)
        self.examples = examples
        # Only these can be differentiable, and looking into the tuples that follow takes a microsecond.
        self._leading = len(list(itertools.takewhile(lambda field: field.record is None, self.arguments.fields)))
        self.__doc__ = function.__doc__
        self.function: Callable[..., Result] = hide_from_dynamo(function)
        self._autograd: Any = None
        self._lean_apply: Callable[..., Result]

        self._definition = torch.library.custom_op(
            f"dgl_hip_ops::{function.__name__}",
            lambda *items: self._run_spread(
                function if replayable else functools.partial(build_to_keep, function), items
            ),
            mutates_args=(),
            schema=f"({', '.join(self.arguments.declarations)}) -> ({', '.join(self.results.declarations)})",
            tags=() if replayable else (torch.Tag.cudagraph_unsafe,),
        )
        self._definition.register_fake(lambda *items: fake(*gather(self.arguments, items)))
        self.overload = getattr(torch.ops.dgl_hip_ops, function.__name__).default
        OPERATORS[function.__name__] = self

    def __call__(self, *args: Parameters.args, **_: Parameters.kwargs) -> Result:
        if is_traced():
            results = self.overload(*spread(self.arguments, args))
            return results if self.results.record is None else gather(self.results, results)
        # Going through autograd also makes a forward-mode derivative raise, where it would be lost.
        if self._autograd is not None and (
            (torch.is_grad_enabled() and any_requires_grad(*args[: self._leading])) or is_in_forward_mode()
        ):
            return (self._autograd.apply if is_transformed() else self._lean_apply)(*args)
        return self.function(*args)

    def _run_spread(self, function: Callable[..., Any], items: tuple[Any, ...]) -> Any:
        results = _unaliased(spread(self.results, function(*gather(self.arguments, items))), items)
        return results[0] if self.results.record is None else tuple(results)

    def register_autograd(self, setup_context: Callable[..., None], backward: Callable[..., tuple[Any, ...]]) -> None:
        """Sets one gradient formula for eager and traced calls. The differentiable arguments must come first.

        `setup_context(ctx, result, *arguments)` saves what `backward(ctx, *gradients)` needs, and that returns
        the gradients of those first arguments.
        """
        function = self.function

        def forward(ctx: Any, *args: Any) -> Any:
            result = function(*args)
            setup_context(ctx, result, *args)
            ctx.thread = stay_on_this_thread()
            return result

        def padded_backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
            found = backward(ctx, *gradients)
            return found + (None,) * (len(ctx.needs_input_grad) - len(found))

        methods = {
            "forward": staticmethod(hide_from_dynamo(forward)),
            "backward": staticmethod(taking_batches(padded_backward)),
        }
        self._autograd = type(function.__name__.title().replace("_", ""), (torch.autograd.Function,), methods)
        self._lean_apply = _core_apply(self._autograd)
        self._definition.register_autograd(
            padded_backward,
            setup_context=lambda ctx, inputs, output: setup_context(ctx, output, *gather(self.arguments, inputs)),
        )


def register(
    *, fake: Callable[..., Any], examples: Examples, replayable: bool = True
) -> Callable[[Callable[Parameters, Result]], Operator[Parameters, Result]]:
    """Makes an operator of an annotated function.

    `fake` takes the same arguments, and returns empty results of the right shapes. `examples` yields arguments on
    the CPU that reach each of its kernels: `doctor` and the tests run them. An operator is not `replayable` if it
    waits for the device, or its results are cached; torch.compile then keeps it out of its GPU graphs.
    """
    return lambda function: Operator(function, fake, examples, replayable)


def unknown_size() -> int:
    """A symbolic size that depends on the data, for an operator's `fake`."""
    size: Any = torch.library.get_ctx().new_dynamic_size()
    return size
