"""What the multi-hop sampler takes and gives. A job is one relation in one hop, numbered relation * hops + hop."""

from typing import NamedTuple

from torch import Tensor


class Relations(NamedTuple):
    """A graph as the sampler follows it, from destinations to sources. All lists but the last are by relation."""

    indptr: list[Tensor]  # of the CSC
    indices: list[Tensor]
    edge_ids: list[Tensor | None]
    max_degree: list[int]
    src_type: list[int]
    dst_type: list[int]
    num_nodes: list[int]  # by node type


class HopRule(NamedTuple):
    fanouts: list[int]  # by job
    replace: bool
    expand_once: bool  # a hop starts from the nodes that the last one found, not from all so far
    weights: list[Tensor | None]  # by relation
    excluded: list[Tensor | None]  # edge ids by relation, removed after the pick
    seed: int
    first_call: int  # each hop takes the key of one call


class Sample(NamedTuple):
    """The sampled hops. Each type's nodes are numbered by first appearance, so a hop's are a prefix of the next's."""

    nodes: list[Tensor]  # by type
    node_counts: Tensor  # (hops + 1, types) on the host, the seeds first
    rows: list[Tensor]  # by job: an indptr; or, if each node is expanded once, the row of each edge
    cols: list[Tensor]
    edge_ids: list[Tensor]
    earlier_nodes: list[Tensor]  # copies of those prefixes, by type from the last hop to the seeds; none if expand_once
