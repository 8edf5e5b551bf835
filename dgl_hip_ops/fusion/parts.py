"""Tells the parts of a layer that run only a library's code from those that run a user's."""

from typing import Any

import torch

from dgl_hip_ops.torch_compat import compiled_call_of, has_hooks


def _is_plain(part: torch.nn.Module, libraries: tuple[str, ...]) -> bool:
    functions = [x for x in vars(part).values() if callable(x) and not isinstance(x, torch.nn.Module)]
    owners = [str(getattr(x, "__module__", "")) for x in (type(part), part.forward, *functions)]
    is_altered = compiled_call_of(part) or vars(part).get("inplace")
    return not is_altered and all([f"{name}.".startswith(libraries) for name in owners])


def are_plain(parts: list[Any], library: str) -> bool:
    """Whether these are modules of torch or the library, uncompiled and without hooks, that change no input."""
    if not all([isinstance(part, torch.nn.Module) for part in parts]):
        return False
    modules = [inner for part in parts for inner in part.modules()]
    libraries = "torch.nn.modules.", "torch.nn.functional.", f"{library}."
    return all([_is_plain(module, libraries) for module in modules]) and not has_hooks(modules)
