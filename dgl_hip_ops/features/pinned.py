"""Tables that stay in pinned host memory, where the kernels read them."""

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.runtime.pinning import pin
from dgl_hip_ops.torch_compat import MAPPED_MEMORY, has


def can_map(device: torch.device) -> bool:
    """Whether the device reads pinned memory in place."""
    return has_kernels(device) and has(MAPPED_MEMORY)


def _is_mapped(tensor: Tensor, device: torch.device) -> bool:
    # The device comes before the pin, since asking for that is a GPU call.
    return tensor.is_cpu and tensor.numel() > 0 and tensor.is_contiguous() and can_map(device) and tensor.is_pinned()


def on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor on the device: mapped in place if it is pinned and the device can read it, or else copied."""
    if _is_mapped(tensor, device):
        return runtime.driver(device).map_host(tensor.detach(), pin(tensor))
    return tensor.to(device)


def is_seen_in_place(tensor: Tensor, device: torch.device) -> bool:
    """Whether `on_device` gives the tensor's own memory."""
    return tensor.device == device or _is_mapped(tensor, device)
