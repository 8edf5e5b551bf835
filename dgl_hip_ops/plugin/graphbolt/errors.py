"""Reports bad input as a RuntimeError, as GraphBolt's library does."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from dgl_hip_ops.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def raises_runtime_errors(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Turns an operator's InputError into a RuntimeError with the same message."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*args, **options)
        except InputError as error:
            raise RuntimeError(str(error)) from None

    return wrapped
