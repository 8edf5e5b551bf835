"""Every program that can be launched builds with the vendors' real compilers.

Every variant is compiled to bitcode for a 64-lane and a 32-lane target. Machine code costs eight
times as much, so each commit draws its own sample for that. COMPILE_ALL=1 takes every variant instead.
"""

import re

import pytest

from dgl_hip_ops.runtime.source import KERNELS
from tests.support import compilers
from tests.support.tools import sample
from tests.support.variants import variants_for

pytestmark = pytest.mark.toolchain

MAX_SHARED_BYTES = 64 << 10
FILES = sorted(path.stem for path in KERNELS.glob("*.cu"))
MAIN_TARGETS = ("gfx942", "gfx1100")


def variants_of(name, target):
    return [variant for variant in variants_for(target) if variant[0] == name]


def check_amd_machine_code(variants, target):
    wave = compilers.AMD_WAVES[target]
    for unit in compilers.translation_units(variants, wave):
        kernels = compilers.amd_kernels(compilers.hiprtc(unit, target))
        assert len(kernels) >= unit.count("namespace variant_")
        for kernel in kernels:
            assert (kernel[".wavefront_size"], kernel[".private_segment_fixed_size"]) == (wave, 0), kernel[".name"]
            assert kernel[".group_segment_fixed_size"] <= MAX_SHARED_BYTES, kernel[".name"]


def test_every_kernel_file_has_variants():
    assert {name for name, _ in variants_for("sm_90")} == set(FILES)


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("name", FILES)
def test_every_variant_compiles_to_bitcode(name, target):
    for unit in compilers.translation_units(variants_of(name, target), compilers.AMD_WAVES[target]):
        assert compilers.hiprtc_bitcode(unit, target).startswith(b"BC")


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("name", FILES)
def test_machine_code_needs_no_scratch_memory(name, target):
    check_amd_machine_code(sample(variants_of(name, target), target, one_in=8), target)


@pytest.mark.parametrize("target", [target for target in compilers.AMD_WAVES if target not in MAIN_TARGETS])
def test_other_amd_targets(target):
    check_amd_machine_code(sample(variants_for(target), target, one_in=60), target)


@pytest.mark.parametrize("name", FILES)
def test_nvrtc_builds_it(name):
    for unit in compilers.translation_units(sample(variants_of(name, "sm_90"), "sm_90", one_in=30), 32):
        assert compilers.nvrtc(unit, "sm_90").startswith(b"\x7fELF")


def test_a_current_clang_builds_for_gfx950_and_keeps_denormals():
    for unit in compilers.translation_units(sample(variants_for("gfx950"), "gfx950", one_in=60), 64):
        assembly = compilers.clang(unit, "gfx950")
        assert set(re.findall(r"\.wavefront_size: *(\d+)", assembly)) == {"64"}
        assert set(re.findall(r"amdhsa_float_denorm_mode_32 (\d)", assembly)) == {"3"}


def test_the_wrong_wave_size_does_not_build():
    with pytest.raises(RuntimeError, match="waves of 64 lanes"):
        compilers.hiprtc_bitcode(next(compilers.translation_units(variants_for("sm_90")[:1], 32)), "gfx942")
