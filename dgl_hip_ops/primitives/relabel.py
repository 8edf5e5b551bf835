"""Numbers ids by first appearance: the heart of to_block and of subgraphs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import BadValuesError, InputError
from dgl_hip_ops.primitives.common.backend import backend
from dgl_hip_ops.primitives.common.examples import NODES, skewed_ids
from dgl_hip_ops.primitives.common.id_table import MAX_IDS, id_table
from dgl_hip_ops.primitives.common.launching import C_TYPES, split_for_scan
from dgl_hip_ops.primitives.common.library import register, unknown_size
from dgl_hip_ops.primitives.validate import check_ranges

_REPORT_FIELDS = 3  # of the kernel's Report
_GROUPS_AN_ID = 16  # the reference fills a table of so many for each id sooner than it sorts them


class Labels(NamedTuple):
    nodes: Tensor  # the seeds, and then the other ids in order of first appearance
    ids: Tensor  # positions among `nodes`; of a repeated seed, the last
    targets: Tensor  # positions among the seeds, or -1


def _groups(ids: Tensor, limit: int) -> tuple[Tensor, int]:
    """A group for each of (n,) ids, shared by equal ones, and the number of groups. Bad ids may share one."""
    if limit > _GROUPS_AN_ID * len(ids):
        distinct, groups = ids.unique(return_inverse=True)
        return groups, len(distinct)
    return ids.clamp(-1, limit).add_(1), limit + 2


def _reference(seeds: Tensor, ids: Tensor, targets: Tensor, limit: int) -> tuple[Labels, int]:
    num_seeds, known = len(seeds), len(seeds) + len(ids)
    every = torch.cat([seeds, ids, targets]).long()
    if bool(((every[:known] < 0) | (every[:known] >= limit)).any()):
        raise BadValuesError
    group, count = _groups(every, limit)
    seed_groups, id_groups, target_groups = group.split_with_sizes([num_seeds, len(ids), len(targets)])
    position = torch.arange(known, device=seeds.device)
    label = position.new_full((count,), known).scatter_reduce_(0, group[:known], position, "amin")
    new = (label.index_select(0, id_groups) == position[num_seeds:]).nonzero().flatten()

    label.scatter_reduce_(0, seed_groups, position[:num_seeds], "amax")
    label.index_copy_(0, id_groups.index_select(0, new), position[num_seeds : num_seeds + len(new)])
    local_targets = label.index_select(0, target_groups)
    is_stray = local_targets >= num_seeds
    nodes, local_ids = torch.cat([seeds, ids.index_select(0, new)]), label.index_select(0, id_groups).to(ids.dtype)
    labels, strays = (
        Labels(nodes, local_ids, local_targets.masked_fill_(is_stray, -1).to(targets.dtype)),
        is_stray.nonzero(),
    )
    return labels, int(strays[0]) if len(strays) else -1


def _launch(seeds: Tensor, ids: Tensor, targets: Tensor, limit: int) -> tuple[Labels, int]:
    """Launches the numbering. Returns the labels, and the position of the first target that is no seed, or -1."""
    num_seeds, num_ids, num_targets = seeds.shape[0], ids.shape[0], targets.shape[0]
    if num_seeds + num_ids > MAX_IDS:
        raise InputError(f"at most {MAX_IDS} ids can be relabelled at once, but got {num_seeds + num_ids}")
    driver = runtime.driver(seeds.device)
    table = id_table(driver.tuning, num_seeds + num_ids, limit)
    program = driver.program("relabel", index_t=C_TYPES[seeds.dtype], table_key_t=table.key_type)
    parts, part = split_for_scan(driver, num_ids, 2 * program.block)

    report = seeds.new_full((_REPORT_FIELDS + table.words + parts // 2 + 1,), -1, dtype=torch.int64)
    out = Labels(seeds.new_empty(num_seeds + min(num_ids, limit)), torch.empty_like(ids), torch.empty_like(targets))
    args = program.RelabelArgs(
        report=report,
        slots=table.slots,
        hashed=table.hashed,
        table_words=table.words,
        seeds=seeds,
        ids=ids,
        targets=targets,
        num_seeds=num_seeds,
        num_ids=num_ids,
        num_targets=num_targets,
        limit=limit,
        part=part,
        nodes=out.nodes,
        local_ids=out.ids,
        local_targets=out.targets,
    )
    program.launch("claim_ids", program.blocks_for(num_seeds + num_ids), args)
    program.launch("count_firsts", parts, args)
    program.launch("number_firsts", parts, args)
    program.launch("read_labels", program.blocks_for(max(num_ids, num_targets)), args)

    num_nodes, bad_id, stray = report[:_REPORT_FIELDS].tolist()
    if bad_id >= 0:
        raise BadValuesError
    # A slice would keep room for every id alive.
    nodes = out.nodes if num_nodes == out.nodes.shape[0] else out.nodes[:num_nodes].clone()
    return Labels(nodes, out.ids, out.targets), stray


def _fake(seeds: Tensor, ids: Tensor, targets: Tensor, *_: object) -> Labels:
    return Labels(seeds.new_empty(unknown_size()), torch.empty_like(ids), torch.empty_like(targets))


def _examples() -> Iterator[tuple[Any, ...]]:
    for spacing in (1, 1 << 20):  # a direct table, and then a hashed one
        yield (
            torch.arange(50) * spacing,
            skewed_ids() * spacing,
            skewed_ids() * spacing,
            NODES * spacing,
            False,
            "seeds",
        )


@register(fake=_fake, examples=_examples, replayable=False)
def relabel(seeds: Tensor, ids: Tensor, targets: Tensor, limit: int, needs_targets: bool, name: str, /) -> Labels:
    """Numbers the seeds and then the ids, and looks the targets up among the seeds. Each is (n,). It waits once.

    Seeds and ids must be below `limit`, and with `needs_targets` each target must be a seed. `name` is what an error
    calls the seeds.
    """
    try:
        labels, stray = backend(seeds.device, _launch, _reference)(seeds, ids, targets, limit)
    except BadValuesError:
        check_ranges([(name, seeds, limit), ("an edge", ids, limit)])
        raise
    if needs_targets and stray >= 0:
        raise InputError(f"{name} lacks node {int(targets[stray])}, which is an end of an edge")
    return labels


def number_ids(seeds: Tensor, ids: Tensor, limit: int, name: str) -> Labels:
    """Numbers the seeds and then the ids by first appearance. It waits once."""
    return relabel(seeds, ids, seeds.new_empty(0), limit, False, name)


def positions_in(seeds: Tensor, targets: Tensor, limit: int, needs_all: bool, name: str) -> Tensor:
    """Where each of (n,) targets is among the seeds, or -1."""
    return relabel(seeds, seeds.new_empty(0), targets, limit, needs_all, name).targets


def number_block(dst_nodes: Tensor, src: Tensor, dst: Tensor, limit: int, include_dst_in_src: bool) -> Labels:
    """The source nodes of a block, and the (nnz,) endpoints of its edges, renumbered."""
    if include_dst_in_src:
        return relabel(dst_nodes, src, dst, limit, True, "dst_nodes")
    local_dst = positions_in(dst_nodes, dst, limit, True, "dst_nodes")
    return number_ids(dst_nodes[:0], src, limit, "dst_nodes")._replace(targets=local_dst)
