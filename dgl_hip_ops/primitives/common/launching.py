"""Small things that several launchers need."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.runtime import Driver, Program
from dgl_hip_ops.runtime.streams import to_device

VECTOR_BYTES = 16  # the widest load
NARROWEST_WAVE = 32
_SHARE_ALIGNMENT = 64  # in bytes: eight doubles, where they meet a table of 16-bit values
C_TYPES = {
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "float",
    torch.float64: "double",
    torch.bool: "u8",
    torch.uint8: "u8",
    torch.int8: "i8",
}


def integers(program: Program, values: Tensor | None) -> bytes:
    """The Integers of integers.cuh for a contiguous tensor of any integer type, or for none."""
    return program.Integers(first=values, bytes=0 if values is None else values.element_size())


def ceil_div(a: int, b: int) -> int:
    """a / b, rounded up."""
    return -(-a // b)


def ceil_log2(n: int) -> int:
    """The least k with 2^k >= n."""
    return (n - 1).bit_length() if n > 1 else 0


def widest_vector(itemsize: int, addresses: int) -> int:
    """How many values one load can take. `addresses` is all base addresses ORed, since a view may start anywhere."""
    return math.gcd(addresses, VECTOR_BYTES) // itemsize


def aligned(table: Tensor) -> Tensor:
    """The table as shares.cuh reads it: contiguous, and aligned for any vector. It is copied if need be."""
    table = table.contiguous()
    return table.clone() if table.data_ptr() % _SHARE_ALIGNMENT else table


def split_for_scan(driver: Driver, count: int, step: int) -> tuple[int, int]:
    """How many parts to scan `count` values in, and their length, which is a multiple of `step`."""
    max_parts = driver.properties.resident_threads // driver.tuning.threads_a_scan_part
    part = step * max(ceil_div(count, step * max_parts), 1)
    return max(ceil_div(count, part), 1), part


def upload(structs: Iterable[bytes], device: torch.device) -> Tensor:
    """Packed structs, end to end on the device."""
    return to_device(torch.from_numpy(np.frombuffer(bytearray().join(structs), np.int64)), device)
