"""Finds the ROCm that torch runs on: bundled in torch/lib, installed by pip beside it, or the system's.

All three are found the same way, from what the process has loaded. No path is guessed, because a
second copy of the HIP runtime would see none of torch's memory.
"""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

from dgl_hip_ops.torch_compat import extension_file


def loaded(name: str) -> list[Path]:
    """The files in this process's memory that are called lib<name>.so, with any version. `name` is a pattern."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return sorted(set(map(Path, re.findall(rf"/.*/lib(?:{name})\.so[.\w-]*$", maps, re.MULTILINE))))


def hip_runtime() -> Path:
    """The libamdhip64 that torch links to, even if another is loaded too."""
    # Looking a symbol up in a library searches its dependencies as well.
    function = ctypes.CDLL(extension_file()).hipGetLastError
    info: Any = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(function, info)
    return Path(os.fsdecode(info[0])).resolve()


def call_hip(name: str, *arguments: object) -> None:
    """Calls a function of torch's HIP runtime, and raises RuntimeError if it fails."""
    hip = ctypes.CDLL(str(hip_runtime()))
    if status := hip[name](*arguments):
        hip.hipGetLastError()  # clears it, or torch's next call would report it too
        hip.hipGetErrorString.restype = ctypes.c_char_p
        raise RuntimeError(f"{name}: {hip.hipGetErrorString(status).decode()}")


def load(name: str) -> ctypes.CDLL:
    """Opens lib<name> from the runtime's folder, or else from that of another ROCm library in use."""
    in_use = loaded(r"(?:hip|roc)\w+")
    folders = dict.fromkeys(path.parent for path in (hip_runtime(), *in_use))
    for folder in folders:
        # A wheel may hold a library under only one of its names, or hold a copy under each.
        if paths := sorted(folder.glob(f"lib{name}.so*")):
            return ctypes.CDLL(str(min(paths, key=lambda path: path not in in_use)))
    raise FileNotFoundError(f"torch's ROCm has no lib{name}.so in {' or '.join(map(str, folders))}")
