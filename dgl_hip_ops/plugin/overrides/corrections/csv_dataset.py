"""Gives dgl.data.CSVDataset a reader that checks its files, and a cache that follows them."""

from typing import Any

from dgl_hip_ops.plugin.csv_dataset import cache
from dgl_hip_ops.plugin.registry import overrides


def _set_labels(dataset: Any) -> None:
    if len(dataset.data) == 1:
        (dataset.labels,) = dataset.data.values()


@overrides("dgl.data.csv_dataset:CSVDataset.process")
def process(stock: Any, dataset: Any) -> None:
    """Reads the files. DGL's takes empty rows for nodes and 0,25 for a list, and fails on a lone edge."""
    from dgl_hip_ops.plugin.csv_dataset import graphs  # it needs pydantic, which is slow to import

    dataset.graphs, dataset.data = graphs.read(dataset)
    _set_labels(dataset)


@overrides("dgl.data.csv_dataset:CSVDataset.has_cache")
def has_cache(stock: Any, dataset: Any) -> bool:
    """Whether the stored graphs are those of the files. DGL's trusts any that it finds."""
    return cache.is_current(dataset)


@overrides("dgl.data.csv_dataset:CSVDataset.save")
def save(stock: Any, dataset: Any) -> None:
    """Stores the graphs and what they were made from. DGL's can leave half a file."""
    if dataset.graphs is None:
        stock(dataset)  # raises
    cache.save(dataset)


@overrides("dgl.data.csv_dataset:CSVDataset.load")
def load(stock: Any, dataset: Any) -> None:
    """Opens the stored graphs. DGL's gives their boolean features as bytes."""
    stock(dataset)
    cache.restore_booleans(dataset)
    _set_labels(dataset)
