"""Gives TorchScript real tensors. It asks no tensor subclass, so its views and writes would bypass their history."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from dgl_hip_ops.fusion.deferred import IN_USE, Deferred, real
from dgl_hip_ops.patching import CORRECTION, wraps
from dgl_hip_ops.torch_compat import hide_from_dynamo, tree_leaves, tree_map_only


def _on_real_tensors(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def call(script: Any, /, *args: Any, **options: Any) -> Any:
        if IN_USE and Deferred in map(type, tree_leaves((args, options))):
            args, options = tree_map_only(Deferred, lambda x: real(x, "TorchScript"), (args, options))
        return stock(script, *args, **options)

    return hide_from_dynamo(call)


for _kind in ("ScriptFunction", "ScriptMethod"):
    if hasattr(torch, _kind):
        wraps(
            CORRECTION,
            f"torch:{_kind}.__call__",
            _on_real_tensors,
            "Computes the edge values that fusion has deferred. TorchScript would not ask for them.",
        )
