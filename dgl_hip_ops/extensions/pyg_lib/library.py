"""Makes torch.library operators of the stand-in's functions, so that TorchScript and torch.compile can call them.

They live under a name of ours, and install.py binds them in torch.ops.pyg. A definition there could not be undone.
"""

from collections.abc import Callable
from typing import Any

import torch

from dgl_hip_ops.torch_compat import hide_from_dynamo

Function = Callable[..., Any]

_library = torch.library.Library("dgl_hip_ops_pyg", "DEF")


def _define(function: Function, key: str, tags: tuple[torch.Tag, ...]) -> Any:
    name = _library.define(function.__name__ + torch.library.infer_schema(function, mutates_args=()), tags=tags)
    _library.impl(name, hide_from_dynamo(function), key)
    return getattr(torch.ops.dgl_hip_ops_pyg, name)


def composite(function: Function) -> Function:
    """Makes an operator that autograd and the compilers look into."""
    return _define(function, "CompositeImplicitAutograd", ())


def opaque(fake: Function, is_random: bool = False) -> Callable[[Function], Function]:
    """Makes an operator that waits and gives ids. `fake` takes its arguments, and gives an empty result."""

    def decorate(function: Function) -> Function:
        tags = (torch.Tag.cudagraph_unsafe, *[torch.Tag.nondeterministic_seeded] * is_random)
        operator = _define(function, "CompositeExplicitAutograd", tags)
        torch.library.register_fake(operator.default, fake, lib=_library)
        return operator

    return decorate
