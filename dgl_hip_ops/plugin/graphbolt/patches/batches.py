"""Moves a batch to a device, without the work that would cost more than sampling on a GPU does."""

from collections.abc import Iterable, Iterator
from typing import Any

import dgl
import dgl.graphbolt as gb
import torch
from torch import Tensor

from dgl_hip_ops.patching import FAST_PATH, replaces

_MODEL_INPUTS = ("labels", "sampled_subgraphs", "node_features", "edge_features")


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        # Uploading need not wait for the GPU, which may still be training on the last batch.
        return value.to(device, non_blocking=value.is_cpu)
    if type(value) is dict:
        return {key: _moved(part, device) for key, part in value.items()}
    return dgl.utils.recursive_apply(value, gb.base.apply_to, device)


@replaces(FAST_PATH, "dgl.graphbolt:MiniBatch.to")
def move_batch(stock: Any, batch: Any, device: torch.device, non_blocking: bool = False) -> Any:
    """Moves a batch's fields to a device. Stock evaluates every property to list them, and so builds blocks twice."""
    names: Iterable[str] = vars(batch)
    if batch.seed_nodes is not None and batch.compacted_node_pairs is None:
        names = (*_MODEL_INPUTS, "seed_nodes") if batch.labels is None else _MODEL_INPUTS
    elif batch.seed_nodes is None and batch.compacted_node_pairs is not None:
        names = (*_MODEL_INPUTS, "compacted_node_pairs", "compacted_negative_srcs", "compacted_negative_dsts")
    for name in names:
        if (value := getattr(batch, name)) is not None:
            setattr(batch, name, _moved(value, device))
    return batch


@replaces(FAST_PATH, "dgl.graphbolt:CopyTo.__iter__")
def moved_batches(stock: Any, stage: Any) -> Iterator[Any]:
    """Moves each batch to the device. Stock adds torch's bookkeeping around each."""
    if stage.extra_attrs is not None:
        yield from stock(stage)
        return
    for batch in stage.datapipe:
        yield dgl.utils.recursive_apply(batch, gb.base.apply_to, stage.device)
