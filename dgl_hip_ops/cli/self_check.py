"""Runs every operator's examples on a GPU, and compares them with the reference on the CPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives import all_operators, batch_norm, clear_rows, fused_messages
from dgl_hip_ops.primitives.common.library import Examples
from dgl_hip_ops.primitives.gather_rows import PINNED, gather_rows
from dgl_hip_ops.runtime.pinning import pin
from dgl_hip_ops.torch_compat import tree_leaves, tree_map_only

OK, FAILED = "ok", "FAILED"

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}


def examples_on(examples: Examples, device: torch.device) -> list[tuple[Any, ...]]:
    """An operator's examples, which are the same on every device."""
    torch.manual_seed(0)
    with torch.device("cpu"):
        made = list(examples())
    return tree_map_only(Tensor, lambda x: x.detach().to(device).requires_grad_(x.requires_grad), made)


def _results_and_gradients(operator: Callable[..., Any], examples: Examples, device: torch.device) -> list[Tensor]:
    found = []
    for example in examples_on(examples, device):
        found += (results := tree_leaves(operator(*example)))
        if inputs := [x for x in tree_leaves(example) if isinstance(x, Tensor) and x.requires_grad]:
            weights = torch.randint(-2, 3, results[0].shape, device="cpu").to(results[0])
            found += torch.autograd.grad(results[0], inputs, weights)
    return found


def _cleared_rows(tensors: list[Tensor], count: Tensor) -> list[Tensor]:
    clear_rows.clear_rows(tensors, count)
    return tensors


def _normalised_rows(*arguments: Any) -> list[Tensor]:
    """Runs the masked batch norm, and returns its result and the running statistics after it."""
    return [batch_norm.masked_batch_norm(*arguments), *arguments[2:4]]


def _pinned_rows(device: torch.device) -> list[Tensor]:
    table, rows = torch.arange(60_000.0, device="cpu").view(600, 100), torch.arange(500, device=device) * 7 % 600
    return [gather_rows(table if rows.is_cpu else runtime.driver(device).map_host(table, pin(table)), rows, PINNED)]


def failure(error: Exception) -> str:
    """The outcome of a check that raised, in one line."""
    return f"{FAILED}: {type(error).__name__}: {' '.join(str(error).split())[:400]}"


def _outcome(check: Callable[[torch.device], list[Tensor]], device: torch.device) -> str:
    try:
        for actual, expected in zip(check(device), check(torch.device("cpu")), strict=True):
            tolerance = _TOLERANCES.get(expected.dtype, 0)
            scale = float(expected.detach().abs().max()) if tolerance and expected.numel() else 0
            torch.testing.assert_close(actual.detach().cpu(), expected.detach(), rtol=tolerance, atol=tolerance * scale)
    except Exception as error:  # a kernel that cannot compile or run is a finding too
        return failure(error)
    return OK


def check_kernels(device: torch.device) -> dict[str, str]:
    """Checks each operator, and pinned memory, against the CPU. Returns OK or what went wrong, by name."""
    operators: dict[str, Any] = {name: (operator, operator.examples) for name, operator in all_operators().items()}
    operators["fused_messages"] = (fused_messages.fused_messages, fused_messages.examples)
    operators["batch_norm"] = (_normalised_rows, batch_norm.examples)
    operators["clear_rows"] = (_cleared_rows, clear_rows.examples)
    checks: dict[str, Callable[[torch.device], list[Tensor]]] = {
        name: functools.partial(_results_and_gradients, *operators[name]) for name in sorted(operators)
    }
    return {name: _outcome(check, device) for name, check in (checks | {"pinned host memory": _pinned_rows}).items()}
