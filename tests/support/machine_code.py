"""Reads AMD code objects: each kernel's instructions, and how many of its waves fit on a SIMD."""

import ctypes
import io
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from tests.support.compilers import ROCM


class Limits(NamedTuple):
    """Of a compute unit, or on RDNA of a pair of them. Either has four SIMDs."""

    waves: int  # on one SIMD
    registers: int  # vector registers of one SIMD, for each lane
    register_granule: int
    shared_bytes: int


LIMITS = {"gfx942": Limits(8, 512, 8, 64 << 10), "gfx1100": Limits(16, 1536, 24, 128 << 10)}


def occupancy(kernel, target):
    """Waves a SIMD, as far as vector registers and shared memory allow. `kernel` is from `amd_kernels`."""
    limits = LIMITS[target]
    granules = -(-kernel[".vgpr_count"] // limits.register_granule)
    blocks = limits.shared_bytes // max(kernel[".group_segment_fixed_size"], 1)
    by_shared_memory = blocks * kernel[".max_flat_workgroup_size"] // kernel[".wavefront_size"] // 4
    return min(limits.waves, limits.registers // (granules * limits.register_granule), by_shared_memory)


def instructions(binary, name, target):
    """One kernel as lines of assembly, by the disassembler that comes with hipRTC."""
    elf = ELFFile(io.BytesIO(binary))
    (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(name)
    (start,) = elf.address_offsets(symbol["st_value"])
    code, lines = binary[start : start + symbol["st_size"]], []
    word, pointer = ctypes.c_uint64, ctypes.c_void_p

    @ctypes.CFUNCTYPE(word, word, pointer, word, pointer)
    def read(at, to, size, _):
        part = code[at : at + size]
        ctypes.memmove(to, part, len(part))
        return len(part)

    on_line = ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)(lambda line, _: lines.append(line.decode().strip()))
    on_address = ctypes.CFUNCTYPE(None, word, pointer)(lambda address, _: None)
    comgr, reader, size, at = ctypes.CDLL(str(ROCM / "lib/libamd_comgr.so")), word(), word(), 0
    isa = f"amdgcn-amd-amdhsa--{target}".encode()
    assert comgr.amd_comgr_create_disassembly_info(isa, read, on_line, on_address, ctypes.byref(reader)) == 0
    while at < len(code):
        assert comgr.amd_comgr_disassemble_instruction(reader, word(at), None, ctypes.byref(size)) == 0
        at += size.value
    comgr.amd_comgr_destroy_disassembly_info(reader)
    return lines
