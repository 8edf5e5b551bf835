"""Declares changes to a host library, applies each once its module is imported, and undoes them all.

A target is "module:name" or "module:Class.name". A patch `replaces` a function, `edits` its text, or `sets` a name.
"""

from dgl_hip_ops.patching.functions import replaces, wraps
from dgl_hip_ops.patching.hosts import add_host
from dgl_hip_ops.patching.registry import MISSES, PATCHES, Kind, Patch, apply, load, turn_off, turn_on
from dgl_hip_ops.patching.text import edits
from dgl_hip_ops.patching.values import adds, sets

FAST_PATH, CORRECTION, MISSING, REPAIR = Kind.FAST_PATH, Kind.CORRECTION, Kind.MISSING, Kind.REPAIR

__all__ = [
    "CORRECTION",
    "FAST_PATH",
    "MISSES",
    "MISSING",
    "PATCHES",
    "REPAIR",
    "Kind",
    "Patch",
    "add_host",
    "adds",
    "apply",
    "edits",
    "load",
    "replaces",
    "sets",
    "turn_off",
    "turn_on",
    "wraps",
]
