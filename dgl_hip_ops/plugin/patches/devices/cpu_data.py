"""Keeps data on the CPU from calling the GPU. That takes GPU memory, and fails in a forked worker."""

import contextlib

from dgl_hip_ops.patching import CORRECTION, edits
from dgl_hip_ops.versions import has_dgl_2

_FEATURE = "dgl.graphbolt.impl.torch_based_feature_store:TorchBasedFeature"
_IS_PINNED = "Asks whether a table is pinned only where a GPU is in use, since that is a GPU call."


def _skip_a_missing_stream(target: str, stream: str) -> None:
    edits(
        CORRECTION,
        target,
        "Enters a stream only if there is one. torch opens the GPU even for the stream None.",
        {
            f"with torch.cuda.stream({stream}):": f"with nullcontext() if {stream} is None"
            f" else torch.cuda.stream({stream}):"
        },
        nullcontext=contextlib.nullcontext,
    )


_skip_a_missing_stream("dgl.dataloading.dataloader:_prefetch", "stream")
if has_dgl_2():
    _skip_a_missing_stream("dgl.graphbolt.feature_fetcher:FeatureFetcher._read", "self.stream")
    edits(
        CORRECTION,
        f"{_FEATURE}.read",
        _IS_PINNED,
        {"if self._tensor.is_pinned": "if torch.cuda.is_initialized() and self._tensor.is_pinned"},
    )
    edits(
        CORRECTION,
        f"{_FEATURE}.update",
        _IS_PINNED,
        {"if self._tensor.is_pinned": "if ids.is_cuda and self._tensor.is_pinned"},
    )
