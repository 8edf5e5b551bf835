"""The rules for our own operators. Spare edges join spare nodes, so message passing needs no mask."""

from typing import Any

from torch import Tensor

from dgl_hip_ops.primitives.common.sparse import Formats
from dgl_hip_ops.replay.axes import length_of
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation, as_it_is, rule

# These keep spare rows apart.
rule("degrees divide_by_degrees coo_to_csr csr_transpose compress_rows expand_rows in_edge_order")(as_it_is)
rule("group_by_type segment_product head_product masked_batch_norm")(as_it_is)


@rule("spmm spmm_argmax sddmm edge_softmax edge_softmax_gradient weighted_sum_gradients max_gradient fused_messages")
@rule("attention_means")
def _messages(padding: Padding, operation: Operation) -> Any:
    """Passes messages. Where padded rows are grouped into rows that are not, as by type, only a sum can be masked."""
    graph: Formats = operation["graph"]
    features = [x for x in operation.tensors if x.is_floating_point()]
    if any([dim for x in features for dim in padding.dims(x)]):
        raise operation.refusal()
    is_closed = all([not nodes or nodes in padding.axes for nodes in (graph.num_src, graph.num_dst)])
    if is_closed or graph.nnz not in padding.axes or operation.name == "sddmm":
        return operation.run()
    if operation.name != "spmm" or (operation["message"].op, operation["message"].reduce) != ("copy", "sum"):
        raise operation.refusal()
    return operation.run(lhs=padding.zeroed(operation["lhs"])[0])


@rule("attention_gradients")
def _attention_gradients(padding: Padding, operation: Operation) -> Any:
    """Sums the scorers' gradient over the real destinations alone. `attention_means` has taken the graph."""
    axis = padding.axes.get(operation["graph"].num_dst)
    return operation.run(real_rows=axis and padding.number(length_of(axis)))


@rule("segment_outer head_outer")
def _outer_products(padding: Padding, operation: Operation) -> Any:
    rows, others = padding.zeroed(operation["rows"], operation["others"])
    return operation.run(rows=rows, others=others)


def batch_sizes(padding: Padding, lengths: Tensor) -> tuple[Tensor, int] | None:
    """If the tensor holds the sizes of a batch's graphs, the buffer that it was made from and their sum; else None."""
    found = padding.noted(lengths).get("lengths")
    return found if found is not None and lengths.shape == found[0].shape else None


@rule("segment_offsets")
def _offsets(padding: Padding, operation: Operation) -> Any:
    """Computes offsets, but only of a batch's own sizes, in which the spare rows belong to spare segments."""
    if (found := batch_sizes(padding, operation["lengths"])) is None or found[1] != operation["rows"]:
        raise operation.refusal()
    return operation.run(lengths=found[0])
