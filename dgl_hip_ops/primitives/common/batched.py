"""Lets a backward pass take a batch of gradients, as under `is_grads_batched`, `jacobian(vectorize=True)` or `vmap`.

Its forward pass saw no batch, and so could not step aside. A kernel takes the gradients one at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.torch_compat import is_batched, outside_transforms, unbatched

Backward = Callable[..., tuple[Tensor | None, ...]]


def taking_batches(backward: Backward) -> Backward:
    """Decorates the `backward` of an autograd function."""

    @functools.wraps(backward)
    def each(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        batches = {at: unbatched(x) for at, x in enumerate(gradients) if x is not None and is_batched(x)}
        if not batches:
            return backward(ctx, *gradients)
        first, as_batch = next(iter(batches.values()))
        with outside_transforms():
            found = [
                each(ctx, *[batches[at][0][row] if at in batches else x for at, x in enumerate(gradients)])
                for row in range(len(first))
            ]
            stacks = [None if parts[0] is None else torch.stack(parts) for parts in zip(*found, strict=True)]
        return tuple([None if stack is None else as_batch(stack) for stack in stacks])

    return each
