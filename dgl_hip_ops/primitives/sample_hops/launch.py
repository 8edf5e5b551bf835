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
from dgl_hip_ops.primitives.sample_hops.arguments import HopRule, Relations, Sample, Subgraph, SubgraphRule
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


def _make_plan(
    driver: runtime.Driver, graph: Relations, capacities: list[int], rule: HopRule, subgraph: SubgraphRule | None
) -> _Plan | None:
    hops, device = len(rule.fanouts) // len(graph.indptr), graph.indptr[0].device
    weighted = [
        (given, fanout) for job, fanout in enumerate(rule.fanouts) if (given := rule.weights[job // hops]) is not None
    ]
    weight_types = {C_TYPES[weights.dtype] for weights, _ in weighted}
    if len(weight_types) > 1 or not all(itertools.starmap(kernels_take, weighted)):
        return None
    if (layout := plan.lay_out(driver, graph, capacities, rule, subgraph)) is None:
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
    on_device = upload(plan.pack(program, graph, rule, subgraph, layout), device)
    return _Plan(program, layout, Shared(on_device, device), bool(weighted))


def _plan_for(
    driver: runtime.Driver, graph: Relations, seeds: list[Tensor | None], rule: HopRule, subgraph: SubgraphRule | None
) -> _Plan | None:
    capacities = [0 if ids is None else _capacity(ids.shape[0]) for ids in seeds]
    times = subgraph.times if subgraph else ()
    arrays = (*graph.indptr, *graph.indices, *graph.edge_ids, graph.entry_types, *rule.weights, *times)
    sizes = (*graph.max_degree, *graph.src_type, *graph.dst_type, *graph.num_nodes, *capacities, *rule.fanouts)
    addresses = tuple([None if array is None else (array.data_ptr(), array.dtype, array.numel()) for array in arrays])
    options = subgraph and (bool(subgraph.first_owners), subgraph.times_by_source, subgraph.latest)
    key = (driver, addresses, len(seeds), sizes, rule.replace, options)
    plans: dict[object, _Plan | None] = _plans.setdefault(graph.indptr[0], {})
    try:
        return plans[key]
    except KeyError:
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        made = plans[key] = _make_plan(driver, graph, capacities, rule, subgraph)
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
    nodes = [new(count) for hop in range(hops, -1, -1) for count in counts[hop * types : (hop + 1) * types]]
    edge_ids = list(map(new, edge_counts))
    rows, cols = edge_ids.copy(), edge_ids.copy()
    for hop in range(hops):
        sizes = [counts[hop * types + node_type] + 1 for node_type in graph.dst_type] + edge_counts[hop::hops]
        parts = list(map(new, sizes)) if relations <= max_apart else new(sum(sizes)).split_with_sizes(sizes)
        rows[hop::hops], cols[hop::hops] = parts[:relations], parts[relations:]
    return nodes, rows, cols, edge_ids


class _Picked(NamedTuple):
    """A sample that lies in its workspace."""

    plan: _Plan
    args: bytes
    held: tuple[Tensor | None, ...]  # what `args` points to
    report: Tensor  # on the host: 0, and then `counts`
    counts: list[int]

    def emit(self, outputs: list[int]) -> None:
        """Writes the sample to those addresses. That runs while the caller goes on."""
        program, tiles = self.plan.program, self.plan.layout.first_tiles[-1]
        for first in range(0, len(outputs), OUTPUTS):
            count = min(len(outputs) - first, OUTPUTS)
            addresses = struct.pack(f"{count}Q", *outputs[first : first + count]).ljust(8 * OUTPUTS)
            args = program.EmitArgs(sample=self.args, first_output=first, num_outputs=count)
            program.launch("emit", tiles, args + addresses)


def _pick(
    graph: Relations, seeds: list[Tensor | None], rule: HopRule, subgraph: SubgraphRule | None = None
) -> _Picked | None:
    """Picks all hops with one wait. None for no layout, weights that the kernels refuse, or a bad value or bound."""
    indptr = graph.indptr[0]
    driver = runtime.driver(indptr.device)
    if (found := _plan_for(driver, graph, seeds, rule, subgraph)) is None:
        return None
    program, layout, on_device = found.program, found.layout, found.on_device.get()
    launch, (report_size, cleared, *_, size) = program.launch, layout.offsets
    memory, excluded = indptr.new_empty(size, dtype=torch.int64), _exclusion(graph, rule.excluded)
    first_owners, seed_times = (subgraph.first_owners, subgraph.seed_times) if subgraph else ([], None)
    for first, end in itertools.pairwise(layout.first_tiles):
        args = program.HopArgs(
            plan=on_device,
            memory=memory,
            first_tile=first,
            seed=rule.seed,
            first_call=rule.first_call,
            excluded=excluded,
            num_excluded=0 if excluded is None else excluded.shape[0],
            seed_times=seed_times,
        )
        if first == 0:
            launch("clear", program.blocks_for(min(cleared, driver.properties.resident_threads)), args)
            for node_type, ids in enumerate(seeds):
                if ids is not None and (count := ids.shape[0]):
                    owner = first_owners[node_type] if first_owners else 0
                    of_type = program.SeedArgs(
                        plan=on_device, memory=memory, seeds=ids, type=node_type, count=count, first_owner=owner
                    )
                    launch("insert_seeds", program.blocks_for(count), of_type)
        if found.has_weights:
            launch("pick_by_weight", end - first, args)
        launch("pick", end - first, args)
        launch("count", end - first, args)
        if end == layout.first_tiles[-1]:
            report = memory[:report_size].cpu()  # the counts are final, so the host goes on while `number` runs
        launch("number", end - first, args)

    is_bad, *counts = report.tolist()
    return None if is_bad else _Picked(found, args, (memory, excluded), report, counts)


def sample_hops(graph: Relations, seeds: list[Tensor | None], rule: HopRule) -> Sample | None:
    """Samples all hops with one wait, or gives None where the reference must."""
    if (picked := _pick(graph, seeds, rule)) is None:
        return None
    types, hops = len(seeds), len(rule.fanouts) // len(graph.indptr)
    max_apart = runtime.driver(graph.indptr[0].device).tuning.hop_relations_apart
    nodes, rows, cols, edge_ids = _allocate(graph, rule, picked.counts, max_apart)
    picked.emit([ids.data_ptr() for ids in itertools.chain(*zip(cols, edge_ids, rows, strict=True), nodes)])
    node_counts = picked.report.as_strided((hops + 1, types), (types, 1), 1)
    return Sample(nodes[:types], node_counts, rows, cols, edge_ids, nodes[types:])


def sample_subgraph(
    graph: Relations, seeds: list[Tensor | None], rule: HopRule, subgraph: SubgraphRule
) -> Subgraph | None:
    """Samples all hops with one wait, or gives None where the reference must."""
    if (picked := _pick(graph, seeds, rule, subgraph)) is None:
        return None
    new, id_bytes = graph.indptr[0].new_empty, graph.indptr[0].element_size()
    types, hops = len(seeds), len(rule.fanouts) // len(graph.indptr)
    node_counts = picked.counts[hops * types : (hops + 1) * types]
    nodes, owners = list(map(new, node_counts)), list(map(new, node_counts if subgraph.first_owners else ()))
    edges, outputs = [], []
    for first in range((hops + 1) * types, len(picked.counts), hops):  # a relation's hops lie end to end
        *starts, total = itertools.accumulate(picked.counts[first : first + hops], initial=0)
        edges.append(arrays := (new(total), new(total), new(total)))
        addresses = [ids.data_ptr() for ids in arrays]
        outputs += [address + start * id_bytes for start in starts for address in addresses]
    picked.emit(outputs + [ids.data_ptr() for ids in nodes + owners])
    src, edge_ids, dst = map(list, zip(*edges, strict=True))
    return Subgraph(nodes, owners, src, dst, edge_ids, picked.report[1:])
