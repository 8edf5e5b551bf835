"""What answers DGL on a GPU, by topic. Importing them fills the registry."""

from dgl_hip_ops.plugin.handlers import (
    blocks,
    built_ins,
    construction,
    cuda_only,
    features,
    host_only,
    loader,
    messages,
    queries,
    sampling,
    structure,
)

__all__ = [
    "blocks",
    "built_ins",
    "construction",
    "cuda_only",
    "features",
    "host_only",
    "loader",
    "messages",
    "queries",
    "sampling",
    "structure",
]
