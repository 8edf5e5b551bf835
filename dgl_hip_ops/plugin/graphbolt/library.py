"""The functions of torch.ops.graphbolt."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.features.cache import RowCache
from dgl_hip_ops.features.rows import index_select
from dgl_hip_ops.plugin.graphbolt import csc_graph
from dgl_hip_ops.plugin.graphbolt.errors import raises_runtime_errors
from dgl_hip_ops.primitives.common import keys
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.coo_to_csr import expand_rows
from dgl_hip_ops.primitives.relabel import relabel


@raises_runtime_errors
def unique_and_compact(src: Tensor, dst: Tensor, unique_dst: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `unique_dst` followed by the other ids of `src` as they first appear, and `src` and `dst` renumbered."""
    src = as_ids("ids", src)
    seeds, dst = (as_ids("ids", ids.to(src.device, src.dtype)) for ids in (unique_dst, dst))
    labels = relabel(seeds, src, dst, torch.iinfo(src.dtype).max, True, "the list of seeds")
    return labels.nodes, labels.ids, labels.targets


def isin(elements: Tensor, test_elements: Tensor) -> Tensor:
    """Whether each element is among `test_elements`. torch.isin would sort both, and wait for the GPU."""
    if not len(test_elements):
        return torch.zeros_like(elements, dtype=torch.bool)
    ascending = test_elements.to(elements.device).sort().values
    return ascending[torch.searchsorted(ascending[:-1], elements.contiguous())] == elements


def expand_indptr(indptr: Tensor, dtype: torch.dtype, node_ids: Tensor | None, output_size: int | None) -> Tensor:
    """The row of each entry, or that row's value in `node_ids`, (rows,)."""
    rows = indptr.shape[0] - 1
    if not indptr.is_cpu and output_size and rows > 0 and (node_ids is None or node_ids.shape == (rows,)):
        found = expand_rows(as_ids("indptr", indptr), output_size)  # one launch, where torch takes five
        return found.to(dtype) if node_ids is None else node_ids.to(indptr.device, dtype).index_select(0, found)
    if node_ids is None:
        return torch.repeat_interleave(indptr.diff(), output_size=output_size).to(dtype)
    return node_ids.to(indptr.device, dtype).repeat_interleave(indptr.diff(), output_size=output_size)


def index_select_csc(indptr: Tensor, values: Tensor, nodes: Tensor, output_size: int | None) -> tuple[Tensor, Tensor]:
    """The columns `nodes` of a CSC whose entries are `values`, (edges,), as a new indptr and new values."""
    begins = index_select(indptr[:-1], nodes)
    degrees = index_select(indptr[1:], nodes) - begins
    offsets = torch.nn.functional.pad(degrees.cumsum(0), (1, 0))
    shifts = (begins - offsets[:-1]).repeat_interleave(degrees, output_size=output_size)
    entries = shifts + torch.arange(len(shifts), device=shifts.device)
    return offsets.to(indptr.dtype), index_select(values, entries)


def set_max_uva_threads(count: int) -> None:
    """Ignores a hint about the size of stock's kernels. Ours are sized by the work."""


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "expand_indptr": expand_indptr,
    "fused_csc_sampling_graph": csc_graph.CscGraph,
    "gpu_cache": RowCache,
    "index_select": index_select,
    "index_select_csc": index_select_csc,
    "isin": isin,
    "load_from_shared_memory": csc_graph.load_from_shared_memory,
    "set_max_uva_threads": set_max_uva_threads,
    "set_seed": keys.seed,
    "unique_and_compact": unique_and_compact,
}
