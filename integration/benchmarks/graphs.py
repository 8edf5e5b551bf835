"""Synthetic graphs with the sizes and skew of well-known ones."""

import functools
from typing import NamedTuple

import dgl
import torch


class Shape(NamedTuple):
    nodes: int
    edges: int
    spread: float  # of the logarithm of the degrees
    hub: int  # the largest expected degree


SHAPES = {
    "tiny": Shape(300, 4000, 1.2, 200),
    "cora": Shape(2708, 13_264, 0.8, 168),
    "small": Shape(12_000, 60_000, 0, 5),
    "arxiv/64": Shape(20_000, 36_000, 1.2, 200),
    "arxiv": Shape(169_343, 2_315_598, 1.2, 13_161),
    "reddit/16": Shape(232_965, 7_163_494, 1.2, 1354),
    "reddit": Shape(232_965, 114_615_892, 1.2, 21_657),
    "products": Shape(2_449_029, 123_718_280, 1.2, 17_481),
    "mesh/8": Shape(125_000, 750_000, 0, 6),
    "mesh": Shape(1_000_000, 6_000_000, 0, 6),
    "hub": Shape(500_000, 6_000_000, 1.2, 1_000_000),
}


def molecules(count):
    """A batch on the host, of graphs with 10 to 39 nodes."""
    sizes = torch.randint(10, 40, (count,))
    parts = [torch.cat([torch.randint(n, (2, 2 * n + 4)), torch.arange(n).expand(2, n)], 1) for n in sizes.tolist()]
    g = dgl.graph(
        tuple(torch.cat([part + first for part, first in zip(parts, sizes.cumsum(0) - sizes, strict=True)], 1))
    )
    g.set_batch_num_nodes(sizes)
    g.set_batch_num_edges(3 * sizes + 4)
    return g


def with_two_types(g):
    """The edges of `g`, dealt to the four relations between two types that each have all its nodes."""
    parts = zip(*(ids.chunk(4) for ids in g.edges()), strict=True)
    return dgl.heterograph({(s, s + d, d): next(parts) for s in "ab" for d in "ab"}, dict.fromkeys("ab", g.num_nodes()))


@functools.lru_cache(maxsize=1)
def graph(name, device):
    """Both ends of each edge are drawn in proportion to log-normal weights."""
    if name == "molecules":
        return molecules(128).to(device)
    nodes, edges, spread, hub = SHAPES[name]
    draw = torch.Generator(device).manual_seed(0)
    weights = torch.empty(nodes, dtype=torch.float64, device=device).normal_(generator=draw).mul_(spread).exp_()
    weights.mul_(edges / weights.sum()).clamp_(max=hub)[nodes // 2] = hub
    bounds = weights.cumsum(0)[:-1] / weights.sum()
    ends = [
        torch.bucketize(torch.rand(edges, generator=draw, dtype=torch.float64, device=device), bounds) for _ in range(2)
    ]
    g = dgl.graph(tuple(ends), num_nodes=nodes)
    g.create_formats_()
    return g
