"""Which driver serves which device."""

import threading
from collections.abc import Callable
from typing import cast

import torch

from dgl_hip_ops.runtime.cupy_driver import CupyDriver
from dgl_hip_ops.runtime.hip_driver import HipDriver
from dgl_hip_ops.runtime.interface import Driver
from dgl_hip_ops.runtime.tuning import Tuning, tuning_for
from dgl_hip_ops.torch_compat import constant_to_dynamo

_failures: dict[torch.device, dict[str, str]] = {}
_opening = threading.Lock()


class _Drivers(dict[torch.device, Driver | None]):
    def __missing__(self, device: torch.device) -> Driver | None:
        with _opening:
            if device not in self:
                self[device] = _open(device) if device.type == "cuda" else None
        return self[device]


_drivers = _Drivers()

# The driver for a tensor's device, opened on first use; None where kernels cannot run.
find_driver = _drivers.__getitem__
# The same for launchers, which are only called where there is one.
driver = cast(Callable[[torch.device], Driver], find_driver)


_without_kernels = tuning_for("")


@constant_to_dynamo
def tuning_of(device: torch.device) -> Tuning:
    """The tuning table of a device. One without kernels gets NVIDIA's."""
    found = find_driver(device)
    return _without_kernels if found is None else found.tuning


def _open(device: torch.device) -> Driver | None:
    """The first driver that works."""
    failures = _failures[device] = {}
    for candidate in (CupyDriver, HipDriver) if torch.version.hip else (CupyDriver,):
        try:
            return candidate(device)
        except Exception as error:  # a broken set-up shows as many types
            cause = error.__cause__ or error  # CuPy wraps a failed import in a page of advice
            failures[candidate.library] = f"{type(cause).__name__}: {cause}"
    return None


def driver_failures(device: torch.device) -> dict[str, str]:
    """Why each driver that was tried on the device did not open, by its library's name."""
    return _failures.get(device, {})


def why_no_driver(device: torch.device) -> str | None:
    """Why no driver opened on a GPU, or None if one did or none was tried."""
    if not _failures.get(device) or find_driver(device) is not None:
        return None
    return "; ".join(f"{library}: {reason}" for library, reason in _failures[device].items())


def set_driver(device: torch.device, replacement: Driver | None) -> Driver | None:
    """Lets a simulator serve a device. Returns the driver that did."""
    previous = find_driver(device)
    _drivers[device] = replacement
    return previous
