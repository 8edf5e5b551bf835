"""What the multi-hop sampler takes and gives. A job is one relation in one hop, numbered relation * hops + hop."""

import itertools
from typing import NamedTuple

from torch import Tensor


class Relations(NamedTuple):
    """A graph as the sampler follows it, from destinations to sources. All lists but the last are by relation.

    A sample's ids have the type of the indptr, which the indices need not have.
    """

    indptr: list[Tensor]  # of the CSC
    indices: list[Tensor]
    edge_ids: list[Tensor | None]
    num_edges: list[int]  # an estimate will do
    max_degree: list[int]
    src_type: list[int]
    dst_type: list[int]
    num_nodes: list[int]  # by node type
    # For `sample_hops`, all relations may have the same arrays, which then number the nodes of all types together.
    # This is the relation of each entry there, and ascends within each row.
    entry_types: Tensor | None = None

    def first_ids(self) -> list[int]:
        """By node type, the id that the arrays give its first node."""
        return list(itertools.accumulate([0 if self.entry_types is None else n for n in self.num_nodes], initial=0))

    def by_destination(self) -> dict[int, list[int]]:
        """The relations into each node type that has any, ascending."""
        return {t: [at for at, end in enumerate(self.dst_type) if end == t] for t in set(self.dst_type)}


class HopRule(NamedTuple):
    fanouts: list[int]  # by job
    replace: bool
    weights: list[Tensor | None]  # by relation
    excluded: list[Tensor | None]  # edge ids by relation, removed after the pick
    seed: int
    first_call: int  # each hop takes the key of one call


class SubgraphRule(NamedTuple):
    """What a sample that expands each node once may ask for besides. Times need a disjoint sample."""

    first_owners: list[int]  # by type, the number of its first seed among all; empty unless the sample is disjoint
    seed_times: Tensor | None  # int64, in the order of those numbers
    times: list[Tensor | None]  # by relation, int64 for each entry or source; each row must ascend in time
    times_by_source: bool
    latest: bool  # a row offers only as many of its latest entries as the fanout


class Sample(NamedTuple):
    """The sampled hops. Each type's nodes are numbered by first appearance, so a hop's are a prefix of the next's."""

    nodes: list[Tensor]  # by type
    node_counts: Tensor  # (hops + 1, types) on the host, the seeds first
    rows: list[Tensor]  # by job: an indptr
    cols: list[Tensor]
    edge_ids: list[Tensor]
    earlier_nodes: list[Tensor]  # copies of those prefixes, by type from the last hop to the seeds


class Subgraph(NamedTuple):
    """The sampled hops as one graph. Nodes are numbered by first appearance, and edges ascend by destination."""

    nodes: list[Tensor]  # by type
    owners: list[Tensor]  # by type, the seed that each node was found from; none unless the sample is disjoint
    src: list[Tensor]  # by relation
    dst: list[Tensor]
    edge_ids: list[Tensor]
    counts: Tensor  # on the host: the nodes so far, as (hops + 1, types), and then the edges of each job
