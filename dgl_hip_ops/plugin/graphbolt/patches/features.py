"""Pinning a feature, and the GPU's cache of one."""

import weakref
from typing import Any

import dgl.graphbolt as gb
import torch
from torch import Tensor

from dgl_hip_ops.patching import CORRECTION, MISSING, adds, replaces, sets
from dgl_hip_ops.runtime.pinning import pin, pinnable


def pin_while_alive(owner: object, value: Any) -> Any:
    """Pins a CPU tensor until `owner` is collected, in place if it can be. Returns it, or any other `value` as is."""
    if isinstance(value, Tensor) and value.is_cpu:
        value = pinnable(value)
        # The pin is no attribute of the owner, whose copies and pickles are not pinned.
        weakref.finalize(owner, lambda held: None, pin(value))
    return value


@replaces(CORRECTION, "dgl.graphbolt:TorchBasedFeature.pin_memory_")
def pin_feature(stock: Any, feature: Any) -> Any:
    """Pins a table. Stock fails on an empty or a mapped one, and unpins twice once the feature has been copied."""
    feature._tensor = pin_while_alive(feature, feature._tensor)
    return feature


@replaces(MISSING, "dgl.graphbolt:GPUCache.__init__")
def make_cache(stock: Any, cache: Any, cache_shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Makes the cache, without stock's demand for an NVIDIA compute capability."""
    vars(cache).update(_cache=torch.ops.graphbolt.gpu_cache(cache_shape, dtype), total_miss=0, total_queries=0)


@replaces(CORRECTION, "dgl.graphbolt:GPUCachedFeature.read")
def read_cached(stock: Any, feature: Any, ids: Tensor | None = None) -> Any:
    """Reads rows on the device of the ids, where stock uses the current one. Ids on the CPU go past the cache."""
    if ids is None or ids.is_cpu:
        return feature._fallback_feature.read(ids)
    values, missing_positions, missing_ids = feature._feature.query(ids)
    missing = feature._fallback_feature.read(missing_ids).to(values.device)
    feature._feature.replace(missing_ids, missing)
    return values.index_copy_(0, missing_positions, missing)


@replaces(CORRECTION, "dgl.graphbolt:GPUCachedFeature.update")
def update_cached(stock: Any, feature: Any, value: Tensor, ids: Tensor | None = None) -> None:
    """Writes rows, and drops them from the cache.

    A whole new table empties the cache, and may have another shape, as in layer-wise inference.
    """
    feature._fallback_feature.update(value, ids)
    if ids is None:
        feature._feature._cache = torch.ops.graphbolt.gpu_cache((feature.cache_size, *value.shape[1:]), value.dtype)
    else:
        feature._feature._cache.forget(ids)


@adds(MISSING, "dgl.graphbolt:gpu_cached_feature")
def gpu_cached_feature(fallback_features: Any, max_cache_size_in_bytes: int) -> Any:
    """Wraps a feature in a GPU cache of that size, as in later releases. A dict's features share the bytes equally."""
    if isinstance(fallback_features, dict):
        share = max_cache_size_in_bytes // max(len(fallback_features), 1)
        return {key: gpu_cached_feature(feature, share) for key, feature in fallback_features.items()}
    row_bytes = fallback_features.read(torch.tensor([0])).nbytes
    return gb.GPUCachedFeature(fallback_features, int(max_cache_size_in_bytes) // row_bytes)


sets(
    MISSING,
    "dgl.graphbolt:GPUCachedFeature.miss_rate",
    property(lambda feature: feature._feature.miss_rate),
    "Gives the share of reads that missed the cache, as in later releases.",
)
