"""Random walks. They check what they read, and leave it to the caller to wait for the verdict."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import EDGES, skewed_csr, skewed_ids
from dgl_hip_ops.primitives.common.library import register
from dgl_hip_ops.primitives.lookup import ascending_example
from dgl_hip_ops.primitives.random_walk import launch, reference
from dgl_hip_ops.primitives.random_walk.arguments import Relations, Traces, Walks, new_traces


def _examples() -> Iterator[tuple[Any, ...]]:
    indptr, indices, edge_ids, *_ = skewed_csr()
    relations = Relations([indptr] * 2, [indices] * 2, [edge_ids] * 2, [torch.randint(3, (EDGES,)).float(), None])
    for count in (100, 5):  # with the sums stored, and without
        yield Walks(skewed_ids(count), 4, True, 7), relations, [0, 1, 0, 1], torch.full((4,), 0.1).double()


@register(fake=new_traces, examples=_examples, replayable=False)
def random_walk(walks: Walks, relations: Relations, metapath: list[int], stops: Tensor | None, /) -> Traces:
    """Walks at random from each start. Step i is along relation metapath[i], and the first is along relation 0.

    `stops` is (length,) in float64: the chance that a walk ends before each step.
    """
    return backend(walks.starts.device, launch.random_walk, reference.random_walk)(walks, relations, metapath, stops)


def _node2vec_examples() -> Iterator[tuple[Any, ...]]:
    indptr, indices, edge_ids, *_ = ascending_example()
    for weights in (None, torch.randint(3, (EDGES,)).float()):
        yield Walks(skewed_ids(100), 3, True, 7), Relations([indptr], [indices], [edge_ids], [weights]), [1, 0.5, 0.25]


@register(fake=new_traces, examples=_node2vec_examples, replayable=False)
def node2vec_walk(walks: Walks, relation: Relations, biases: list[float], /) -> Traces:
    """Walks on one square relation whose rows ascend.

    An edge's weight is multiplied by biases[0] if it leads back to the previous node, by biases[1] if it leads to a
    node with an edge to that one, and otherwise by biases[2]. The largest must be 1.
    """
    return backend(walks.starts.device, launch.node2vec_walk, reference.node2vec_walk)(walks, relation, biases)
