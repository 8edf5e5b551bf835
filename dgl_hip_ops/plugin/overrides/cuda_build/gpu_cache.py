"""dgl.cuda.GPUCache, as a direct-mapped table of torch tensors."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.plugin.registry import overrides

_CACHE = "dgl.cuda.gpu_cache:GPUCache"


@overrides(f"{_CACHE}.__init__")
def make_cache(stock: Any, cache: Any, num_items: int, num_feats: int, idtype: torch.dtype) -> None:
    """Only DGL's CUDA build has the cache. Ours takes its memory on the device of the first keys that it sees."""
    vars(cache).update(idtype=idtype, total_miss=0, total_queries=0, _shape=(num_items, num_feats), _table=None)


def _table(cache: Any, keys: Tensor) -> tuple[Tensor, Tensor]:
    """The key and the values in each slot."""
    if cache._table is None:
        cache._table = (keys.new_full(cache._shape[:1], -1), keys.new_zeros(cache._shape, dtype=torch.float32))
    table: tuple[Tensor, Tensor] = cache._table
    return table


@overrides(f"{_CACHE}.query")
def query_cache(stock: Any, cache: Any, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As in DGL's CUDA build, returns the (keys, feats) values, and the positions and keys of the misses."""
    keys = keys.to(cache.idtype)
    held, values = _table(cache, keys)
    slots = keys % len(held)
    missing = (held[slots] != keys).nonzero().flatten()
    cache.total_queries += len(keys)
    cache.total_miss += len(missing)
    return values[slots], missing, keys[missing]


@overrides(f"{_CACHE}.replace")
def fill_cache(stock: Any, cache: Any, keys: Tensor, values: Tensor) -> None:
    """As in DGL's CUDA build, stores the (keys, feats) values in place of older ones."""
    keys = keys.to(cache.idtype)
    held, stored = _table(cache, keys)
    slots = (keys % len(held)).long()
    # Of the keys that want one slot, the largest gets it.
    won = held.scatter_reduce_(0, slots, keys, "amax", include_self=False)[slots] == keys
    stored[slots[won]] = values.detach().reshape(len(keys), stored.shape[1])[won].float()
