"""dgl_hip_ops.capture: a twin of a model, whose `forward` is a Replayer."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dgl_hip_ops.replay.replayer import Replayer

Model = TypeVar("Model", bound=torch.nn.Module)


@functools.cache
def _captured_class(kind: Any) -> type:
    """A subclass whose `forward` is kept apart from the attributes, which it shares with the plain model."""

    @functools.wraps(kind.forward)
    def replaying(captured: Any, /, *args: Any, **kwargs: Any) -> Any:
        return captured._replayer(*args, **kwargs)

    def forward(captured: Any) -> Callable[..., Any]:
        """The replaying method, or a wrapper that replaced it. A model made by the class, such as a slice, is plain."""
        if (wrapper := _slot(captured, "_forward")) is not None:
            return wrapper
        return types.MethodType(replaying if replayer_of(captured) else kind.forward, captured)

    def plain(captured: Any) -> Any:
        if replayer := replayer_of(captured):
            return replayer.model
        model = object.__new__(kind)
        object.__setattr__(model, "__dict__", vars(captured))
        return model

    members = {
        "__slots__": ("_replayer", "_forward"),
        "__module__": kind.__module__,
        "forward": property(forward, lambda captured, wrapper: object.__setattr__(captured, "_forward", wrapper)),
        # A class may have its own ways to be copied, as torch.fx's modules do. They must be given the plain model.
        "__reduce_ex__": lambda captured, _: (capture, (plain(captured),)),
        "__copy__": lambda captured: capture(copy.copy(plain(captured))),
        "__deepcopy__": lambda captured, memo: capture(copy.deepcopy(plain(captured), memo)),
    }
    return type(kind)(kind.__name__, (kind,), members)


def _slot(captured: Any, name: str) -> Any:
    try:
        return object.__getattribute__(captured, name)
    except AttributeError:
        return None


def replayer_of(model: torch.nn.Module) -> Replayer | None:
    """The model's replayer, or None unless it came from `capture`."""
    return _slot(model, "_replayer")


def capture(model: Model) -> Model:
    """The same model, which on a GPU records its forward and backward passes and then replays them.

    It shares every attribute with `model`, which stays as it was. Where a replay would not give the model's own
    results it warns once and runs plainly. docs/capture.md says when.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"capture takes a torch.nn.Module, but got a {type(model).__name__}")
    if replayer_of(model) is not None:
        return model
    kind: Any = type(model)
    captured: Model = object.__new__(_captured_class(kind))
    object.__setattr__(captured, "__dict__", vars(model))
    object.__setattr__(captured, "_replayer", Replayer(model, lambda *args, **kwargs: model.forward(*args, **kwargs)))
    object.__setattr__(captured, "_forward", None)
    return captured
