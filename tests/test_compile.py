"""Every program that can be launched builds with the vendors' real compilers."""

import itertools
import os
import re

import pytest

from dgl_hip_ops.runtime.source import KERNELS
from tests.support import compilers
from tests.support.variants import VARIANTS, source_of

pytestmark = pytest.mark.toolchain

MAX_SHARED_BYTES = 64 << 10


def family(variant):
    name, parameters = variant
    return "-".join([name, *(parameters[key] for key in ("FORM", "Reducer") if key in parameters)])


FAMILIES = {name: list(members) for name, members in itertools.groupby(sorted(VARIANTS, key=family), family)}


def members(name, turn):
    """All in CI, which takes a quarter of an hour. Elsewhere one, and another for each architecture."""
    return FAMILIES[name] if os.environ.get("CI") else [FAMILIES[name][turn * 5 % len(FAMILIES[name])]]


def test_every_kernel_file_has_variants():
    assert {name for name, _ in VARIANTS} == {path.stem for path in KERNELS.glob("*.cu")}


@pytest.mark.parametrize("architecture", compilers.AMD_WAVES)
@pytest.mark.parametrize("name", FAMILIES)
def test_hiprtc_builds_it_without_scratch_memory(name, architecture):
    wave = compilers.AMD_WAVES[architecture]
    for variant in members(name, list(compilers.AMD_WAVES).index(architecture)):
        for kernel in compilers.amd_kernels(compilers.hiprtc(source_of(*variant, wave), architecture)):
            assert (kernel[".wavefront_size"], kernel[".private_segment_fixed_size"]) == (wave, 0), (
                kernel[".name"],
                variant,
            )
            assert kernel[".group_segment_fixed_size"] <= MAX_SHARED_BYTES


@pytest.mark.parametrize("name", FAMILIES)
def test_nvrtc_builds_it(name):
    for variant in members(name, 0):
        assert compilers.nvrtc(source_of(*variant, 32), "sm_90").startswith(b"\x7fELF")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_current_clang_builds_it_for_gfx950(name):
    for variant in members(name, 1)[::3]:
        assert set(re.findall(r"\.wavefront_size: *(\d+)", compilers.clang(source_of(*variant, 64), "gfx950"))) == {
            "64"
        }


def test_the_wrong_wave_size_does_not_build():
    with pytest.raises(RuntimeError, match="waves of 64 lanes"):
        compilers.hiprtc(source_of(*VARIANTS[0], 32), "gfx942")


def test_amd_code_keeps_denormals():
    assert set(
        re.findall(r"amdhsa_float_denorm_mode_32 (\d)", compilers.clang(source_of(*VARIANTS[0], 64), "gfx950"))
    ) == {"3"}
