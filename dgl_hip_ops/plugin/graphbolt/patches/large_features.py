"""Features that are too large for the host's memory, as in later releases: on disk, and behind a cache."""

import copy
import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import dgl.graphbolt as gb
import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.features.disk import DiskTable
from dgl_hip_ops.features.host_cache import HostRowCache
from dgl_hip_ops.features.rows import index_select, read_on_host, wrapped_on_host
from dgl_hip_ops.patching import MISSING, adds, replaces

_RESISTS_SCANS = {"s3-fifo": True, "sieve": True, "lru": False, "clock": False}


@adds(MISSING, "dgl.graphbolt:DiskBasedFeature")
class DiskBasedFeature(gb.TorchBasedFeature):
    """Reads rows from a NumPy file without loading it, as in later releases."""

    def __init__(self, path: str, metadata: dict[str, Any] | None = None, num_threads: int | None = None) -> None:
        self._is_inplace_pinned, self._metadata = set[Tensor](), metadata
        try:
            self._table: DiskTable | None = DiskTable(path, num_threads)  # None once `_tensor` has taken its place
        except InputError as error:
            raise AssertionError(f"DiskBasedFeature only supports C_CONTIGUOUS array. {error}") from None
        self._device: torch.device | None = None  # where `to` has asked for the rows
        self._is_a_copy = not self._table.is_writable  # if so, no write may reach the file

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_tensor" or self._table is None}
        return kept | {"_is_a_copy": True}

    def __repr__(self) -> str:
        shown = copy.copy(self)  # so that printing leaves this one on disk
        shown._device = None
        return str(gb.TorchBasedFeature.__repr__(shown))

    @functools.cached_property
    def _tensor(self) -> Tensor:
        """The whole table. A copy is made only now that it may be written to, and is then read instead of the file."""
        assert self._table is not None
        whole = self._table.mapped(is_shared=not self._is_a_copy).to(self._device)
        self._table = None if self._is_a_copy else self._table
        return whole

    def read(self, ids: Tensor | None = None) -> Any:
        """The rows `ids` on their device, or else the whole table."""
        if ids is None or (table := self._table) is None:
            return self._tensor if ids is None else index_select(self._tensor, ids)
        device = ids.device if self._device is None else self._device
        return read_on_host(table.read_into, ids, table.shape, table.dtype, device)

    def size(self) -> torch.Size:
        return (self._tensor if self._table is None else self._table).shape[1:]

    def count(self) -> int:
        return (self._tensor if self._table is None else self._table).shape[0]

    def update(self, value: Tensor, ids: Tensor | None = None) -> None:
        """Writes rows to the file, unless this is a copy. A whole new table takes its place, and leaves it as it is."""
        if ids is None:
            self._table = None
            super().update(value)
        else:
            super().update(value.to(self._tensor.device), ids.to(self._tensor.device))

    def read_into_memory(self) -> Any:
        """A TorchBasedFeature with a copy of the table."""
        whole = self._tensor if self._table is None else self._table.mapped(is_shared=False)
        return gb.TorchBasedFeature(whole.clone(), self._metadata)

    def is_pinned(self) -> bool:
        return self._table is None and bool(super().is_pinned())

    def pin_memory_(self) -> Any:
        """Makes this a copy, whose updates leave the file alone. The table stays on disk."""
        if self._table is None:
            return super().pin_memory_()
        _warn_that_it_stays(self, "pin_memory_()")
        self.__dict__ = self.__getstate__()
        return self

    def to(self, device: Any) -> Any:
        """A copy whose rows arrive on that device. The table stays on disk until the copy may be written to."""
        if self._table is None:
            return super().to(device)
        target = None if device == "pinned" or torch.device(device).type == "cpu" else torch.device(device)
        if device != "pinned" and target == self._device:
            return self
        _warn_that_it_stays(self, "to(device)")
        moved = copy.copy(self)
        moved._device = target
        return moved


def _warn_that_it_stays(feature: Any, call: str) -> None:
    warnings.warn(f"{type(feature).__name__}.{call} leaves the table where it is", stacklevel=3)


def _stays_on_disk(spec: Any) -> bool:
    """Whether a feature is to stay in its file, and can: its rows must each lie in one piece."""
    return spec.format == "numpy" and not spec.in_memory and np.load(spec.path, mmap_mode="r").flags.c_contiguous


@replaces(MISSING, "dgl.graphbolt:TorchBasedFeatureStore.__init__")
def make_store(stock: Any, store: Any, feat_data: Sequence[Any]) -> None:
    """Opens a feature with `in_memory: false` as a DiskBasedFeature, as later releases do."""
    features = {}
    for spec in feat_data:
        if _stays_on_disk(spec):
            features[spec.domain, spec.type, spec.name] = DiskBasedFeature(spec.path, spec.extra_fields)
        else:
            stock(store, [spec])
            features.update(store._features)
    gb.BasicFeatureStore.__init__(store, features)


