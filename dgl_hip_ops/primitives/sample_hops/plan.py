"""Lays out the jobs and the workspace of sample_hops.cu, for the most that a batch could sample."""

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from dgl_hip_ops.primitives.common.id_table import IdTable, id_table
from dgl_hip_ops.primitives.common.launching import ceil_div, integers
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, SubgraphRule
from dgl_hip_ops.runtime import Driver, Program

# Every kernel visits every position, so past this many, going hop by hop is faster.
MAX_POSITIONS = 1 << 26


class Job(NamedTuple):
    """The fields of the kernel's Job that the layout decides."""

    stride: int
    first_position: int
    first_tile: int
    tile_size: int
    first_tile_of_type: int


class HopSchedule(NamedTuple):
    jobs: list[Job]
    job_of_tile: list[int]
    first_tiles: list[int]  # of each hop, and then the number of tiles
    node_capacities: list[int]
    key_counts: list[int]  # by type, how many different nodes there can be
    table: IdTable
    stores_picks: bool
    # Where the table, the nodes, their owners, the entries, the slots and the tiles' counts start in the workspace,
    # and its size, all in u64. The report for the host comes before them.
    offsets: list[int]


def _stride(max_degree: int, fanout: int, replace: bool) -> int:
    """The most picks that a row can have."""
    if fanout < 0 or not max_degree:
        return max_degree
    return fanout if replace else min(fanout, max_degree)


def _expected(
    graph: Relations, seeds: Sequence[int], limits: Sequence[int], rule: HopRule, jobs: Sequence[Job]
) -> tuple[float, float, float]:
    """The rows, the positions and the picks of all jobs, if each node had its relation's mean degree."""
    hops, nodes = len(jobs) // len(graph.indptr), list(map(float, seeds))
    rows = positions = picks = 0.0
    for hop in range(hops):
        found = [0.0] * len(nodes)
        for relation, (source, destination) in enumerate(zip(graph.src_type, graph.dst_type, strict=True)):
            stride = jobs[relation * hops + hop].stride
            degree = graph.num_edges[relation] / max(graph.num_nodes[destination], 1)
            rows, positions = rows + nodes[destination], positions + nodes[destination] * stride
            found[source] += nodes[destination] * min(stride, degree * stride if rule.replace else degree)
        picks += sum(found)
        nodes = [old + min(new, max(limit - old, 0)) for old, new, limit in zip(nodes, found, limits, strict=True)]
    return rows, positions, picks


def lay_out(
    driver: Driver, graph: Relations, seed_capacities: Sequence[int], rule: HopRule, subgraph: SubgraphRule | None
) -> HopSchedule | None:
    """Plans for at most that many seeds a type. None if the worst case is too large, or too far from the usual one."""
    is_disjoint = subgraph is not None and bool(subgraph.first_owners)
    copies = sum(seed_capacities) if is_disjoint else 1  # of the graph
    limits = [copies * count for count in graph.num_nodes]
    relations, step = range(len(graph.indptr)), driver.tuning.hop_tile_step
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
            found[graph.src_type[r]] += min(sizes[r], copies * graph.indices[r].shape[0])
        # Repeated seeds each keep a number, so a type can have more nodes than the graph has.
        caps = (seeds + limit for seeds, limit in zip(seed_capacities, limits, strict=True))
        nodes = [min(old + new, cap) for old, new, cap in zip(nodes, found, caps, strict=True)]
        rows = list(map(min, found, limits)) if subgraph else nodes

    tuning, by_number = driver.tuning, [jobs[job] for job in sorted(jobs)]
    usual_rows, usual_positions, usual_picks = _expected(graph, seed_capacities, limits, rule, by_number)
    is_dense = positions <= max(tuning.hop_free_positions, tuning.hop_stored_waste * usual_picks)
    stores_picks = is_dense or any(weights is not None for weights in rule.weights)
    stored = positions * stores_picks
    reserved = max(usual_positions, sum(nodes), stored)
    if sum(nodes) > MAX_POSITIONS or reserved > max(
        tuning.hop_free_positions, tuning.hop_waste * (usual_rows + usual_picks)
    ):
        return None

    tiles, id_bytes = len(job_of_tile), graph.indptr[0].element_size()
    table, report = id_table(driver.tuning, sum(nodes), sum(limits)), 1 + (hops + 1) * len(limits) + len(jobs)
    node_bytes = sum(nodes) * id_bytes
    region_bytes = (8 * table.words, node_bytes, node_bytes * is_disjoint, stored * id_bytes, stored * 4, tiles * 8)
    offsets = list(itertools.accumulate((ceil_div(size, 8) for size in region_bytes), initial=report))
    return HopSchedule(by_number, job_of_tile, [*first_tiles, tiles], nodes, limits, table, stores_picks, offsets)


