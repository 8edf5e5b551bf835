"""Patches that give one name of the host a value, whether or not it had one."""

from collections.abc import Callable
from typing import Any, TypeVar

from dgl_hip_ops.patching import journal
from dgl_hip_ops.patching.registry import Kind, declare

Addition = TypeVar("Addition", bound=Callable[..., Any])


def sets(kind: Kind, target: str, value: Any, reason: str | None) -> None:
    """Binds the target to `value`."""
    declare(target, kind, reason, lambda owner, name: journal.assign(owner, name, value))


def adds(kind: Kind, target: str) -> Callable[[Addition], Addition]:
    """Binds the target to the decorated function or class. Its docstring is the reason."""

    def decorate(addition: Addition) -> Addition:
        sets(kind, target, addition, addition.__doc__)
        return addition

    return decorate
