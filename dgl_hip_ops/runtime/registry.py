"""Which driver serves which device."""

import threading
from collections.abc import Callable
from typing import cast

import torch

from dgl_hip_ops.runtime.cupy_driver import CupyDriver
from dgl_hip_ops.runtime.interface import Driver

_failures: dict[torch.device, str] = {}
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


def _open(device: torch.device) -> Driver | None:
    try:
        return CupyDriver(device)
    except Exception as error:  # CuPy reports a broken set-up by many types
        _failures[device] = f"{type(error).__name__}: {error}"
        return None


def why_no_driver(device: torch.device) -> str | None:
    """For a GPU whose driver failed to open, the reason."""
    return _failures.get(device)


def set_driver(device: torch.device, replacement: Driver | None) -> Driver | None:
    """Lets a simulator serve a device. Returns the driver that did."""
    previous = find_driver(device)
    _drivers[device] = replacement
    return previous
