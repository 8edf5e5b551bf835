"""Repairs of code that calls the GPU for data on the CPU. That takes GPU memory, and fails in a forked worker."""

import contextlib

from dgl_hip_ops.plugin.repairs.mechanism import repair

# torch opens the GPU even for the stream None.
for _target, _stream in (
    ("dgl.dataloading.dataloader:_prefetch", "stream"),
    ("dgl.graphbolt.feature_fetcher:FeatureFetcher._read", "self.stream"),
):
    repair(
        _target,
        f"with torch.cuda.stream({_stream}):",
        f"with nullcontext() if {_stream} is None else torch.cuda.stream({_stream}):",
        nullcontext=contextlib.nullcontext,
    )

# Asking whether a tensor is pinned is a GPU call.
_FEATURE = "dgl.graphbolt.impl.torch_based_feature_store:TorchBasedFeature"
repair(f"{_FEATURE}.read", "if self._tensor.is_pinned", "if torch.cuda.is_initialized() and self._tensor.is_pinned")
repair(f"{_FEATURE}.update", "if self._tensor.is_pinned", "if ids.is_cuda and self._tensor.is_pinned")
