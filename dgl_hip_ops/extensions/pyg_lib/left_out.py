"""The errors for the parts of pyg-lib that have no stand-in."""

from collections.abc import Callable
from typing import NoReturn

_MESSAGE = "dgl_hip_ops stands in for pyg-lib, but not for {}. Install pyg-lib itself to use that."


def missing_from(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for that module, which names what was asked for."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(_MESSAGE.format(f"{module}.{name}"))

    return refuse


def left_out(operator: str) -> Callable[..., NoReturn]:
    """A function in place of that operator of torch.ops.pyg, which names it when it is called."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(_MESSAGE.format(f"torch.ops.pyg.{operator}"))

    return refuse
