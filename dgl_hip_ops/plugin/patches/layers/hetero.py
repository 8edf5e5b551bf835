"""Sums the results of the relations of a HeteroGraphConv."""

from typing import Any

from dgl_hip_ops.patching import FAST_PATH, edits
from dgl_hip_ops.primitives.common.library import is_dense


def _can_be_added(results: list[Any]) -> bool:
    """Whether additions give the results' sum in no more launches. In half precision they round more."""
    first = results[0]
    if len(results) not in (2, 3) or not all(map(is_dense, results)) or first.is_cpu or not first.is_floating_point():
        return False
    is_alike = all([(x.shape, x.dtype) == (first.shape, first.dtype) and x.is_contiguous() for x in results])
    return is_alike and first.element_size() >= 4


edits(
    FAST_PATH,
    "dgl.nn.pytorch.hetero:_agg_func",
    "Adds up the results of two or three of HeteroGraphConv's relations. DGL first copies them into one stack.",
    {
        "stacked = th.stack(inputs, dim=0)": "adds = fn is _sum_reduce_func and _can_be_added(inputs)",
        "fn(stacked, dim=0)": "sum(inputs[1:], inputs[0]) if adds else fn(th.stack(inputs, dim=0), dim=0)",
    },
    _can_be_added=_can_be_added,
)
