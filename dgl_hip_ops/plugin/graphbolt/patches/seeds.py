"""Turns a batch's `seeds` into the nodes that it samples from, their times, and its negative pairs."""

import collections
import functools
from typing import Any

import dgl
import dgl.graphbolt as gb
import torch
from dgl.graphbolt.internal import compact_temporal_nodes
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, FAST_PATH, adds, replaces, sets
from dgl_hip_ops.primitives.common import keys


@replaces(FAST_PATH, "dgl.graphbolt:SubgraphSampler._preprocess")
def preprocess(stock: Any, batch: Any) -> Any:
    """Takes seeds that are nodes as they are, as later releases do. Stock numbers them anew.

    Skipping that saves a wait, and keeps the model's output in line with the labels if a seed repeats.
    """
    seeds = batch.seeds
    has_only_seeds = seeds is not None and batch.seed_nodes is None and batch.node_pairs is None
    if not has_only_seeds or any(ids.dim() != 1 for ids in (seeds.values() if isinstance(seeds, dict) else [seeds])):
        return stock(batch)
    batch._seed_nodes, batch._seeds_timestamp = seeds, getattr(batch, "timestamp", None)
    vars(batch).pop("compacted_seeds", None)  # few programs read it, so it is left to `seed_positions`
    return batch


def seed_positions(batch: Any) -> Any:
    """Gives the positions of seeds that are nodes only once a program asks. They come first among a batch's nodes."""

    def positions(ids: Tensor) -> Tensor:
        return torch.arange(len(ids), dtype=ids.dtype, device=ids.device)

    return dgl.utils.recursive_apply(batch.seeds, positions)


_compacted_seeds = functools.cached_property(seed_positions)
_compacted_seeds.__set_name__(gb.MiniBatch, "compacted_seeds")
sets(FAST_PATH, "dgl.graphbolt:MiniBatch.compacted_seeds", _compacted_seeds, seed_positions.__doc__)


def _times_of_rows(times: Tensor, rows: int, indexes: Tensor | None) -> Tensor:
    """The (rows,) time of each seed. Negatives follow the positives, each with the time of the one it was drawn for."""
    times = times.flatten()
    if len(times) == rows:
        return times
    if indexes is not None and indexes.shape == (rows,):
        return gb.index_select(times, indexes)
    if not len(times) or rows % len(times):
        raise RuntimeError(f"there are {rows} seeds, but {len(times)} timestamps")
    return torch.cat([times, times.repeat_interleave(rows // len(times) - 1)])


def _types_of_columns(name: str, seeds: Tensor) -> list[str]:
    """The node type of each column of seeds, from an edge type, or from a name such as "user:item:shop"."""
    columns, parts = seeds.shape[1] if seeds.dim() == 2 else 1, name.split(":")
    types = parts if len(parts) == columns else parts[::2]
    if seeds.dim() > 2 or len(types) != columns:
        raise RuntimeError(f"seeds of type {name} cannot have shape {list(seeds.shape)}")
    return types


@replaces(CORRECTION, "dgl.graphbolt:SubgraphSampler._seeds_preprocess")
def nodes_of_links(stock: Any, batch: Any) -> tuple[Any, Any, Any]:
    """Finds the nodes in seeds of shape (n, ends), their times if any, and the seeds as positions among those nodes.

    Stock gives the ends of untyped links each other's times, and takes no typed links of more than two ends.
    """
    seeds, times = batch.seeds, getattr(batch, "timestamp", None)
    if isinstance(seeds, Tensor):
        if times is None:
            nodes, (positions,) = gb.unique_and_compact([seeds.flatten()])
        else:
            times = _times_of_rows(times, len(seeds), batch.indexes).repeat_interleave(seeds.shape[1:].numel())
            nodes, times, (positions,) = compact_temporal_nodes([seeds.flatten()], [times])
        return nodes, times, positions.view(seeds.shape)

    types = {name: _types_of_columns(name, links) for name, links in seeds.items()}
    ends, end_times = collections.defaultdict(list), collections.defaultdict(list)
    for name, links in seeds.items():
        of_rows = None if times is None else _times_of_rows(times[name], len(links), (batch.indexes or {}).get(name))
        for node_type, column in zip(types[name], links.unbind(1) if links.dim() == 2 else [links], strict=True):
            ends[node_type].append(column)
            end_times[node_type].append(of_rows)
    if times is None:
        nodes, positions = gb.unique_and_compact(ends)
    else:
        nodes, times, positions = compact_temporal_nodes(ends, end_times)
    columns = {name: [positions[node_type].pop(0) for node_type in types[name]] for name in seeds}
    return nodes, times, {name: torch.stack(columns[name], 1).view(seeds[name].shape) for name in seeds}


@adds(CORRECTION, "dgl.graphbolt:UniformNegativeSampler.reset")
def reset(stage: Any) -> None:
    """Drops the sampler's generators when an epoch begins, so that each epoch seeds its own."""
    stage._generators = {}


def _random_nodes(stage: Any, etype: Any, sources: Tensor) -> Tensor:
    """A destination of that edge type for each of the (n,) sources, and each negative that it gets."""
    generators, device = vars(stage).setdefault("_generators", {}), sources.device if sources.is_cuda else "cpu"
    if device not in generators:
        generators[device] = torch.Generator(device).manual_seed(keys.derive_key(*keys.take_calls_with_torch(1)))
    count = stage.graph.num_nodes[gb.etype_str_to_tuple(etype)[2]] if etype else stage.graph.total_num_nodes
    shape = (len(sources) * stage.negative_ratio,)
    return torch.randint(count, shape, generator=generators[device], dtype=sources.dtype, device=device).to(sources)


@replaces(CORRECTION, "dgl.graphbolt:UniformNegativeSampler._sample_with_etype")
def sample_negatives(stock: Any, stage: Any, pairs: Any, etype: Any = None, use_seeds: bool = False) -> Any:
    """Draws negative destinations for `node_pairs`. For `seeds` it gives all pairs, labels and each one's positive.

    Stock draws from torch's generator, for which the loader's thread races with the model, so no seed repeats it.
    The labels are floats, as in later releases, since tutorials hand them straight to the loss.
    """
    if not use_seeds:
        return None, _random_nodes(stage, etype, pairs[0])
    if pairs.shape[1:] != (2,):
        return stock(stage, pairs, etype, use_seeds)  # raises stock's own error
    count, sources = len(pairs), pairs[:, 0]
    negatives = torch.stack([sources.repeat_interleave(stage.negative_ratio), _random_nodes(stage, etype, sources)], 1)
    positions = torch.arange(count, device=pairs.device)
    indexes = torch.cat([positions, positions.repeat_interleave(stage.negative_ratio)])
    labels = torch.zeros(count + len(negatives), dtype=torch.float32, device=pairs.device)
    labels[:count].fill_(1)
    return torch.cat([pairs, negatives]), labels, indexes
