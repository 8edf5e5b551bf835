"""Every program that the launchers can ask for. The tests of the kernels fail on any that is not listed.

Each tests/primitives/test_NAME.py lists those of kernels/NAME.cu in a function `variants(tuning)`.
"""

import functools
import importlib
import itertools

from dgl_hip_ops.runtime.source import KERNELS, assemble
from dgl_hip_ops.runtime.tuning import tuning_for

INDEX_TYPES = ("i32", "i64")
SCALAR_TYPES = ("float", "double", "f16", "bf16")
WEIGHT_TYPES = (*SCALAR_TYPES, "u8", "i8")


def combinations(**choices):
    """Each index type with every combination of the choices. A choice that is no tuple is fixed."""
    choices = {"index_t": INDEX_TYPES} | {name: x if isinstance(x, tuple) else (x,) for name, x in choices.items()}
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def vectorised(**choices):
    """As `combinations`, with each scalar type at every vector width that fits in 16 bytes."""
    widths = {"float": (1, 2, 4), "double": (1, 2), "f16": (1, 2, 4, 8), "bf16": (1, 2, 4, 8)}
    return [x for kind, vectors in widths.items() for x in combinations(scalar_t=kind, VEC=vectors, **choices)]


@functools.cache
def variants_for(architecture):
    """A kernel file's name and its parameters, for each program."""
    tuning = tuning_for(architecture)
    return [
        (path.stem, {"BLOCK": tuning.block} | parameters)
        for path in sorted(KERNELS.glob("*.cu"))
        for parameters in importlib.import_module(f"tests.primitives.test_{path.stem}").variants(tuning)
    ]


def source_of(name, parameters, wave):
    return assemble(name, {"WAVE": wave, **parameters})
