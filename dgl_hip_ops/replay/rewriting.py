"""Sees a model's calls of torch's functions. It shows sizes as `Size`, and rewrites what the rules could not mask."""

import builtins
import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dgl_hip_ops.replay.arithmetic import uses_size, with_real_size
from dgl_hip_ops.replay.causes import DO_IT_OUTSIDE, caller_of, cause, is_users
from dgl_hip_ops.replay.libraries import libraries
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.questions import Questions
from dgl_hip_ops.replay.rewrites import REWRITES
from dgl_hip_ops.replay.sizes import Size
from dgl_hip_ops.torch_compat import hide_from_dynamo

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_SHOWS_CAPACITY = ("stride", "nbytes", "data_ptr", "untyped_storage", "storage", "__dlpack__")
_AS_NUMBERS: dict[str, Callable[[Any], Any]] = {"item": lambda x: x, "__bool__": bool, "__int__": int, "__index__": int}


def _with_sizes_as(convert: Callable[[Size], Any], value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, Size):
        return convert(value)
    if kind is slice:
        return slice(*_with_sizes_as(convert, (value.start, value.stop, value.step)))
    if kind is dict:
        return {key: _with_sizes_as(convert, item) for key, item in value.items()}
    return kind([_with_sizes_as(convert, item) for item in value]) if kind in (tuple, list, torch.Size) else value


class Rewriting(TorchFunctionMode):
    """Applies the rewrites, and turns each Size into a length or a number on the device.

    Unless it `drops_out`, dropout does nothing, so that a padded pass can be compared with a real one.
    """

    def __init__(self, padding: Padding, questions: Questions, drops_out: bool) -> None:
        super().__init__()
        self._padding, self._questions, self._drops_out = padding, questions, drops_out
        self.takes_gradients = self.frees_graph = False

    @hide_from_dynamo
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        padding, name = self._padding, getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", name) if name == "__get__" else name
        options = dict(kwargs or {})
        operands = (*args, options.pop("other")) if "other" in options else args
        if uses_size(name, operands):
            options = _with_sizes_as(padding.as_length, options)
            return with_real_size(padding, functools.partial(func, **options), operands)
        args, kwargs = _with_sizes_as(padding.as_length, (args, kwargs or {}))
        if func is torch.autograd.grad:
            self.takes_gradients = True
            self.frees_graph |= not (kwargs["create_graph"] or kwargs["retain_graph"])
        if name in _DROPOUTS and args and not self._drops_out:
            return args[0]
        if name in _AS_NUMBERS and (number := self._questions.number(args[0])) is not None:
            return self._as_number(name, args[0], number)
        if name in REWRITES and (result := REWRITES[name](padding, func, *args, **kwargs)) is not None:
            return result
        result = func(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and not isinstance(result, Tensor | bool):
            return self._shown(name, args[0], result) if is_users(caller_of(sys._getframe(1))) else result
        return result

    def _as_number(self, name: str, x: Tensor, number: Any) -> Any:
        """What the method of that name gives for x, whose value is the number. Only `item` can give a Size."""
        if name == "__bool__" or x.dtype is torch.bool:
            number = self._padding.branch(f"{number.expression} != 0") if isinstance(number, Size) else bool(number)
        elif isinstance(number, Size):
            caller = caller_of(sys._getframe(2))
            shows_size = name == "item" and (is_users(caller) or (caller and caller.f_code) is _int_or_size.__code__)
            number = number if shows_size else self._padding.fixed(number.expression)
        return _AS_NUMBERS[name](number)

    def _shown(self, name: str, x: Tensor, result: Any) -> Any:
        """A tensor's attribute for a user's code, with Sizes for padded lengths. Raises if it would show padding."""
        lifted = self._padding.lifted
        if name == "grad" and result is None and x.requires_grad:
            raise cause("reads a gradient", "Pass it as an argument")
        if name in _SHOWS_CAPACITY and self._padding.dims(x):
            raise cause(f"reads {name} of a padded tensor", DO_IT_OUTSIDE)
        if name in ("numel", "nelement"):
            return math.prod(map(lifted, x.shape))
        if name in ("shape", "size", "__len__"):
            return torch.Size(map(lifted, result)) if type(result) is torch.Size else lifted(result)
        return result


def _int_or_size(x: Any) -> Any:
    """Stands in for `int`, which could not give a Size."""
    return x.item() if isinstance(x, Tensor) and x.dtype in (torch.int64, torch.int32) else int(x)


@contextlib.contextmanager
def showing_sizes(padding: Padding) -> Iterator[None]:
    """Makes the libraries' size methods, and `len`, give this thread's user code a Size. `len` could not itself."""
    thread = threading.get_ident()

    def showing(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        @hide_from_dynamo
        def show(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = function(first, *args, **kwargs)
            if (
                type(first) in (list, tuple, dict, str)
                or threading.get_ident() != thread
                or not is_users(sys._getframe(1))
            ):
                return result
            return tuple(map(padding.lifted, result)) if type(result) is tuple else padding.lifted(result)

        return show

    methods = [(builtins, "len"), *[method for library in libraries() for method in library.size_methods()]]
    modules = [module for library in libraries() for module in library.counting_modules() if "int" not in vars(module)]
    with contextlib.ExitStack() as undo:
        for module in modules if padding.axes else ():
            undo.callback(delattr, module, "int")
            vars(module)["int"] = _int_or_size
        for owner, name in methods if padding.axes else ():
            undo.callback(setattr, owner, name, plain := vars(owner)[name])
            setattr(owner, name, property(showing(plain.__get__)) if type(plain) is property else showing(plain))
        yield
