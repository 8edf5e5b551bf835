"""Takes a private name out of torch for a while."""

import contextlib
import importlib
import types

import pytest


class _Absent:
    """Hides an attribute of a class and of its instances, also one that is written in C."""

    def __get__(self, instance, owner):
        raise AttributeError("hidden")

    def __set__(self, instance, value):
        pass


@contextlib.contextmanager
def without(name):
    """`name` is one of torch_compat.NAMES."""
    module, _, path = name.partition(":")
    *steps, last = path.split(".")
    owner = importlib.import_module(module)
    for step in steps:
        owner = getattr(owner, step.removesuffix("()"))
    with pytest.MonkeyPatch.context() as patch:
        if type(owner) is types.ModuleType:
            patch.delattr(owner, last)
        elif isinstance(owner, types.ModuleType):  # a namespace of torch.ops, which makes its attributes on demand
            patch.delitem(vars(owner), last)
            patch.setattr(type(owner), "__getattr__", _Absent())
        else:
            patch.setattr(owner if isinstance(owner, type) else type(owner), last, _Absent(), raising=False)
        yield
