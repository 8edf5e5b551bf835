"""Opens a graph that torch.save wrote, whether with stock GraphBolt or with ours."""

import os
from typing import Any

import dgl
import torch

from dgl_hip_ops.plugin.graphbolt.csc_graph import CscGraph


def load_graph(path: str | os.PathLike[str]) -> Any:
    """Returns the gb.FusedCSCSamplingGraph in that file. It runs no code from the file."""
    # Stock's files name torch.ScriptObject, which stands for every class of every extension. So it is ours only here.
    with torch.serialization.safe_globals([(CscGraph, "torch.ScriptObject")]):
        _ = dgl.graphbolt.FusedCSCSamplingGraph  # loading GraphBolt tells torch.load about its classes
        return torch.load(path, weights_only=True)
