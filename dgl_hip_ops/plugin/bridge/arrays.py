"""The stand-in for an NDArray on a GPU. libdgl raises or aborts if it is given a device pointer."""

from typing import Any

import numpy as np
import torch
from dgl import ndarray as nd
from torch import Tensor

from dgl_hip_ops.graph.formats.lending import watch_destinations
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.library import is_traced
from dgl_hip_ops.primitives.common.sparse import DST
from dgl_hip_ops.torch_compat import base_of

CPU, GPU = 1, 2  # DGL's device types; its Python knows no other GPU, so ROCm is 2 as well


def context_of(device: torch.device) -> Any:
    """DGL's name for a GPU."""
    return nd.DGLContext(GPU, device.index or 0)


def handed_out(ids: Tensor) -> Tensor:
    """`ids` as DGL returns an array: a new tensor, whose shape and version counter are the caller's own.

    Part of a larger buffer is copied, since it would keep all of that alive. So is an array made in inference mode,
    which autograd would refuse to save.
    """
    if torch.compiler.is_dynamo_compiling():
        return ids.detach()
    if base_of(ids) is not None or (ids.is_inference() and not torch.is_inference_mode_enabled()):
        return ids.clone()
    return ids.data


def lent(graph: Graph, etype: int, name: str) -> list[Tensor]:
    """A relation's arrays in that format, for a user. As in DGL, a write to them changes the graph."""
    graph.lend(etype, name)
    arrays = list(map(handed_out, graph.arrays(etype, name)))
    if name != "csr" and not is_traced():
        watch_destinations(graph.relations[etype], arrays[DST if name == "coo" else 0])
    return arrays


class DeviceArray:
    """Stands in for an NDArray on a GPU. It is no subclass: that would have a null handle, which libdgl reads."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return nd.NDArray

    @property
    def ctx(self) -> Any:
        return context_of(self.tensor.device)

    context = ctx

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> str:
        return str(self.tensor.dtype).removeprefix("torch.")

    def __len__(self) -> int:
        return self.tensor.numel()

    def __reduce_ex__(self, protocol: object) -> Any:
        raise TypeError("an NDArray on a GPU cannot be pickled; pickle its tensor")

    def asnumpy(self) -> np.ndarray:
        return self.tensor.detach().cpu().numpy()

    def to_dlpack(self, alignment: int = 0) -> Any:
        return torch.utils.dlpack.to_dlpack(self.tensor.contiguous())

    def record_stream(self, stream: Any) -> None:
        self.tensor.record_stream(torch.cuda.ExternalStream(stream.value or 0))
