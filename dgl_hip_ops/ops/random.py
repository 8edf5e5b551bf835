"""The state of the samplers: a seed, and how many calls have used it."""

import functools
import operator
import secrets
import threading

import torch

from dgl_hip_ops.keys import derive

_lock = threading.Lock()
_stream = derive(secrets.randbits(64), 0)
_calls = 0
_is_seeded = False


def seed(value: int) -> None:
    """Makes sampling repeatable. `dgl.seed` calls it; `torch.manual_seed` does not."""
    global _stream, _calls, _is_seeded
    with _lock:
        _stream, _calls, _is_seeded = derive(operator.index(value), 0), 0, True
        _calls_of_draw.cache_clear()


def take_calls(count: int) -> tuple[int, int]:
    """Reserves the keys of `count` calls: returns the stream, and the number of the first."""
    global _calls
    with _lock:
        first, _calls = _calls, _calls + count
        return _stream, first


@functools.lru_cache(maxsize=2**16)
def _calls_of_draw(draw: int, count: int) -> tuple[int, int]:
    return take_calls(count)


def take_calls_with_torch(count: int) -> tuple[int, int]:
    """As `take_calls`, but either `seed` or `torch.manual_seed` alone makes the keys repeat.

    Until `seed` is called, a draw from torch's generator is the stream. After that the keys must not
    depend on torch's state, so a new draw takes the next calls, and a repeated draw gets its own again.
    """
    draw = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    return _calls_of_draw(draw, count) if _is_seeded else (draw, 0)


def next_key() -> int:
    return derive(*take_calls(1))
