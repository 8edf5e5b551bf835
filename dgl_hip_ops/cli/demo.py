"""Trains GraphSAGE on mini-batches. Apart from `capture` and the report, this is an ordinary DGL program."""

import itertools
import time
import warnings
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dgl_hip_ops import runtime
from dgl_hip_ops.cli import dataset
from dgl_hip_ops.primitives.common.backend import has_kernels
from dgl_hip_ops.replay.captured import capture

_HIDDEN = 64


class _Sage(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = dgl.nn.SAGEConv(features, _HIDDEN, "mean")
        self.second = dgl.nn.SAGEConv(_HIDDEN, classes, "mean", feat_drop=0.5)

    def forward(self, blocks: list[Any]) -> Tensor:
        scores: Tensor = self.second(blocks[1], self.first(blocks[0], blocks[0].srcdata["feat"]).relu())
        return scores


def _loader(graph: Any, nodes: Tensor, fanout: int) -> Any:
    sampler = dgl.dataloading.NeighborSampler([fanout, fanout])
    return dgl.dataloading.DataLoader(graph, nodes.to(graph.device), sampler, batch_size=1024, shuffle=True)


def _batches(loader: Any, count: int) -> Any:
    return itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count)


def _train(model: _Sage, loader: Any, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _, _, blocks in tqdm(_batches(loader, steps), "training", steps, unit="batch"):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(blocks), blocks[-1].dstdata["label"]).backward()
        optimizer.step()


@torch.no_grad()
def _accuracy(model: _Sage, loader: Any) -> float:
    model.eval()
    return float(
        torch.cat([model(blocks).argmax(1) == blocks[-1].dstdata["label"] for _, _, blocks in loader]).float().mean()
    )


def _edges_a_second(loader: Any) -> float:
    start = time.perf_counter()
    edges = sum(block.num_edges() for _, _, blocks in _batches(loader, 50) for block in blocks)
    if loader.device.type == "cuda":
        torch.cuda.synchronize()
    return float(edges / (time.perf_counter() - start))


def demo(path: Path | None, steps: int, seed: int) -> None:
    warnings.filterwarnings("ignore", "Dataloader CPU affinity")
    torch.manual_seed(seed % 2**31)
    dgl.seed(seed % 2**31)
    np.random.seed(seed % 2**31)  # DGL shuffles with it
    data = dataset.synthetic() if path is None else dataset.load(path)
    if torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
        name, backend = (
            torch.cuda.get_device_name(),
            "dgl_hip_ops kernels" if has_kernels(device) else "torch reference",
        )
    else:
        device, name, backend = torch.device("cpu"), "CPU", "stock DGL"
        print("No GPU found, so this runs on the CPU. If there is one, `python -m dgl_hip_ops doctor` says why.")

    graph = dgl.graph((data.src, data.dst), num_nodes=len(data.feat))
    graph.ndata.update(feat=data.feat, label=data.label)
    graph = graph.to(device)
    print(
        f"GraphSAGE on {path or 'a synthetic graph'}: {graph.num_nodes():,} nodes, {graph.num_edges():,} edges",
        flush=True,
    )
    model = capture(_Sage(data.feat.shape[1], int(data.label.max()) + 1).to(device))
    loader = _loader(graph, data.train_idx, 10)
    _train(model, loader, steps)

    print(f"test accuracy: {_accuracy(model, _loader(graph, data.test_idx, 25)):.3f}")
    print(f"sampled edges a second: {_edges_a_second(loader):,.0f}")
    print(f"device: {name}\nback end: {backend}")
    if (driver := runtime.find_driver(device)) is not None:
        print(f"compiling: {driver.compile_seconds:.1f} s")
