"""Counts the calls on GPU data that stock DGL had to answer on the host."""

import collections
import contextlib
import threading
import time
import warnings
from collections.abc import Iterator

from dgl_hip_ops.errors import StrictModeError, is_strict

_lock = threading.Lock()
_counts: collections.Counter[str] = collections.Counter()
_seconds: collections.defaultdict[str, float] = collections.defaultdict(float)


def fallbacks() -> dict[str, int]:
    """How often each of DGL's functions has taken the host round trip in this process."""
    with _lock:
        return dict(_counts)


@contextlib.contextmanager
def counted(name: str) -> Iterator[None]:
    if is_strict():
        raise StrictModeError(f"{name} would take a round trip to the host, which DGL_HIP_OPS_STRICT forbids")
    with _lock:
        _counts[name] += 1
        is_first = _counts[name] == 1
    if is_first:
        warnings.warn(f"dgl_hip_ops runs {name} on the host and copies the result back", RuntimeWarning, stacklevel=5)
    start = time.perf_counter()
    try:
        yield
    finally:
        with _lock:
            _seconds[name] += time.perf_counter() - start


def report() -> str:
    """A summary of the round trips in this process, the slowest first."""
    if not _counts:
        return "dgl_hip_ops: no call took a host round trip"
    rows = (
        f"  {name}: {_counts[name]} calls, {_seconds[name]:.3f} s"
        for name in sorted(_counts, key=_seconds.__getitem__, reverse=True)
    )
    return "\n".join(["dgl_hip_ops: these calls took a host round trip", *rows])
