"""What GraphBolt takes from torchdata, whose current releases lack it. torch has the rest.

It stands apart from dgl_hip_ops because it also serves a DGL that has its own GraphBolt library, and so a torch that
is too old for the plugin.
"""

import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper, Mapper
from torch.utils.data.graph import DataPipe, DataPipeGraph, traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

_END = object()


def find_dps(graph: DataPipeGraph, kind: type) -> list[Any]:
    """The stages of exactly that class."""
    return [stage for stage in get_all_graph_pipes(graph) if type(stage) is kind]


def replace_dp(graph: DataPipeGraph, old: DataPipe, new: DataPipe) -> DataPipeGraph:
    """Makes the stages that read from `old` read from `new`, and returns the changed graph."""
    for stage in get_all_graph_pipes(graph):
        for name, value in vars(stage).items():
            if value is old:
                setattr(stage, name, new)
            elif type(value) in (list, tuple) and any(source is old for source in value):  # concat, zip and mux
                setattr(stage, name, type(value)(new if source is old else source for source in value))
    ((last, _),) = graph.values()
    return traverse_dps(new if last is old else last)


def prefetch(source: IterDataPipe[Any], buffer_size: int) -> IterDataPipe[Any]:
    """Returns `source`, run in a thread if it samples or fetches. Slicing seeds alone is quicker than a handover."""
    has_work = any(isinstance(stage, Mapper) for stage in get_all_graph_pipes(traverse_dps(source)))
    return Prefetcher(source, buffer_size) if has_work else source


class Prefetcher(IterDataPipe[Any]):
    """Runs the stages before it in a thread, `buffer_size` batches ahead."""

    def __init__(self, source: IterDataPipe[Any], buffer_size: int) -> None:
        self.source, self.buffer_size = source, buffer_size

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.source)
        batch = next(batches, _END)  # it may fork workers, which fail to exit if a pool's thread does that
        with ThreadPoolExecutor(1) as thread:
            pending = deque(thread.submit(next, batches, _END) for _ in range(self.buffer_size - 1))
            while batch is not _END:
                pending.append(thread.submit(next, batches, _END))
                yield batch
                batch = pending.popleft().result()


def torchdata_modules() -> dict[str, ModuleType]:
    """Stand-ins for the modules of torchdata that GraphBolt imports, by name."""
    contents: dict[str, list[Any]] = {
        "torchdata": [],
        "torchdata.dataloader2": [],
        "torchdata.dataloader2.graph": [find_dps, replace_dp, traverse_dps],
        "torchdata.datapipes": [],
        "torchdata.datapipes.iter": [IterDataPipe],
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, module in modules.items():
        vars(module).update({member.__name__: member for member in contents[name]})
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    vars(modules["torchdata.datapipes.iter"]).update(
        IterableWrapper=IterableWrapper, Mapper=Mapper, Prefetcher=prefetch
    )
    return modules


@contextlib.contextmanager
def as_torchdata() -> Iterator[None]:
    """A context in which importing torchdata finds the stand-ins. An installed torchdata is left as it was."""
    modules = torchdata_modules()
    hidden = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(hidden)
