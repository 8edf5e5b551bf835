"""Tells whether a matrix's arrays have been written to. They are the user's, and are never copied for an operator."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import is_recording
from dgl_hip_ops.graph.formats.watching import are_equal, copies_of, versions
from dgl_hip_ops.runtime.streams import Shared, is_capturing


@torch.library.custom_op("dgl_hip_ops::check_unchanged", mutates_args=())
def _check_unchanged(arrays: list[Tensor], copies: list[Tensor]) -> None:
    if not is_capturing(arrays[0].device) and not are_equal(arrays, copies):
        raise InputError(
            "the arrays of this matrix were written to after compiled code began to use it: "
            "make a new matrix, or make it inside the compiled function"
        )


_check_unchanged.register_fake(lambda arrays, copies: None)
torch.fx.has_side_effect(torch.ops.dgl_hip_ops.check_unchanged.default)  # or it would be dropped as unused


@torch.library.custom_op("dgl_hip_ops::copy_to_keep", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _copy_to_keep(ids: Tensor) -> Tensor:
    """Copies in compiled code. An ordinary clone would lie in a GPU graph's memory, which the next call reuses."""
    return copies_of([ids])[0]


_copy_to_keep.register_fake(lambda ids: ids.new_empty(ids.shape))


class Watch:
    """Watches arrays from the moment when they were checked."""

    def __init__(self, arrays: list[Tensor]) -> None:
        self._arrays, self._versions = arrays, versions(arrays)
        self._copies: Shared[list[Tensor]] | None = None

    def has_seen_a_write(self, by_value: bool) -> bool:
        """Whether torch counted a write, or with `by_value` whether the values differ from the first such call's.

        That waits for a GPU. Compiled code cannot branch on it, so there it raises by itself.
        """
        arrays, device = self._arrays, self._arrays[0].device
        is_fixed = not is_dynamo_compiling() and is_recording(device)  # a recording is of one fixed matrix
        if not is_dynamo_compiling() and not is_fixed and versions(arrays) != self._versions:
            return True
        if not by_value or is_capturing(device):
            return False
        if self._copies is None:
            self._copies = Shared(
                [_copy_to_keep(x) for x in arrays] if is_dynamo_compiling() else copies_of(arrays), device
            )
        elif is_dynamo_compiling():
            _check_unchanged(arrays, self._copies.get())
        elif not is_fixed:
            return not are_equal(arrays, self._copies.get())
        return False
