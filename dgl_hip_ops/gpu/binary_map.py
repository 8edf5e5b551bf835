"""Launches binary_map.cu."""

from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.gpu import teams
from dgl_hip_ops.gpu.common import C_TYPES, ceil_log2
from dgl_hip_ops.gpu.features import describe, expand
from dgl_hip_ops.layouts import Compressed, Operand, PreparedMap
from dgl_hip_ops.runtime import NULL

# How many entries a lane loads before it uses any. More hide more latency, but take registers.
IN_FLIGHT = {"ANY_MESSAGE": 4, "WINNERS_ONLY": 4, "DOT": 4, "DOT_WITH_ROW": 2}
# Most maps go through a COO, where waves have equal work and the rate of starting blocks is the limit.
BLOCK = 128


def prepare_map(
    edges: Compressed | Tensor, op: str, lhs: Operand, rhs: Operand | None, winners: Operand | None = None
) -> PreparedMap:
    """The messages come in the order of edge ids, and may not be empty. It keeps none of the features.

    `edges` is a CSR to go through row by row, or one end of a COO. With `winners`, messages that
    did not win are zero.
    """
    swapped = op == "dot" and lhs.by_row
    if swapped and rhs is not None:
        lhs, rhs = rhs, lhs
    features = describe(op, lhs, rhs)
    data, vector = lhs.data, features.vector
    driver = runtime.driver(data.device)
    share, gpu = driver.share, driver.properties

    form = "ANY_MESSAGE" if winners is None else "WINNERS_ONLY"
    shape, columns, depth, dot_bits = features.shape, features.width // vector, 1, 0
    if op == "dot" and rhs is not None:
        depth, shape = shape[-1], (*shape[:-1], 1)
        form = "DOT_WITH_ROW" if rhs.by_row and depth <= vector * gpu.wave else "DOT"
        dot_bits = ceil_log2(min(depth // vector, gpu.wave))
        columns = features.width // depth << dot_bits

    if isinstance(edges, Tensor):
        ids, indptr, out_index, row_count, entries = edges, None, None, 0, edges.shape[0]
        team = teams.over_edges(gpu, entries, columns, IN_FLIGHT[form])
    else:
        ids = indptr = edges.indptr
        out_index, row_count, entries = edges.edge_ids, indptr.shape[0] - 1, edges.entries
        team = teams.over_rows(gpu, edges, columns, IN_FLIGHT[form], True)

    program = driver.program(
        "binary_map",
        BLOCK,
        Id=C_TYPES[ids.dtype],
        Real=C_TYPES[data.dtype],
        VEC=vector,
        FORM=form,
        IN_FLIGHT=IN_FLIGHT[form],
    )
    threads, out_shape = team.threads, (entries, *shape)
    fixed: tuple[int | bytes, ...] = (
        *(features.packed, share(indptr), row_count, entries, team.piece_bits, team.pieces, columns),
        *(team.lane_bits, team.slice_bits, depth, dot_bits, share(out_index)),
        *[NULL if operand is None else share(operand.row_index) for operand in (lhs, rhs, winners)],
    )

    def run(left: Tensor, right: Tensor | None, won: Tensor | None) -> Tensor:
        if right is not None and swapped:
            left, right = right, left
        if right is not None and features.expanded:
            left, right = expand(left, features.shape), expand(right, features.shape)
        out = left.new_empty(out_shape)
        program.launch_in_parts("binary_map", threads, *fixed, share(left), share(right), share(won), share(out))
        return out

    return run
