"""Launches sample_hops.cu."""

import itertools
import struct
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common.launching import C_TYPES, ceil_div, upload
from dgl_hip_ops.primitives.sample_hops import plan
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, Sample
from dgl_hip_ops.primitives.sample_weighted import kernels_take
from dgl_hip_ops.runtime.streams import Shared

_MAX_PLANS = 64
OUTPUTS = 96  # the addresses that one launch of `emit` takes


class _Plan(NamedTuple):
    program: runtime.Program
    layout: plan.HopSchedule
    on_device: Shared[Tensor]
    has_weights: bool


# A plan holds addresses and sizes, never values, so it serves any call that has the same ones. They are kept
# under a graph's first indptr, and are freed with it.
_plans = WeakIdKeyDictionary()


def _capacity(count: int) -> int:
    """The count rounded up by at most a quarter, so that batches of varying size share a few plans."""
    step = 1 << max(count.bit_length() - 3, 5)
    return ceil_div(count, step) * step


def _make_plan(driver: runtime.Driver, graph: Relations, capacities: list[int], rule: HopRule) -> _Plan | None:
    hops, device = len(rule.fanouts) // len(graph.indptr), graph.indptr[0].device
    weighted = [
        (given, fanout) for job, fanout in enumerate(rule.fanouts) if (given := rule.weights[job // hops]) is not None
    ]
    weight_types = {C_TYPES[weights.dtype] for weights, _ in weighted}
    if len(weight_types) > 1 or not all(itertools.starmap(kernels_take, weighted)):
        return None
    if (layout := plan.lay_out(driver, graph, capacities, rule)) is None:
        return None
    index_t, weight_t = C_TYPES[graph.indptr[0].dtype], min(weight_types, default="float")
    program = driver.program(
        "sample_hops",
        index_t=index_t,
        table_key_t=layout.table.key_type,
        weight_t=weight_t,
        STORES_PICKS=int(layout.stores_picks),
        OUTPUTS=OUTPUTS,
    )
    return _Plan(
        program, layout, Shared(upload(plan.pack(program, graph, rule, layout), device), device), bool(weighted)
    )


def _plan_for(driver: runtime.Driver, graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> _Plan | None:
    capacities = [0 if ids is None else _capacity(ids.shape[0]) for ids in seeds]
    arrays = (*graph.indptr, *graph.indices, *graph.edge_ids, *rule.weights)
    sizes = (*graph.max_degree, *graph.src_type, *graph.dst_type, *graph.num_nodes, *capacities, *rule.fanouts)
    addresses = tuple([None if array is None else (array.data_ptr(), array.dtype, array.numel()) for array in arrays])
    key = (driver, addresses, len(seeds), sizes, rule.replace, rule.expand_once)
    plans: dict[object, _Plan | None] = _plans.setdefault(graph.indptr[0], {})
    try:
        return plans[key]
    except KeyError:
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        made = plans[key] = _make_plan(driver, graph, capacities, rule)
        return made


def _exclusion(graph: Relations, excluded: list[Tensor | None]) -> Tensor | None:
    """The excluded edges as the kernel's sorted keys. Clamping keeps ids out of range from meeting real ones."""
    count = len(excluded)
    parts = [
        ids.long() if count == 1 else ids.long().clamp(-1, graph.indices[relation].shape[0]) * count + relation
        for relation, ids in enumerate(excluded)
        if ids is not None
    ]
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).sort().values if parts else None


def _allocate(graph: Relations, rule: HopRule, counts: list[int], max_apart: int) -> tuple[list[Tensor], ...]:
    """Allocates the nodes, last hop first, and each job's rows, columns and edge ids, for the reported counts.

    A caller may keep any of them without the others. Only the structure of a hop of many relations is one buffer.
    """
    new, relations, types, jobs = graph.indptr[0].new_empty, len(graph.indptr), len(graph.num_nodes), len(rule.fanouts)
    hops, edge_counts = jobs // relations, counts[-jobs:]
    kept = range(hops, hops - 1 if rule.expand_once else -1, -1)
    nodes = [new(count) for hop in kept for count in counts[hop * types : (hop + 1) * types]]
    edge_ids = list(map(new, edge_counts))
    if rule.expand_once:
        return nodes, list(map(new, edge_counts)), list(map(new, edge_counts)), edge_ids
    rows, cols = edge_ids.copy(), edge_ids.copy()
    for hop in range(hops):
        sizes = [counts[hop * types + node_type] + 1 for node_type in graph.dst_type] + edge_counts[hop::hops]
        parts = list(map(new, sizes)) if relations <= max_apart else new(sum(sizes)).split_with_sizes(sizes)
        rows[hop::hops], cols[hop::hops] = parts[:relations], parts[relations:]
    return nodes, rows, cols, edge_ids


def sample_hops(graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> Sample | None:
    """Samples all hops with one wait. None for no layout, weights that the kernels refuse, or a bad value or bound."""
    indptr = graph.indptr[0]
    driver = runtime.driver(indptr.device)
    if (found := _plan_for(driver, graph, seeds, rule)) is None:
        return None
    program, layout, on_device = found.program, found.layout, found.on_device.get()
    launch, (report_size, cleared, *_, size) = program.launch, layout.offsets
    memory, excluded = indptr.new_empty(size, dtype=torch.int64), _exclusion(graph, rule.excluded)
    for first, end in itertools.pairwise(layout.first_tiles):
        args = program.HopArgs(
            plan=on_device,
            memory=memory,
            first_tile=first,
            seed=rule.seed,
            first_call=rule.first_call,
            excluded=excluded,
            num_excluded=0 if excluded is None else excluded.shape[0],
        )
        if first == 0:
            launch("clear", program.blocks_for(min(cleared, driver.properties.resident_threads)), args)
            for node_type, ids in enumerate(seeds):
                if ids is not None and (count := ids.shape[0]):
                    of_type = program.SeedArgs(plan=on_device, memory=memory, seeds=ids, type=node_type, count=count)
                    launch("insert_seeds", program.blocks_for(count), of_type)
        if found.has_weights:
            launch("pick_by_weight", end - first, args)
        launch("pick", end - first, args)
        launch("count", end - first, args)
        if end == layout.first_tiles[-1]:
            report = memory[:report_size].cpu()  # the counts are final, so the host goes on while `number` runs
        launch("number", end - first, args)

    is_bad, *counts = report.tolist()
    if is_bad:
        return None
    types, hops = len(seeds), len(layout.first_tiles) - 1
    nodes, rows, cols, edge_ids = _allocate(graph, rule, counts, driver.tuning.hop_relations_apart)
    outputs = [ids.data_ptr() for ids in itertools.chain(*zip(cols, edge_ids, rows, strict=True), nodes)]
    for first in range(0, len(outputs), OUTPUTS):  # it runs while the caller builds its blocks
        count = min(len(outputs) - first, OUTPUTS)
        addresses = struct.pack(f"{count}Q", *outputs[first : first + count]).ljust(8 * OUTPUTS)
        launch("emit", end, program.EmitArgs(sample=args, first_output=first, num_outputs=count) + addresses)
    return Sample(
        nodes[:types], report.as_strided((hops + 1, types), (types, 1), 1), rows, cols, edge_ids, nodes[types:]
    )
