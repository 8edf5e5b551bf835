"""Statistics of the values that share an index, each made of several reductions."""

from dgl_hip_ops.extensions.torch_scatter.composite.logsumexp import scatter_logsumexp
from dgl_hip_ops.extensions.torch_scatter.composite.softmax import scatter_log_softmax, scatter_softmax
from dgl_hip_ops.extensions.torch_scatter.composite.std import scatter_std

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]
