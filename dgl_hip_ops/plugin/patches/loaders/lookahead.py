"""Samples a loader's next batch early, so that its features can be read from the host while this one trains.

That sample is only a guess. The batch is sampled again when it is asked for, since the graph may have been written to.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import dgl
from dgl import dataloading
from dgl.dataloading import dataloader
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.read_ahead import ReadAhead
from dgl_hip_ops.plugin.patches.loaders.neighbor_samplers import next_input_nodes
from dgl_hip_ops.runtime import tuning_of

_SAMPLERS = (dataloading.NeighborSampler, dataloading.MultiLayerFullNeighborSampler)
_DATASETS = (dataloader.TensorizedDataset, dataloader.DDPTensorizedDataset)

_given_up: "weakref.WeakSet[Any]" = weakref.WeakSet()  # loaders whose reads went to waste


def _guess(loader: Any, seeds: Any) -> Sequence[Tensor] | None:
    """The input nodes by type of the batch of those seeds."""
    with contextlib.suppress(InputError, dgl.DGLError):  # that batch raises it when its turn comes
        if seeds is not None:
            on_device = dgl.utils.recursive_apply(seeds, lambda ids: ids.to(loader.device))
            return next_input_nodes(loader.graph_sampler, loader.graph, on_device)
    return None


def _input_nodes(batch: Any) -> list[Tensor]:
    """The ids by type through which the first block reads its features. A replaced method may give no such block."""
    match batch:
        case (_, _, [dgl.DGLGraph(is_block=True) as block, *_]):
            frames = block._node_frames[: len(block.srctypes)]
            return [frame[dgl.NID] for frame in frames] if all([dgl.NID in frame for frame in frames]) else []
    return []


class Lookahead:
    """Follows one epoch of a loader under use_uva=True."""

    def __init__(self, loader: Any) -> None:
        self._loader, self._reader = loader, ReadAhead()
        self._upcoming: Iterator[Any] = iter(loader.dataset)  # in the epoch's order, which is not drawn again
        next(self._upcoming, None)

    @staticmethod
    def serves(loader: Any) -> bool:
        """Whether the loader's batches can be guessed, and that has not proved useless."""
        is_plain = type(loader.graph_sampler) in _SAMPLERS and type(loader.dataset) in _DATASETS
        return loader.use_uva and is_plain and type(loader.graph) is dgl.DGLGraph and loader not in _given_up

    def begin_batch(self, batch: Any, step_seconds: float) -> None:
        """Takes a batch that has just been sampled, before any of its features is read.

        The program spent `step_seconds` on the last one. Without a step to hide behind, a read would only take memory.
        """
        if self._reader.has_given_up():
            _given_up.add(self._loader)
        has_a_step = step_seconds * 1e6 >= tuning_of(self._loader.device).read_ahead_from_microseconds
        seeds = next(self._upcoming, None)
        guess = functools.partial(_guess, self._loader, seeds if has_a_step else None)
        self._reader.begin_batch(_input_nodes(batch), guess)
