"""Launches binary_reduce.cu."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.gpu import teams
from dgl_hip_ops.gpu.common import C_TYPES, ceil_div
from dgl_hip_ops.gpu.features import Features, describe, expand
from dgl_hip_ops.layouts import Compressed, Operand
from dgl_hip_ops.runtime import NULL, Driver, Program

# The kernel's Reducer and `scale`.
_REDUCERS = {
    "sum": ("Sum", 1.0),
    "mean": ("Sum", 0.0),
    "prod": ("Product", 1.0),
    "max": ("Max", 1.0),
    "min": ("Max", -1.0),
}

# How many entries a lane loads before it uses any. More hide more latency, but take registers.
# On an H200, 4 to 8 were within 10% of each other on large graphs, and these were best on small ones.
IN_FLIGHT = {"COPIED": 6, "WEIGHTED": 4, "ANY_MESSAGE": 4, "WINNERS_ONLY": 4, "WEIGHTED_AND_DOTS": 4}

# Odd widths allow no wide loads, but a lane still takes several values: there are fewer waves, each
# with more in flight. On an H100 that made width 47 from 1.1 to 1.6 times as fast.
LOOSE_VECTOR, _LOOSE_FROM_WIDTH = 4, 17


class _Variant(NamedTuple):
    program: Program
    columns: int  # in vectors
    words_a_piece: int


@functools.lru_cache(maxsize=1024)
def _variant(
    driver: Driver, ids: torch.dtype, real: torch.dtype, form: str, reducer: str, width: int, aligned: int
) -> _Variant:
    is_loose = aligned == 1 and width >= _LOOSE_FROM_WIDTH and form == "COPIED" and reducer != "Softmax"
    vector = LOOSE_VECTOR if is_loose else aligned
    program = driver.program(
        "binary_reduce",
        teams.BLOCK,
        Id=C_TYPES[ids],
        Real=C_TYPES[real],
        VEC=vector,
        ALIGN=aligned,
        Reducer=reducer,
        FORM=form,
        IN_FLIGHT=IN_FLIGHT[form],
    )
    columns = ceil_div(width, vector)
    state_words = (2 if real is torch.float64 else 1) * (2 if reducer in ("ArgMax", "Softmax") else 1)
    return _Variant(program, columns, columns * vector * state_words + 1)


def launch(
    matrix: Compressed,
    form: str,
    reducer: str,
    features: Features,
    lhs: Operand,
    rhs: Operand | None,
    out: Tensor | None,
    extra: Tensor | None = None,
    *,
    scale: float = 1.0,
    empty: float = 0.0,
    winner_index: Tensor | None = None,
    own: Tensor | None = None,
) -> None:
    """The arguments are the kernel's."""
    (data, lhs_index, _), indptr, width = lhs, matrix.indptr, features.width
    driver = runtime.driver(data.device)
    share, gpu, rows = driver.share, driver.properties, indptr.shape[0] - 1
    program, columns, words_a_piece = _variant(driver, indptr.dtype, data.dtype, form, reducer, width, features.vector)
    team = teams.over_rows(gpu, matrix, columns, IN_FLIGHT[form], lhs_index is not None)
    lane_bits, slice_bits, piece_bits, pieces, threads = team
    shared = (
        *(share(indptr), rows, matrix.entries, piece_bits, pieces, width),
        NULL if form == "COPIED" and reducer != "ArgMax" else share(matrix.edge_ids),
        *(scale, empty, share(data.new_empty(pieces * words_a_piece, dtype=torch.int32)) if pieces else NULL),
        NULL if extra is None else share(extra),
        share(out),
    )
    program.launch_in_parts(
        "reduce_spans",
        threads,
        *(*shared, lane_bits, slice_bits, teams.spread_bits(pieces, rows)),
        *(features.packed, share(data), share(lhs_index)),
        *((NULL, NULL) if rhs is None else (share(rhs.data), share(rhs.row_index))),
        NULL if winner_index is None else share(winner_index),
        NULL if own is None else share(own),
    )
    if pieces:
        for threads, *shape in teams.over_partials(gpu, matrix, columns, team):
            program.launch_in_parts("merge_pieces", threads, *shared, *shape)


def _form(op: str, reducer: str, features: Features) -> str:
    if op == "copy" and reducer != "Product":
        return "COPIED"
    whole_vectors = features.vector == 1 or not features.lhs.splat
    if op == "mul" and reducer == "Sum" and whole_vectors and features.rhs.splat:
        return "WEIGHTED"
    return "ANY_MESSAGE"


def binary_reduce(
    matrix: Compressed,
    op: str,
    reducer: str,
    lhs: Operand,
    rhs: Operand | None,
    empty: float = 0.0,
    find_winners: bool = False,
    winners: Operand | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Each row's reduction, and if asked the edge that won each value. Neither may be empty.

    `empty` is the max or min of nothing. With `winners`, only messages that won are summed.
    """
    features = describe(op, lhs, rhs)
    if rhs is not None and features.expanded:
        lhs, rhs = (operand._replace(data=expand(operand.data, features.shape)) for operand in (lhs, rhs))
    elif rhs is not None and op == "mul" and features.lhs.width < features.rhs.width:
        features, lhs, rhs = describe(op, rhs, lhs), rhs, lhs
    out = lhs.data.new_empty((matrix.indptr.shape[0] - 1, *features.shape))
    kind, scale = _REDUCERS[reducer]
    if winners is not None:
        launch(matrix, "WINNERS_ONLY", kind, features, lhs, rhs, out, winners.data, winner_index=winners.row_index)
        return out, None
    found = None
    if find_winners:
        kind, found = "ArgMax", torch.empty_like(out, dtype=torch.int32)
    launch(matrix, _form(op, kind, features), kind, features, lhs, rhs, out, found, scale=scale, empty=empty)
    return out, found


def weighted_sum_gradients(
    by_source: Compressed, gradient: Tensor, values: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor] | None:
    """Both gradients of sum(values[u] * weights[e]) from one gather, or None if the shapes rule it out."""
    if values.shape[1:] != gradient.shape[1:]:
        return None
    lhs, rhs = Operand(gradient, by_source.indices), Operand(weights, by_source.edge_ids)
    features = describe("mul", lhs, rhs, values.data_ptr())
    heads, lanes = features.rhs, features.rhs.stride // features.vector
    one_weight_a_head = not features.expanded and heads.splat and heads.runs * heads.stride == features.width
    if not one_weight_a_head or lanes & lanes - 1 or lanes > runtime.driver(values.device).properties.wave:
        return None
    of_values, of_weights = torch.empty_like(values), torch.empty_like(weights)
    launch(by_source, "WEIGHTED_AND_DOTS", "Sum", features, lhs, rhs, of_values, of_weights, own=values)
    return of_values, of_weights
