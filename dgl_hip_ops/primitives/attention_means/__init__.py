"""Additive attention over short rows, which weighs the sources' own features. `fusion.summing_first` uses it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.attention_means import launch, reference
from dgl_hip_ops.primitives.attention_means.arguments import Attended, Gradients, Scored, new_gradients, new_results
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import NODES, skewed_graph
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.common.sparse import Formats

_EXAMPLE_EDGES = 300


def _examples() -> Iterator[tuple[Scored, Formats]]:
    for dtype, width, heads, id_dtype in ((torch.float32, 36, 3, torch.int64), (torch.bfloat16, 5, 2, torch.int32)):
        sources, destinations = torch.randn(2, NODES, width).to(dtype)
        scorers, factors = torch.randn(heads, 2, width) / width, torch.rand(_EXAMPLE_EDGES, heads, 1)
        yield Scored(sources, destinations, scorers, factors, 0.2), skewed_graph(id_dtype, _EXAMPLE_EDGES)


@register(fake=new_results, examples=_examples)
def attention_means(scored: Scored, graph: Formats, /) -> Attended:
    """For each destination and head, the mean of its sources' features, weighted by the attention and the factors.

    The graph needs its CSC. A long row is only slow. The features are at most `widest` wide.
    """
    return backend(scored.sources.device, launch.attention_means, reference.attention_means)(scored, graph)


def _gradient_examples() -> Iterator[tuple[Any, ...]]:
    for scored, graph in _examples():
        attended = reference.attention_means(scored, graph)
        yield torch.randn_like(attended.means), scored, attended, graph, True, None


@register(fake=lambda _, scored, __, *rest: new_gradients(scored, *rest[:2]), examples=_gradient_examples)
def attention_gradients(
    gradient: Tensor, scored: Scored, attended: Attended, graph: Formats, to_features: bool, real_rows: Tensor | None, /
) -> Gradients:
    """The gradients of `attention_means`, from that of its means. Those of the features come only if asked for.

    Given a 0-d `real_rows`, the later destinations are padding: they and their edges get any gradients, and give none.
    """
    run = backend(gradient.device, launch.attention_gradients, reference.attention_gradients)
    return run(gradient, scored, attended, graph, to_features, real_rows)
