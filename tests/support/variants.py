"""Every program that the launchers can ask for. The tests of the kernels fail on any that is not here."""

import itertools

from dgl_hip_ops.gpu import teams
from dgl_hip_ops.gpu.binary_map import BLOCK as MAP_BLOCK
from dgl_hip_ops.gpu.binary_map import IN_FLIGHT as MAP_IN_FLIGHT
from dgl_hip_ops.gpu.binary_reduce import IN_FLIGHT as REDUCE_IN_FLIGHT
from dgl_hip_ops.gpu.binary_reduce import LOOSE_VECTOR
from dgl_hip_ops.gpu.coo_to_csr import ITEMS, MAX_DIGIT_BITS
from dgl_hip_ops.gpu.sample_rows import WEIGHTED_BLOCK
from dgl_hip_ops.runtime.source import assemble

IDS = ("i32", "i64")
REALS = ("float", "double", "f16", "bf16")
VECTORS = [
    (real, vector) for real, most in zip(REALS, (4, 2, 8, 8), strict=True) for vector in (1, 2, 4, 8) if vector <= most
]
WEIGHTS = ("float", "double", "f16", "bf16", "u8", "i8")
REDUCTIONS = {
    "COPIED": ("Sum", "Max", "ArgMax", "Softmax"),
    "WEIGHTED": ("Sum",),
    "ANY_MESSAGE": ("Sum", "Product", "Max", "ArgMax"),
    "WINNERS_ONLY": ("Sum",),
    "WEIGHTED_AND_DOTS": ("Sum",),
}


def _reduction(form, reducer, **parameters):
    fixed = {"BLOCK": teams.BLOCK, "Reducer": reducer, "FORM": form, "IN_FLIGHT": REDUCE_IN_FLIGHT[form]}
    return "binary_reduce", fixed | parameters


def _variants():
    for ids in IDS:
        for name in ("survey", "offsets", "sample_rows"):
            yield name, {"BLOCK": 256, "Id": ids}
        yield "random_walk", {"BLOCK": 64, "Id": ids}
        for real in REALS:
            yield "degrees", {"BLOCK": 256, "Id": ids, "Real": real}
            for reducer in ("Sum", "Max", "ArgMax"):
                yield _reduction("COPIED", reducer, Id=ids, Real=real, VEC=LOOSE_VECTOR, ALIGN=1)
        for unit in (1, 2, 4, 8, 16):
            yield "gather_rows", {"BLOCK": 256, "Id": ids, "UNIT": unit}
        for weight in WEIGHTS:
            yield "sample_weighted", {"BLOCK": WEIGHTED_BLOCK, "Id": ids, "Weight": weight}
        for bits in ("u32", "u64"):
            if (ids, bits) != ("i32", "u64"):
                yield (
                    "coo_to_csr",
                    {"BLOCK": 256, "Id": ids, "Carry": bits, "ITEMS": ITEMS, "MAX_DIGIT_BITS": MAX_DIGIT_BITS},
                )
                yield "relabel", {"BLOCK": 256, "Id": ids, "Key": bits}
            for weight in WEIGHTS:
                yield "sample_hops", {"BLOCK": 256, "Id": ids, "Key": bits, "Weight": weight}
    for ids, (real, vector) in itertools.product(IDS, VECTORS):
        common = {"Id": ids, "Real": real, "VEC": vector}
        yield "edge_softmax", {"BLOCK": 256, **common}
        for form, in_flight in MAP_IN_FLIGHT.items():
            yield "binary_map", {"BLOCK": MAP_BLOCK, "FORM": form, "IN_FLIGHT": in_flight, **common}
        for form, reducers in REDUCTIONS.items():
            for reducer in reducers:
                yield _reduction(form, reducer, ALIGN=vector, **common)


VARIANTS = list(_variants())


def source_of(name, parameters, wave):
    return assemble(name, {"WAVE": wave, **parameters})
