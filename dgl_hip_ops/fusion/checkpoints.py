"""A checkpoint runs its function again in the backward pass. The second run must do just what the first did."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_hip_ops.torch_compat import backward_pass_id, saved_tensor_hooks

Question = TypeVar("Question", bound=Callable[..., bool])

_NOTHING = torch.empty(0, device="cpu", requires_grad=True)


def answered_alike(question: Question) -> Question:
    """Has a question about a layer's hooks give a second run the first one's answer. A lazy layer drops its hook."""
    answers: Any = WeakIdKeyDictionary()

    @functools.wraps(question)
    def ask(layer: Any, *rest: Any) -> bool:
        if saved_tensor_hooks(True) is None:
            return question(layer, *rest)
        if rest not in (known := answers.setdefault(layer, {})) or backward_pass_id() == -1:
            known[rest] = question(layer, *rest)
        return bool(known[rest])

    return ask  # type: ignore[return-value]


class _Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> None:
        ctx.save_for_backward(tensor)


def run_at_least_to_here() -> None:
    """Saves an empty tensor. A second run raises at the last one that is saved, and so may not while values wait."""
    if saved_tensor_hooks(True) is not None:
        _Save.apply(_NOTHING)