@adds(MISSING, "dgl.graphbolt:CPUFeatureCache")
class CPUFeatureCache:
    """Holds rows in host memory for one or more CPUCachedFeatures, as in later releases."""

    def __init__(
        self,
        cache_shape: Sequence[int],
        dtype: torch.dtype,
        policy: str | None = None,
        num_parts: int | None = None,
        pin_memory: bool = False,
    ) -> None:
        self._policy = policy or "sieve"
        if self._policy not in _RESISTS_SCANS:
            raise AssertionError(f"{list(_RESISTS_SCANS)} are the available caching policies, not {policy!r}")
        self._cache = HostRowCache(cache_shape, dtype, _RESISTS_SCANS[self._policy])
        self.max_size_in_bytes = self._cache.rows.nbytes

    @property
    def total_queries(self) -> int:
        return self._cache.queries

    @property
    def total_miss(self) -> int:
        return self._cache.misses

    @property
    def miss_rate(self) -> float:
        return self.total_miss / max(self.total_queries, 1)


def _as_feature(value: Any) -> Any:
    if not isinstance(value, gb.Feature):
        raise AssertionError(f"only a Feature can be cached, but got a {type(value).__name__}")
    return value


def _cache_for(row: Tensor, size_in_bytes: int, rows: int, policy: str | None) -> CPUFeatureCache:
    """A cache of about that size for tables that have `rows` rows like the (1, *F) `row` between them."""
    slots = min(int(size_in_bytes) // max(row.nbytes, 1), rows)
    cache = CPUFeatureCache((slots, *row.shape[1:]), row.dtype, policy)
    cache.max_size_in_bytes = int(size_in_bytes)  # a later table may need all of it
    return cache


@adds(MISSING, "dgl.graphbolt:CPUCachedFeature")
class CPUCachedFeature(gb.Feature):
    """Reads a feature through a cache in host memory, as in later releases. Its keys there start at `offset`."""

    def __init__(self, fallback_feature: Any, cache: CPUFeatureCache, offset: int = 0) -> None:
        self._fallback_feature, self._feature, self._offset = _as_feature(fallback_feature), cache, offset

    def read(self, ids: Tensor | None = None) -> Any:
        """The rows `ids` on their device, or else the whole table."""
        if ids is None:
            return self._fallback_feature.read()
        like = self._feature._cache.rows
        return read_on_host(self._read_into, ids, (self.count(), *like.shape[1:]), like.dtype, ids.device)

    def _read_into(self, out: Tensor, ids: Tensor) -> None:
        offset = self._offset
        self._feature._cache.read_into(out, ids + offset, lambda keys: self._fallback_feature.read(keys - offset))

    def update(self, value: Tensor, ids: Tensor | None = None) -> None:
        """Writes rows, and drops them from the cache. A whole new table gets a new cache, and may have any shape."""
        self._fallback_feature.update(value, ids)
        if ids is None:
            cache = _cache_for(value[:1], self.cache_size_in_bytes, len(value), self._feature._policy)
            self._feature, self._offset = cache, 0
        else:
            self._feature._cache.forget(wrapped_on_host(ids, self.count()) + self._offset)

    def size(self) -> Any:
        return self._fallback_feature.size()

    def count(self) -> Any:
        return self._fallback_feature.count()

    def metadata(self) -> Any:
        return self._fallback_feature.metadata()

    def is_pinned(self) -> bool:
        return False

    def pin_memory_(self) -> Any:
        _warn_that_it_stays(self, "pin_memory_()")
        return self

    def to(self, device: Any) -> Any:
        """The feature itself, whose rows arrive on the device of their ids."""
        _warn_that_it_stays(self, "to(device)")
        return self

    @property
    def cache_size_in_bytes(self) -> int:
        return self._feature.max_size_in_bytes

    @property
    def miss_rate(self) -> float:
        return self._feature.miss_rate


@adds(MISSING, "dgl.graphbolt:cpu_cached_feature")
def cpu_cached_feature(
    fallback_features: Any, max_cache_size_in_bytes: int, policy: str | None = None, pin_memory: bool = False
) -> Any:
    """Wraps a feature in a host cache of that size, as in later releases. A dict's features share one cache."""
    if not isinstance(fallback_features, dict):
        return cpu_cached_feature({None: fallback_features}, max_cache_size_in_bytes, policy)[None]
    counts = [_as_feature(feature).count() for feature in fallback_features.values()]
    rows = [feature.read(torch.arange(0)) for feature in fallback_features.values()]
    if len(kinds := {(tuple(like.shape[1:]), like.dtype) for like in rows}) > 1:
        raise AssertionError(f"features that share a cache must have rows of one shape and type, but have {kinds}")
    if not rows:
        return {}
    cache = _cache_for(rows[0].new_empty(1, *rows[0].shape[1:]), max_cache_size_in_bytes, sum(counts), policy)
    offsets = itertools.accumulate(counts, initial=0)
    return {key: CPUCachedFeature(feature, cache, next(offsets)) for key, feature in fallback_features.items()}
