"""The workers of a gb.DataLoader, which run the stages before `fetch_feature`."""

from collections.abc import Iterator
from typing import Any

import dgl.graphbolt as gb
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import apply_random_seed, apply_sharding, get_all_graph_pipes

from dgl_datapipes import replace_dp
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, replaces
from dgl_hip_ops.plugin.graphbolt.patches.items import follow_seed
from dgl_hip_ops.primitives.common import keys
from dgl_hip_ops.torch_compat import stop_workers


class _Share(IterableDataset[Any]):
    """A worker's share of the batches. Given the stages themselves, torch would split them between ranks as well."""

    def __init__(self, stages: Any) -> None:
        self.stages, self.epochs = stages, 0

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        assert worker is not None
        self.epochs += 1
        apply_sharding(self.stages, worker.num_workers, worker.id)
        common_seed = keys.derive_key(worker.seed - worker.id, self.epochs)
        apply_random_seed(self.stages, torch.Generator().manual_seed(common_seed))  # for a `shuffle` stage
        return iter(self.stages)


def _item_samplers(datapipe: Any) -> list[Any]:
    return [stage for stage in get_all_graph_pipes(traverse_dps(datapipe)) if isinstance(stage, gb.ItemSampler)]


@replaces(CORRECTION, "dgl.graphbolt.dataloader:MultiprocessingWrapper.__init__")
def make_wrapper(stock: Any, wrapper: Any, datapipe: Any, num_workers: int, persistent_workers: bool) -> None:
    """Splits the batches between workers. Stock lets each worker make all those of a subclass of ItemSampler."""
    graph, samplers = traverse_dps(datapipe), _item_samplers(datapipe)
    subclassed = [sampler for sampler in samplers if type(sampler) is not gb.ItemSampler]
    splits = sum([hasattr(stage, "apply_sharding") for stage in get_all_graph_pipes(graph)])
    if num_workers and splits == len(samplers) - len(subclassed):  # none is the user's
        for sampler in subclassed:
            graph = graph if sampler._distributed else replace_dp(graph, sampler, sampler.sharding_filter())
        ((datapipe, _),) = graph.values()
    stock(wrapper, datapipe, num_workers, persistent_workers)
    if num_workers:
        share = _Share(wrapper.dataloader.dataset)  # which torch has wrapped for pickling
        wrapper.dataloader = DataLoader(share, None, num_workers=num_workers, persistent_workers=persistent_workers)
        wrapper.era = keys.era()


def release_workers(wrappers: list[Any]) -> None:
    """Stops the wrappers' workers. Stages refer to themselves, and left to the cycle collector each would take 5 s."""
    for wrapper in wrappers:
        stop_workers(wrapper.dataloader)


@replaces(FAST_PATH, "dgl.graphbolt.dataloader:MultiprocessingWrapper.__iter__")
def sampled_batches(stock: Any, wrapper: Any) -> Iterator[Any]:
    """Yields an epoch's batches. Stock uses a second torch DataLoader even without workers, where it only costs."""
    if not wrapper.dataloader.num_workers:
        yield from wrapper.datapipe
        return
    if wrapper.era != keys.era():  # workers that persist would miss the new seed
        release_workers([wrapper])
        wrapper.era = keys.era()
    samplers = _item_samplers(wrapper.datapipe)
    for sampler in samplers:
        follow_seed(sampler)
    batches = iter(wrapper.dataloader)
    for sampler in samplers:
        sampler._epoch += 1  # as the workers' copies do, so that the next workers go on from there
    yield from batches
