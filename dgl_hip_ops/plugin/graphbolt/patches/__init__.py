"""Changes to GraphBolt's Python. Importing a module here applies them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import dgl.graphbolt as gb

Function = TypeVar("Function", bound=Callable[..., Any])


def replaces(owner: Any, name: str) -> Callable[[Function], Function]:
    """Puts a function in place of a method, property or function of `owner`, which it gets as its first argument."""

    def apply(patch: Function) -> Function:
        original = vars(owner)[name]
        stock: Any = original.fget if isinstance(original, property) else getattr(owner, name)

        @functools.wraps(stock)
        def patched(*args: Any, **options: Any) -> Any:
            return patch(stock, *args, **options)

        setattr(owner, name, type(original)(patched) if isinstance(original, property | staticmethod) else patched)
        return patch

    return apply


def adds(owner: Any, name: str | None = None) -> Callable[[Function], Function]:
    """Gives `owner` a function or class that later releases of GraphBolt have, by default under its own name."""

    def apply(addition: Function) -> Function:
        setattr(owner, name or addition.__name__, addition)
        return addition

    return apply


# A spawned worker comes here first, to unpickle a stage. Loading GraphBolt applies all modules before it gets its own.
_ = gb.MiniBatch
