"""Launches attention_means.cu. The package says what each function computes."""

import functools
import math

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.attention_means.arguments import Attended, Gradients, Scored, new_gradients, new_results
from dgl_hip_ops.primitives.common.launching import C_TYPES, NARROWEST_WAVE, VECTOR_BYTES, aligned, ceil_div, ceil_log2
from dgl_hip_ops.primitives.common.sparse import DST, Formats, csr_by


def parameters(heads: int, width: int, dtype: torch.dtype, tuning: runtime.Tuning) -> dict[str, str | int]:
    """The kernel file's parameters, all but index_t. A head takes the fewest lanes that its features fit in."""
    words, vector = max(dtype.itemsize // 4, 1), math.gcd(VECTOR_BYTES // max(dtype.itemsize, 4), width)
    lanes = min(1 << ceil_log2(ceil_div(width * words, tuning.attention_share)), NARROWEST_WAVE)
    share = ceil_div(width, lanes * vector) * vector * words
    in_flight = min(max(2 * tuning.attention_share // share, 1), tuning.fused_in_flight)
    sizes = {"VEC": vector, "HEADS": heads, "HEAD_LANES": lanes, "WIDTH": width, "IN_FLIGHT": in_flight}
    return {"scalar_t": C_TYPES[dtype], **sizes}


@functools.lru_cache(maxsize=256)
def _plan(
    driver: runtime.Driver, heads: int, width: int, dtype: torch.dtype, id_dtype: torch.dtype
) -> tuple[runtime.Program, int]:
    """The program, and the threads of one stream."""
    chosen = parameters(heads, width, dtype, driver.tuning)
    program = driver.program("attention_means", driver.tuning.attention_block, index_t=C_TYPES[id_dtype], **chosen)
    return program, heads * int(chosen["HEAD_LANES"])


class _Launches:
    """The launches of one call. It keeps the tensors that `forward` points to."""

    def __init__(self, scored: Scored, attended: Attended, graph: Formats, sparseness: int) -> None:
        """Launches a thread for every `sparseness` that can be resident, or fewer."""
        csc, (heads, _, width), driver = csr_by(graph, DST), scored.scorers.shape, runtime.driver(scored.sources.device)
        self.program, threads = _plan(driver, heads, width, scored.sources.dtype, csc.indptr.dtype)
        self.streams = min(graph.num_dst, ceil_div(driver.properties.resident_threads, threads * sparseness))
        self.blocks = self.program.blocks_for(self.streams * threads)
        self._tables = [None if table is None else aligned(table) for table in scored[:4]]
        self.forward = self.program.AttentionArgs(
            indptr=csc.indptr,
            indices=csc.indices,
            edge_ids=csc.edge_ids,
            num_rows=graph.num_dst,
            streams=self.streams,
            slope=scored.slope,
            **dict(zip(Scored._fields, self._tables, strict=False)),
            **attended._asdict(),
        )


def attention_means(scored: Scored, graph: Formats) -> Attended:
    launches = _Launches(scored, attended := new_results(scored, graph), graph, 1)
    launches.program.launch("attention_means", launches.blocks, launches.forward)
    return attended


def attention_gradients(
    gradient: Tensor, scored: Scored, attended: Attended, graph: Formats, to_features: bool, real_rows: Tensor | None
) -> Gradients:
    # Each stream leaves a sum, so there are only as many as its registers let run at once.
    launches = _Launches(scored, attended, graph, runtime.tuning_of(gradient.device).threads_an_attention_sum)
    program, found, gradient = launches.program, new_gradients(scored, graph, to_features), aligned(gradient)
    by_stream = gradient.new_empty((launches.streams, *scored.scorers.shape))
    weights, of_logits = torch.empty_like(attended.logits), torch.empty_like(attended.logits)
    args = program.GradientArgs(
        forward=launches.forward,
        gradient=gradient,
        real_rows=real_rows,
        of_scorers=by_stream,
        weights=weights,
        of_logits=of_logits,
        of_factors=found.factors,
        of_sources=found.sources,
        of_destinations=found.destinations,
    )
    program.launch("attention_gradients", launches.blocks, args)
    if to_features:
        program.launch("feature_gradients", program.blocks_for(ceil_div(found.destinations.nbytes, VECTOR_BYTES)), args)
    torch.sum(by_stream, 0, out=found.scorers)
    return found
