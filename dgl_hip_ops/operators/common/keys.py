"""The samplers' random state, a seed and a count of calls, and the keys that random.cuh derives from it."""

import functools
import operator
import secrets
import threading

import torch

GOLDEN = 0x9E3779B97F4A7C15
MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31
_MASK = 2**64 - 1


def signed(bits: int) -> int:
    """The int64 with the low 64 of these bits, which is how torch and the kernels must be given them."""
    return (bits + 2**63 & _MASK) - 2**63


def derive_key(key: int, counter: int) -> int:
    """Output `counter` of the SplitMix64 sequence that starts at `key`."""
    x = key + (counter + 1) * GOLDEN & _MASK
    for shift, factor in MIXERS:
        x = (x ^ x >> shift) * factor & _MASK
    return signed(x ^ x >> LAST_SHIFT)


_lock = threading.Lock()
_seed = derive_key(secrets.randbits(64), 0)
_calls = 0
_is_seeded = False


def seed(value: int) -> None:
    """Makes sampling repeatable. `dgl.seed` calls it; `torch.manual_seed` does not."""
    global _seed, _calls, _is_seeded
    with _lock:
        _seed, _calls, _is_seeded = derive_key(operator.index(value), 0), 0, True
        _calls_of_draw.cache_clear()


def take_calls(count: int) -> tuple[int, int]:
    """Reserves the keys of `count` calls. Returns the seed, and the number of the first call."""
    global _calls
    with _lock:
        first, _calls = _calls, _calls + count
        return _seed, first


@functools.lru_cache(maxsize=2**16)
def _calls_of_draw(draw: int, count: int) -> tuple[int, int]:
    return take_calls(count)


def take_calls_with_torch(count: int) -> tuple[int, int]:
    """As `take_calls`, but either `seed` or `torch.manual_seed` alone makes the keys repeat.

    Until `seed` is called, a draw from torch's generator is the seed. After that the keys must not
    depend on torch's state, so a new draw takes the next calls, and a repeated draw gets its own again.
    """
    draw = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    return _calls_of_draw(draw, count) if _is_seeded else (draw, 0)


def next_key() -> int:
    """The key of one call."""
    return derive_key(*take_calls(1))
