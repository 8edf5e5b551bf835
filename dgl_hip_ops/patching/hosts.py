"""What patching needs to know of a host library: its modules, and the error that it raises for bad input."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from dgl_hip_ops.errors import InputError


class Host(NamedTuple):
    """A library, or a part of one. `classes` have some of its functions as methods too."""

    error: type[Exception]
    classes: Sequence[type]


_hosts = {"": Host(InputError, ())}


def add_host(package: str, error: type[Exception], classes: Sequence[type] = ()) -> None:
    """Makes the replacements of that package's functions raise `error` for bad input."""
    _hosts[package] = Host(error, classes)


def host_of(module: str) -> Host:
    """The host that was added for the nearest package around a module."""
    return _hosts.get(module) or host_of(module.rpartition(".")[0])


def modules_of(library: str) -> list[ModuleType]:
    """The imported modules of a top-level package."""
    return [module for name, module in list(sys.modules.items()) if module and name.partition(".")[0] == library]
