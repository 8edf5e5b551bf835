"""The samplers' random state, a seed and a count of calls, and the keys that random.cuh derives from it.

Every child process gets a seed of its own. After `seed` that follows from the parent's, however the child is started.
"""

import contextlib
import contextvars
import functools
import multiprocessing
import operator
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import get_worker_info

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


class _Stream:
    """A seed and the calls made with it. It starts anew when it is used in another era."""

    seed, calls, era = 0, 0, -1

    def take(self, count: int) -> tuple[int, int]:
        if self.era != _era:
            self.seed, self.calls, self.era = self._first_seed(), 0, _era
        self.calls += count
        return self.seed, self.calls - count

    def _first_seed(self) -> int:
        if self is not _of_process:
            return derive_key(*_of_process.take(1))
        worker = get_worker_info()
        return derive_key(worker.seed if worker else secrets.randbits(64), 0)


_lock = threading.Lock()
_of_process = _Stream()
_stream = contextvars.ContextVar("stream", default=_of_process)
_era = secrets.randbits(64)
_is_seeded = False
_children = 0  # started since the last `seed`
_brood: int | None = None  # what the children's seeds follow from meanwhile, in place of this process's seed
_inherited: int | None = None  # the seed that this process was started with
_child_hooks: list[Callable[[int], None]] = []


def seed(value: int) -> None:
    """Makes sampling repeatable, in workers too. `dgl.seed` calls it; `torch.manual_seed` does not."""
    global _era, _is_seeded, _children
    with _lock:
        _of_process.seed, _of_process.calls = derive_key(operator.index(value), 0), 0
        _of_process.era = _era = secrets.randbits(64)
        _is_seeded, _children = True, 0
        _calls_of_draw.cache_clear()
    # multiprocessing has no hook for spawning, but hands these settings to every process that it starts.
    vars(multiprocessing.current_process())["_config"][__name__] = _Heir()


def is_seeded() -> bool:
    """Whether `seed` has been called."""
    return _is_seeded


def era() -> int:
    """A number that changes with each `seed` and in each new process. What was drawn in another era must be redrawn."""
    return _era


def take_calls(count: int) -> tuple[int, int]:
    """Reserves the keys of `count` calls. Returns the seed, and the number of the first call."""
    with _lock:
        return _stream.get().take(count)


def next_key() -> int:
    """The key of one call."""
    return derive_key(*take_calls(1))


def process_key() -> int:
    """A key that stays the same throughout an era, and takes no call."""
    with _lock:
        return derive_key(_of_process.take(0)[0], -1)


def branch(key: int | None = None) -> contextvars.Context:
    """A context whose calls count apart from all others, so other threads cannot change its keys.

    They follow from `key`, or without one from the process's call at the time of its first.
    """
    context, stream = contextvars.copy_context(), _Stream()
    if key is not None:
        stream.seed, stream.era = derive_key(key, -1), _era
    context.run(_stream.set, stream)
    return context


@functools.lru_cache(maxsize=2**16)
def _calls_of_draw(draw: int, count: int) -> tuple[int, int]:
    return take_calls(count)


def take_calls_with(draw: int, count: int) -> tuple[int, int]:
    """Reserves keys for `count` calls. They repeat after `seed`, or after seeding the generator that gave `draw`.

    Until `seed` is called, the draw is the seed. After that the keys must not depend on the other
    generator's state, so a new draw takes the next calls, and a repeated draw gets its own again.
    """
    return _calls_of_draw(draw, count) if _is_seeded else (draw, 0)


def draw_from_torch(generator: torch.Generator | None = None) -> int:
    """A seed from one of torch's generators on the CPU, drawn as its loaders and samplers draw theirs."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def take_calls_with_torch(count: int) -> tuple[int, int]:
    """Reserves keys for `count` calls, which repeat after `seed` or after torch.manual_seed. See `take_calls_with`."""
    return take_calls_with(draw_from_torch(), count)


@contextlib.contextmanager
def children_following(draw: int) -> Iterator[None]:
    """Seeds the processes that start meanwhile so that they repeat as the keys of `take_calls_with` do."""
    global _brood, _children
    before, _brood, _children = _children, derive_key(*take_calls_with(draw, 1)), 0
    try:
        yield
    finally:
        _brood, _children = None, before


def in_each_child(hook: Callable[[int], None]) -> None:
    """Calls `hook` with a seed in each child that inherits random state, and at once if this process is one."""
    _child_hooks.append(hook)
    if _inherited is not None:
        hook(_inherited)


def _count_child() -> None:
    global _children
    _children += 1


def _seed_of_child() -> int:
    """The seed of the child that was counted last. Negative counters leave the parent's own keys alone."""
    return derive_key(_of_process.seed if _brood is None else _brood, -1 - _children)


def _start_child(value: int | None) -> "_Heir":
    """Seeds a new process. Without a seed from its parent, a loader's worker follows the one that torch gives it."""
    global _lock, _era, _inherited, _brood
    _brood = None
    _lock, _era = threading.Lock(), secrets.randbits(64)  # a thread that no longer exists may hold the old lock
    _inherited = secrets.randbits(64) if value is None else value
    if value is not None:
        seed(value)
    for hook in _child_hooks:
        hook(_inherited)
    return _Heir()


class _Heir:
    """Seeds the process that unpickles it. That comes after the child has rerun the program's top level."""

    def __reduce__(self) -> tuple[Any, ...]:
        _count_child()
        return _start_child, (_seed_of_child(),)


os.register_at_fork(before=_count_child, after_in_child=lambda: _start_child(_seed_of_child() if _is_seeded else None))
