"""The errors and the switches that every layer shares."""

import os


class InputError(ValueError):
    """An argument is invalid. The plugin turns it into a DGLError."""


class BadValuesError(Exception):
    """A back end met a bad value during its own pass. The operator then finds out which."""


class StrictModeError(RuntimeError):
    """A fallback was needed, and DGL_HIP_OPS_STRICT forbids it."""


class CannotReplayError(Exception):
    """A recording would not give the model's own results. The message says why."""


def is_set(variable: str) -> bool:
    """Whether a switch in the environment is on."""
    return os.environ.get(variable, "") not in ("", "0")


def is_strict() -> bool:
    return is_set("DGL_HIP_OPS_STRICT")
