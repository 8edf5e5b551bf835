"""Replays a GPU graph on changing input. Some releases of ROCm are reported to replay wrongly now and then."""

import torch
from torch import Tensor

from dgl_hip_ops.cli.self_check import OK, failure
from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.primitives.segment_reduce import segment_reduce
from dgl_hip_ops.replay.recorder import Recorder

REPLAYS = 300
_INPUTS, _ROWS, _WIDTH = 7, 4096, 64


def _step(x: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
    """The step to replay: some hundreds of launches, forward and backward, with products, a memset and our kernels.

    All values are small whole numbers, so the result is exact in any order of summing.
    """
    h = leaf = x.detach().requires_grad_()
    for _ in range(50):
        h = (h.flip(0) + leaf) % 5
    sums, _ = segment_reduce(h @ weight, lengths, "sum")
    (gradient,) = torch.autograd.grad(sums, leaf, sums.detach() % 3)
    return gradient + h.detach().sum()  # a sum over many blocks starts with a memset


def _count_wrong_replays(device: torch.device) -> int:
    draws = torch.Generator().manual_seed(0)
    inputs = torch.randint(5, (_INPUTS, _ROWS, _WIDTH), generator=draws, device="cpu").float()
    x, weight = inputs[0].to(device), inputs[1, :_WIDTH].to(device)
    lengths = torch.full((_ROWS // 8,), 8, device=device)
    expected = [_step(each.to(device), weight, lengths) for each in inputs]
    recorder = Recorder(device)
    with recorder.warming_up():
        _step(x, weight, lengths)
    replay, result = recorder.record(lambda: _step(x, weight, lengths))
    # Input comes from the host in one round, and in the next from the GPU, where nothing waits between replays.
    sources, wrong = [*inputs, *inputs.to(device)], []
    for number in range(REPLAYS):
        x.copy_(sources[number % len(sources)])
        replay()
        wrong.append((result != expected[number % _INPUTS]).any())
    return int(torch.stack(wrong).sum())


def check_replays(device: torch.device) -> str:
    """Checks replays of a GPU graph. Returns OK, what went wrong, or why `capture` does not replay here."""
    try:
        Recorder.check()
    except CannotReplayError as error:
        return f"not used, since {error}"
    try:
        if wrong := _count_wrong_replays(device):
            raise RuntimeError(f"{wrong} of {REPLAYS} replays were wrong, so do not use capture on this set-up")
    except Exception as error:
        return failure(error)
    return OK
