"""Lays out the jobs and the workspace of sample_hops.cu, for the most that a batch could sample."""

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from dgl_hip_ops.operators.common.id_table import IdTable, id_table
from dgl_hip_ops.operators.common.launching import ceil_div
from dgl_hip_ops.operators.sample_hops.arguments import HopRule, Relations
from dgl_hip_ops.runtime import Driver, Program

# A position takes 8 to 12 bytes. Past this the worst case is too far from the usual one to reserve.
MAX_POSITIONS = 1 << 26


class Job(NamedTuple):
    """The fields of the kernel's Job that the layout decides."""

    stride: int
    first_position: int
    first_tile: int
    tile_size: int
    first_tile_of_type: int


class Layout(NamedTuple):
    jobs: list[Job]
    job_of_tile: list[int]
    first_tiles: list[int]  # of each hop, and then the number of tiles
    node_capacities: list[int]
    table: IdTable
    # Where the table, the nodes, the entries, the slots and the tiles' counts start in the workspace, and its
    # size, all in u64. The report for the host comes before them.
    offsets: list[int]


def _stride(max_degree: int, fanout: int, replace: bool) -> int:
    """The most picks that a row can have."""
    if fanout < 0 or not max_degree:
        return max_degree
    return fanout if replace else min(fanout, max_degree)


def lay_out(driver: Driver, graph: Relations, seed_capacities: Sequence[int], rule: HopRule) -> Layout | None:
    """For at most that many seeds of each type. None if the worst case is too large."""
    relations, limits, step = range(len(graph.indptr)), graph.num_nodes, driver.tuning.hop_tile_step
    hops, max_tiles = (
        len(rule.fanouts) // len(relations),
        driver.properties.resident_threads // driver.tuning.threads_a_hop_tile,
    )
    nodes = rows = list(seed_capacities)
    jobs: dict[int, Job] = {}
    job_of_tile: list[int] = []
    first_tiles, positions = [], 0
    for hop in range(hops):
        first_tiles.append(len(job_of_tile))
        strides = [_stride(graph.max_degree[r], rule.fanouts[r * hops + hop], rule.replace) for r in relations]
        sizes = [rows[graph.dst_type[r]] * strides[r] for r in relations]
        if positions + sum(sizes) > MAX_POSITIONS:
            return None
        tile_size = step * max(ceil_div(sum(sizes), step * max_tiles), 1)
        found = [0] * len(limits)
        first_tile_of_type: dict[int, int] = {}
        for r in sorted(relations, key=graph.src_type.__getitem__):
            of_type = first_tile_of_type.setdefault(graph.src_type[r], len(job_of_tile))
            jobs[r * hops + hop] = Job(strides[r], positions, len(job_of_tile), tile_size, of_type)
            job_of_tile += [r * hops + hop] * max(ceil_div(sizes[r], tile_size), 1)
            positions += sizes[r]
            found[graph.src_type[r]] += sizes[r]
        # Repeated seeds each keep a number, so a type can have more nodes than the graph has.
        caps = (seeds + limit for seeds, limit in zip(seed_capacities, limits, strict=True))
        nodes = [min(old + new, cap) for old, new, cap in zip(nodes, found, caps, strict=True)]
        rows = list(map(min, found, limits)) if rule.expand_once else nodes
    if sum(nodes) > MAX_POSITIONS:
        return None

    tiles, id_bytes = len(job_of_tile), graph.indptr[0].element_size()
    table, report = id_table(driver.tuning, sum(nodes), sum(limits)), 1 + (hops + 1) * len(limits) + len(jobs)
    region_bytes = (8 * table.words, sum(nodes) * id_bytes, positions * id_bytes, positions * 4, tiles * 8)
    offsets = list(itertools.accumulate((ceil_div(size, 8) for size in region_bytes), initial=report))
    return Layout([jobs[job] for job in sorted(jobs)], job_of_tile, [*first_tiles, tiles], nodes, table, offsets)


def pack(program: Program, graph: Relations, rule: HopRule, layout: Layout) -> list[bytes]:
    """The kernel's Plan, and the tables that follow it."""
    hops, (table_at, nodes_at, entries_at, slots_at, tile_counts_at, _) = len(layout.first_tiles) - 1, layout.offsets
    plan = program.Plan(
        hops=hops,
        types=len(graph.num_nodes),
        relations=len(graph.indptr),
        replace=rule.replace,
        expand_once=rule.expand_once,
        slots=layout.table.slots,
        hashed=layout.table.hashed,
        table_at=table_at,
        nodes_at=nodes_at,
        entries_at=entries_at,
        slots_at=slots_at,
        tile_counts_at=tile_counts_at,
        tiles=len(layout.job_of_tile),
    )
    first_keys, first_nodes = (
        itertools.accumulate(sizes, initial=0) for sizes in (graph.num_nodes, layout.node_capacities)
    )
    node_types = [
        program.NodeType(first_key=first_key, first_node=first_node, limit=limit)
        for first_key, first_node, limit in zip(first_keys, first_nodes, graph.num_nodes, strict=False)
    ]
    jobs = [
        program.Job(
            indptr=graph.indptr[relation],
            indices=graph.indices[relation],
            edge_ids=graph.edge_ids[relation],
            weights=rule.weights[relation],
            relation=relation,
            hop=hop,
            row_type=graph.dst_type[relation],
            col_type=graph.src_type[relation],
            fanout=fanout,
            **job._asdict(),
        )
        for (relation, hop), fanout, job in zip(
            itertools.product(range(len(graph.indptr)), range(hops)), rule.fanouts, layout.jobs, strict=True
        )
    ]
    return [plan, *node_types, *jobs, struct.pack(f"{len(layout.job_of_tile)}q", *layout.job_of_tile)]
