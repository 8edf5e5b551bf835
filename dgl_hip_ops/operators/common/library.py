"""Registers operators with torch.library. Eager calls skip torch's dispatcher, which costs 14 us."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode

from dgl_hip_ops.operators.common.engine import stay_on_this_thread
from dgl_hip_ops.operators.common.schema import gather, layout_of, record_layout, spread

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Examples = Callable[[], Iterable[tuple[Any, ...]]]

OPERATORS: dict[str, "Operator"] = {}


def is_traced() -> bool:
    """Whether torch is watching the operations: torch.compile, torch.export, torch.jit.trace or a dispatch mode."""
    return is_dynamo_compiling() or _len_torch_dispatch_stack() > 0 or _is_tracing()


def _rehearsing_mode() -> Any:
    """The dispatch mode of `capture`, if no other is active. It runs real operations, so anything may be fused."""
    mode = _get_current_dispatch_mode() if _len_torch_dispatch_stack() == 1 else None
    return mode if hasattr(mode, "run_as_one") else None


def is_compiled() -> bool:
    """As `is_traced`, but for `capture`."""
    return is_dynamo_compiling() or (is_traced() and _rehearsing_mode() is None)


def as_one_operation(name: str) -> Callable[[Function], Function]:
    """Makes `capture` see a function of positional arguments as one operation, as it does a registered operator."""

    def decorate(function: Any) -> Any:
        def call(*args: Any) -> Any:
            mode = _len_torch_dispatch_stack() and _rehearsing_mode()
            return mode.run_as_one(name, function, args) if mode else function(*args)

        return functools.update_wrapper(call, function)

    return decorate


def hide_from_dynamo(function: Function) -> Function:
    """As torch.compiler.disable, but in place, so it costs a call nothing and does not import the compiler."""
    hook: Any = torch._C._dynamo.eval_frame
    hook.set_code_exec_strategy(
        function.__code__, hook._FrameExecStrategy(hook._FrameAction.SKIP, hook._FrameAction.SKIP)
    )
    vars(function)["_torchdynamo_disable"] = True
    return function


def is_jit_traced() -> bool:
    """A jit trace is replayed in any mode and must come out the same each time, so it allows for everything."""
    return not is_dynamo_compiling() and _is_tracing()


def may_need_gradient(tensor: Tensor) -> bool:
    """Whether this call's result could be differentiated with respect to it."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or is_jit_traced()


def build_to_keep(build: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
    """Calls `build` for a result that is cached, and so must be real tensors that can serve training later."""
    if is_dynamo_compiling() or not (is_traced() or torch.is_inference_mode_enabled()):
        return build(*args, **kwargs)
    trace, set_trace = torch._C._get_tracing_state(), vars(torch._C)["_set_tracing_state"]
    set_trace(None)
    try:
        with torch.inference_mode(False), _disable_current_modes():
            return build(*args, **kwargs)
    finally:
        set_trace(trace)


def lean_apply(function: Any) -> Callable[..., Any]:
    """The `apply` of an autograd function, without its search through the arguments on behalf of torch.func."""
    core: Any = super(torch.autograd.Function, function)
    apply, is_transformed = core.apply, torch._C._are_functorch_transforms_active
    return lambda *args: function.apply(*args) if is_transformed() else apply(*args)


def _unaliased(results: list[Any], arguments: Iterable[Any]) -> list[Any]:
    """torch.library requires that each result starts a storage of its own."""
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
        self.results = layout_of(annotations.pop("return"))
        self.arguments = record_layout(tuple, annotations)
        self.examples = examples
        # Only these can be differentiable, and looking into the tuples that follow takes a microsecond.
        self._leading = len(list(itertools.takewhile(lambda field: field.record is None, self.arguments.fields)))
        self.__doc__ = function.__doc__
        self.function: Callable[..., Result] = hide_from_dynamo(function)
        self._with_autograd: Callable[..., Result] | None = None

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
        if self._with_autograd is not None and (
            (torch.is_grad_enabled() and torch._C._any_requires_grad(*args[: self._leading]))
            or forward_ad._current_level >= 0
        ):
            return self._with_autograd(*args)
        return self.function(*args)

    def _run_spread(self, function: Callable[..., Any], items: tuple[Any, ...]) -> Any:
        results = _unaliased(spread(self.results, function(*gather(self.arguments, items))), items)
        return results[0] if self.results.record is None else tuple(results)

    def register_autograd(self, setup_context: Callable[..., None], backward: Callable[..., tuple[Any, ...]]) -> None:
        """One formula for eager and traced calls. The operator's differentiable arguments must come first.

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

        methods = {"forward": staticmethod(hide_from_dynamo(forward)), "backward": staticmethod(padded_backward)}
        eager: Any = type(function.__name__.title().replace("_", ""), (torch.autograd.Function,), methods)
        self._with_autograd = lean_apply(eager)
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
    """For a `fake`: a size that depends on the data."""
    size: Any = torch.library.get_ctx().new_dynamic_size()
    return size