def _time_fields(graph: Relations, relation: int, fanout: int, subgraph: SubgraphRule | None) -> dict[str, object]:
    if subgraph is None:
        return {}
    return {
        "times": subgraph.times[relation],
        "timed_columns": graph.indices[relation] if subgraph.times_by_source else None,
        "most_in_window": fanout if subgraph.latest else -1,
    }


def _shared_fields(program: Program, graph: Relations) -> dict[int, dict[str, object]]:
    """By relation, the fields of a Job that say where it lies in a shared CSC."""
    first_ids = graph.first_ids()
    return {
        relation: {
            "entry_types": integers(program, graph.entry_types),
            "row_offset": first_ids[node_type],
            "column_offset": first_ids[graph.src_type[relation]],
            "starts_row": relation == relations[0],
            "next_relation": following,
        }
        for node_type, relations in graph.by_destination().items()
        for relation, following in itertools.pairwise([*relations, -1])
    }


def pack(
    program: Program, graph: Relations, rule: HopRule, subgraph: SubgraphRule | None, layout: HopSchedule
) -> list[bytes]:
    """The kernel's Plan, and the tables that follow it."""
    hops = len(layout.first_tiles) - 1
    table_at, nodes_at, owners_at, entries_at, slots_at, tile_counts_at, _ = layout.offsets
    plan = program.Plan(
        hops=hops,
        types=len(graph.num_nodes),
        relations=len(graph.indptr),
        replace=rule.replace,
        expand_once=subgraph is not None,
        disjoint=subgraph is not None and bool(subgraph.first_owners),
        slots=layout.table.slots,
        hashed=layout.table.hashed,
        table_at=table_at,
        nodes_at=nodes_at,
        owners_at=owners_at,
        entries_at=entries_at,
        slots_at=slots_at,
        tile_counts_at=tile_counts_at,
        tiles=len(layout.job_of_tile),
    )
    first_keys, first_nodes = (
        itertools.accumulate(sizes, initial=0) for sizes in (layout.key_counts, layout.node_capacities)
    )
    node_types = [
        program.NodeType(first_key=first_key, first_node=first_node, limit=limit)
        for first_key, first_node, limit in zip(first_keys, first_nodes, graph.num_nodes, strict=False)
    ]
    shared = _shared_fields(program, graph)
    jobs = [
        program.Job(
            indptr=graph.indptr[relation],
            edge_ids=graph.edge_ids[relation],
            indices=integers(program, graph.indices[relation]),
            weights=rule.weights[relation],
            relation=relation,
            hop=hop,
            row_type=graph.dst_type[relation],
            col_type=graph.src_type[relation],
            fanout=fanout,
            **job._asdict(),
            **shared[relation],
            **_time_fields(graph, relation, fanout, subgraph),
        )
        for (relation, hop), fanout, job in zip(
            itertools.product(range(len(graph.indptr)), range(hops)), rule.fanouts, layout.jobs, strict=True
        )
    ]
    return [plan, *node_types, *jobs, struct.pack(f"{len(layout.job_of_tile)}q", *layout.job_of_tile)]
