"""Iterates one of PyG's loaders whose sampler is on a GPU.

All happens in this process, whatever `num_workers` says: a forked worker cannot use the GPU, and none is needed.
"""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler
from torch_geometric.loader import LinkLoader, NodeLoader, ZipLoader

from dgl_hip_ops.primitives.common.keys import draw_from_torch
from dgl_hip_ops.pyg import host_ids
from dgl_hip_ops.pyg.gpu_sampler import HOST, GpuNeighborSampler, gpu_of


def _sampler_name(loader: Any) -> str:
    return "node_sampler" if isinstance(loader, NodeLoader) else "link_sampler"


def _parts(loader: Any) -> list[Any]:
    return list(loader.loaders) if isinstance(loader, ZipLoader) else [loader]


def samples_on_gpu(loader: Any) -> bool:
    """Whether the loader has a GpuNeighborSampler. One that was given the CPU as its device leaves workers to torch."""
    samplers = [getattr(part, _sampler_name(part), None) for part in _parts(loader)]
    devices = [sampler.device for sampler in samplers if isinstance(sampler, GpuNeighborSampler)]
    return any(device != HOST or not loader.num_workers for device in devices)


def _has_plain_order(loader: Any) -> bool:
    """Whether the batches are runs of all positions, in order or shuffled."""
    order = loader.sampler
    if loader.batch_size is None or type(order) not in (SequentialSampler, RandomSampler):
        return False
    return not getattr(order, "replacement", False) and len(order) == len(order.data_source) == len(loader.dataset)


def _positions(loader: Any) -> Iterator[Tensor]:
    """The batches of positions that torch's DataLoader gives for the same seeds, as tensors.

    torch lists each batch's positions one by one in Python, which costs more than sampling.
    """
    count, size, shuffles = len(loader.dataset), loader.batch_size, type(loader.sampler) is RandomSampler
    layout: Any = {"dtype": torch.int32 if count < 2**31 else torch.int64, "device": "cpu"}  # less memory to shuffle
    if shuffles:
        generator = loader.sampler.generator or torch.Generator().manual_seed(draw_from_torch())
    order = torch.randperm(count, generator=generator, **layout) if shuffles else torch.arange(count, **layout)
    for number in range(len(loader)):
        yield order[number * size : (number + 1) * size].to(torch.int64, copy=True)
    if shuffles and loader.sampler.generator is not None:
        torch.randperm(count, generator=generator, **layout)  # torch's sampler ends with a spare one


def _batch(loader: Any, positions: Any) -> Any:
    found = loader.collate_fn(positions)
    return found if loader.filter_per_worker else loader.filter_fn(found)


def _can_spare_copies(loader: Any) -> bool:
    """Whether samples would pass through the host, although no code of the program's sees them before the batch."""
    if isinstance(loader, ZipLoader) or loader.transform_sampler_output is not None or gpu_of(loader.data) is None:
        return False
    stock = NodeLoader if isinstance(loader, NodeLoader) else LinkLoader
    sampler = getattr(loader, _sampler_name(loader))
    methods = [getattr(method, "__func__", None) for method in (loader.collate_fn, loader.filter_fn)]
    return sampler.output_device != sampler.device and methods == [stock.collate_fn, stock.filter_fn]


def _batch_without_copies(loader: Any, positions: Any) -> Any:
    """The batch, gathered by ids that stay on the GPU until the program reads them."""
    name, plain = _sampler_name(loader), copy.copy(loader)
    sampler = copy.copy(getattr(loader, name))
    sampler.output_device = sampler.device
    vars(plain).update({name: sampler, "transform": None, "filter_per_worker": False})
    found = type(loader).collate_fn(plain, positions)
    batch = plain.filter_fn(found)
    arrays = (found.node, found.edge, found.batch)
    host_ids.move_when_read(batch, [ids for x in arrays for ids in (x.values() if isinstance(x, dict) else [x])])
    return batch if loader.transform is None else loader.transform(batch)


class GpuBatches:
    """An epoch of the loader's batches, in the order that torch gives for the same seeds."""

    def __init__(self, loader: Any) -> None:
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Starts an epoch. With `persistent_workers`, torch calls this in place of making another iterator."""
        self._loader = loader
        make = functools.partial(_batch_without_copies if _can_spare_copies(loader) else _batch, loader)
        pins = loader.pin_memory and all(gpu_of(part.data) is None for part in _parts(loader))
        if first_iter:
            draw_from_torch(loader.generator)  # torch draws a seed for its workers, even without any
        if _has_plain_order(loader) and not pins:
            self._batches: Iterator[Any] = map(make, _positions(loader))
            return
        order = {"batch_sampler": loader.batch_sampler}
        if loader.batch_sampler is None:
            order = {"sampler": loader.sampler, "batch_size": None}
        in_process = DataLoader(loader.dataset, collate_fn=make, pin_memory=pins, generator=torch.Generator(), **order)
        self._batches = iter(in_process)

    def __iter__(self) -> "GpuBatches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        return next(self._batches)
