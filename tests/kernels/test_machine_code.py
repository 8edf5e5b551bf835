"""What AMD's compiler makes of the hot kernels. With no AMD GPU to time, this is what holds their tuning."""

import functools
import re

import pytest

from tests.support import compilers, machine_code
from tests.support.variants import source_of, variants_for

pytestmark = pytest.mark.toolchain

TARGETS = ("gfx942", "gfx1100")

# The file, the kernel, the least waves a SIMD on gfx942 (of 8) and gfx1100 (of 16), and the variant.
# The first variant that agrees with the last column, and elsewhere with USUAL, is the one read.
HOT_KERNELS = {
    "sum": ("spmm", "spmm", 7, 16, {"FORM": "COPY_LHS"}),
    "sum of scalars": ("spmm", "spmm", 8, 16, {"FORM": "COPY_LHS", "VEC": 1, "ALIGN": 1}),
    "sum in bf16": ("spmm", "spmm", 5, 16, {"FORM": "COPY_LHS", "scalar_t": "bf16", "VEC": 8, "ALIGN": 8}),
    "max with argmax": ("spmm", "spmm", 6, 16, {"FORM": "COPY_LHS", "Reducer": "ArgMax"}),
    "softmax": ("spmm", "spmm", 6, 16, {"FORM": "COPY_LHS", "Reducer": "Softmax"}),
    "weighted sum": ("spmm", "spmm", 7, 16, {"FORM": "WEIGHTED"}),
    "wide weighted sum": ("spmm", "spmm", 6, 16, {"FORM": "WEIGHTED", "VEC": 8}),
    "attention on a block": ("attention_means", "attention_means", 4, 12, {}),
    "attention on a block backward": ("attention_means", "attention_gradients", 3, 8, {}),
    "weighted sum backward": ("spmm", "spmm", 5, 16, {"FORM": "WEIGHTED_AND_DOTS"}),
    "max backward": ("spmm", "spmm", 8, 16, {"FORM": "COPY_ARGMAX"}),
    "weighted max backward": ("spmm", "spmm", 5, 16, {"FORM": "ARGMAX_ONLY"}),
    "edge messages": ("sddmm", "sddmm", 5, 16, {"FORM": "ANY_MESSAGE"}),
    "edge dots": ("sddmm", "sddmm", 5, 16, {"FORM": "DOT"}),
    "edge dots by row": ("sddmm", "sddmm", 8, 16, {"FORM": "DOT_WITH_ROW"}),
    "sort": ("coo_to_csr", "scatter", 3, 8, {"carry_t": "u32"}),
    "uniform pick": ("sample_rows", "sample_rows", 8, 16, {}),
    "weighted pick": ("sample_weighted", "sample_weighted", 5, 12, {}),
    "fused uniform pick": ("sample_hops", "pick", 8, 16, {}),
    "fused weighted pick": ("sample_hops", "pick_by_weight", 5, 12, {}),
    "random walk": ("random_walk", "random_walk", 8, 16, {}),
    "normalising a softmax": ("edge_softmax", "normalize", 8, 16, {}),
    "softmax of short rows": ("edge_softmax", "short_rows", 8, 16, {}),
    "max backward by scatter": ("max_gradient", "add_scaled", 8, 16, {}),
    "typed linear": ("segment_mm", "multiply", 5, 16, {}),
    "nearest neighbours": ("knn", "knn", 5, 12, {}),
    "radius search": ("radius_search", "write_near", 8, 16, {}),
    "spline basis": ("spline_basis", "spline_basis", 8, 16, {}),
    "edge lookup": ("lookup", "find_pairs", 8, 16, {}),
    "fused attention": ("fused_messages", "fused_messages", 4, 12, {}),
    "batch norm's moments": ("batch_norm", "batch_norm_moments", 6, 16, {}),
    "batch norm": ("batch_norm", "batch_norm_apply", 4, 16, {}),
    "batch norm's backward sums": ("batch_norm", "batch_norm_sums", 8, 16, {}),
    "batch norm backward": ("batch_norm", "batch_norm_gradient", 5, 16, {}),
}
USUAL = {"index_t": "i64", "scalar_t": "float", "weight_t": "float", "VEC": 4, "ALIGN": 4, "Reducer": "Sum"}


@functools.cache
def _binary(number, target):
    return compilers.hiprtc(source_of(*variants_for(target)[number], compilers.AMD_WAVES[target]), target)


@functools.cache
def read(name, target):
    """The kernel's occupancy, and its assembly."""
    file, kernel, *_, chosen = HOT_KERNELS[name]
    wanted = USUAL | chosen
    number = next(
        number
        for number, (candidate, parameters) in enumerate(variants_for(target))
        if candidate == file and all(parameters.get(key, value) == value for key, value in wanted.items())
    )
    binary = _binary(number, target)
    (record,) = (record for record in compilers.amd_kernels(binary) if record[".name"] == kernel)
    return machine_code.occupancy(record, target), "\n".join(machine_code.instructions(binary, kernel, target))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", HOT_KERNELS)
def test_it_has_its_occupancy_and_no_flat_loads(name, target):
    occupancy, assembly = read(name, target)
    assert occupancy >= HOT_KERNELS[name][2 + TARGETS.index(target)]
    assert "global_load" in assembly
    assert not re.findall("flat_load.*", assembly), "read through in_global_memory(pointer)"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["weighted sum", "weighted sum backward", "edge messages"])
def test_the_cache_hint_survives(name, target):
    assert re.search(r"global_load.* (nt|slc)\b", read(name, target)[1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["weighted sum backward", "edge dots", "edge dots by row"])
def test_dot_products_use_the_dpp_patterns_that_the_simulation_models(name, target):
    patterns = set(re.findall(r"_dpp .* (\S+) row_mask", read(name, target)[1]))
    assert patterns == {"quad_perm:[1,0,3,2]", "quad_perm:[2,3,0,1]", "row_half_mirror", "row_mirror"}


@pytest.mark.parametrize("target", TARGETS)
def test_a_sum_branches_around_the_division_of_a_mean(target):
    """The block that divides is skipped by a branch, and holds no store."""
    (block,) = (
        block for block in re.split("s_cbranch|s_or_b.. exec", read("sum", target)[1]) if "v_div_fixup" in block
    )
    assert "global_store" not in block


@pytest.mark.parametrize("target", TARGETS)
def test_rows_are_cleared_by_the_widest_stores(target):
    number = [file for file, _ in variants_for(target)].index("clear_rows")
    assembly = "\n".join(machine_code.instructions(_binary(number, target), "clear_rows", target))
    assert re.search("global_store_(dwordx4|b128)", assembly)
    assert "flat_" not in assembly
