"""The two tables of everything that the plugin answers. Importing a module of capi/ or overrides/ adds to them."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}
OVERRIDES: dict[str, Callable[..., Any]] = {}
TRACEABLE: set[Callable[..., Any]] = set()


def _register(table: dict[str, Callable[..., Any]], names: tuple[str, ...]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        if taken := table.keys() & names:
            raise ValueError(f"{taken} is registered twice")
        table.update(dict.fromkeys(names, function))
        return function

    return register


def handles(*names: str) -> Callable[[Function], Function]:
    """Answers these C functions, named without "_CAPI_", whenever an argument is on a GPU.

    The handler takes and returns graphs and tensors in place of DGL's indexes and arrays.
    """
    return _register(HANDLERS, names)


def overrides(*targets: str) -> Callable[[Function], Function]:
    """Replaces these Python functions, named "module:name" or "module:Class.name", on every device.

    The replacement keeps DGL's signature. It calls the override with DGL's own function and then every argument,
    defaults filled in: by position, or by keyword where DGL allows nothing else.
    """
    return _register(OVERRIDES, targets)


def traceable(override: Function) -> Function:
    """Lets torch.compile trace an override that layers call. Any other is one graph break, and runs eagerly."""
    TRACEABLE.add(override)
    return override
