"""Supplies dgl.cuda.GPUCache, on a RowCache."""

from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.features.cache import RowCache
from dgl_hip_ops.patching import MISSING, replaces

_CACHE = "dgl.cuda.gpu_cache:GPUCache"


@replaces(MISSING, f"{_CACHE}.__init__")
def make_cache(stock: Any, cache: Any, num_items: int, num_feats: int, idtype: torch.dtype) -> None:
    """Makes the cache. Only DGL's CUDA build has one."""
    vars(cache).update(idtype=idtype, total_miss=0, total_queries=0, _width=num_feats)
    cache._rows = RowCache((num_items, num_feats), torch.float32)


@replaces(MISSING, f"{_CACHE}.query")
def query_cache(stock: Any, cache: Any, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the (keys, feats) values, and the positions and keys of the misses. Only DGL's CUDA build has the cache."""
    values, missing, missing_keys = cache._rows.query(keys.to(cache.idtype))
    cache.total_queries += len(keys)
    cache.total_miss += len(missing)
    return values, missing, missing_keys


@replaces(MISSING, f"{_CACHE}.replace")
def fill_cache(stock: Any, cache: Any, keys: Tensor, values: Tensor) -> None:
    """Stores the (keys, feats) values in place of older ones. Only DGL's CUDA build has the cache."""
    cache._rows.replace(keys, values.reshape(len(keys), cache._width))
