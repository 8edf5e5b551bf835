"""Operations that keep rows apart. Only their gradients for parameters sum over rows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.replay.axes import is_prefix, length_of
from dgl_hip_ops.replay.padding import Padding
from dgl_hip_ops.replay.rules.table import Operation, as_it_is, rule

_NONE = 0  # the code of a loss that is not reduced


# These are pointwise, or only make a tensor.
rule(
    "clone copy _to_copy fill zero lift_fresh lift_fresh_copy where masked_fill floor_divide rsub complex polar "
    "empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full new_empty_strided "
    "empty zeros ones full eye empty_strided empty_permuted _efficientzerotensor "
    "relu relu6 leaky_relu elu celu selu gelu silu mish softplus softshrink hardshrink hardtanh hardsigmoid hardswish "
    "threshold log_sigmoid_forward _prelu_kernel abs absolute __and__ __or__ __xor__ __iand__ __ior__ __ixor__ "
    "leaky_relu_backward elu_backward gelu_backward silu_backward mish_backward softplus_backward softshrink_backward "
    "hardshrink_backward hardtanh_backward hardsigmoid_backward hardswish_backward threshold_backward "
    "log_sigmoid_backward _prelu_kernel_backward native_dropout native_dropout_backward _masked_scale "
    "_thnn_fused_lstm_cell _thnn_fused_gru_cell"
)(as_it_is)


@rule("bernoulli")
def _dropout_mask(padding: Padding, operation: Operation) -> Any:
    if operation.name != "bernoulli_" or isinstance(operation["p"], Tensor):
        raise operation.refusal()
    return operation.run()


@rule(
    "mse_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy binary_cross_entropy_with_logits "
    "mse_loss_backward smooth_l1_loss_backward huber_loss_backward soft_margin_loss_backward "
    "binary_cross_entropy_backward"
)
def _loss_of_each(padding: Padding, operation: Operation) -> Any:
    """Gives a loss that is not reduced, of zeroed inputs: a kernel asserts that they are probabilities."""
    if operation["reduction"] != _NONE:
        raise operation.refusal()
    return _of_zeroed(padding, operation)


def _must_be_prefixes(padding: Padding, operation: Operation, lengths: Sequence[int]) -> None:
    if not all([is_prefix(padding.axes[length]) for length in lengths if length in padding.axes]):
        raise operation.refusal()


@rule("tril triu")
def _triangle(padding: Padding, operation: Operation) -> Any:
    _must_be_prefixes(padding, operation, operation["self"].shape[-2:])
    return operation.run()


@rule("nll_loss_forward nll_loss_backward")
def _nll_loss(padding: Padding, operation: Operation) -> Any:
    """Runs nll_loss with the spare rows ignored. The classes may be padded too, as in a contrastive loss."""
    _must_be_prefixes(padding, operation, operation["self"].shape[-1:])
    target, classes, ignored = operation["target"], operation["self"].shape[-1], operation["ignore_index"]
    if classes in padding.axes:  # a spare class is out of range
        is_valid = (target < padding.number(length_of(padding.axes[classes]))) | (target == ignored)
        target = torch.where(is_valid, target, padding.scalar(classes + (classes == ignored), target))
    return operation.run(target=padding.filled(target, ignored))


@rule("_thnn_fused_lstm_cell_backward_impl _thnn_fused_gru_cell_backward _trilinear")
def _of_zeroed(padding: Padding, operation: Operation) -> Any:
    names = [name for name, x in operation.arguments.items() if isinstance(x, Tensor)]
    return operation.run(**dict(zip(names, padding.zeroed(*[operation[name] for name in names]), strict=True)))


def _after(first: int, padding: Padding, operation: Operation, x: Tensor) -> Any:
    """Runs an operation that works on the dimensions of x from `first` on."""
    if any([dim >= first % max(x.ndim, 1) for dim in padding.dims(x)]):
        raise operation.refusal()
    return _of_zeroed(padding, operation) if operation.name.endswith("backward") else operation.run()


@rule("native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward")
def _normalise_rows(padding: Padding, operation: Operation) -> Any:
    return _after(-len(operation["normalized_shape"]), padding, operation, operation["input"])


@rule("native_group_norm native_group_norm_backward convolution convolution_backward")
def _of_each_sample(padding: Padding, operation: Operation) -> Any:
    if operation["weight"] is not None and padding.dims(operation["weight"]):
        raise operation.refusal()
    return _after(1, padding, operation, operation["input"])


@rule("native_batch_norm native_batch_norm_backward")
def _normalise_by_running_statistics(padding: Padding, operation: Operation) -> Any:
    if operation["training"] or operation["train"]:
        raise operation.refusal()
    return _of_each_sample(padding, operation)


@rule("_linalg_det linalg_inv_ex avg_pool2d avg_pool2d_backward _adaptive_avg_pool2d")
@rule("max_pool2d_with_indices max_pool2d_with_indices_backward _adaptive_avg_pool2d_backward")
@rule("adaptive_max_pool2d adaptive_max_pool2d_backward")
def _of_matrices(padding: Padding, operation: Operation) -> Any:
    return _after(-2, padding, operation, operation.tensors[0])


@rule("_cdist_forward _cdist_backward _euclidean_dist")
def _distances(padding: Padding, operation: Operation) -> Any:
    return _after(-1, padding, operation, operation["x1"])


@rule("replication_pad1d replication_pad1d_backward reflection_pad1d reflection_pad1d_backward")
@rule("upsample_nearest1d upsample_nearest1d_backward upsample_linear1d upsample_linear1d_backward")
def _of_vectors(padding: Padding, operation: Operation) -> Any:
    return _after(-1, padding, operation, operation.tensors[0])


@rule("bucketize searchsorted")
def _search(padding: Padding, operation: Operation) -> Any:
    return _after(
        -1, padding, operation, operation["boundaries" if operation.name == "bucketize" else "sorted_sequence"]
    )


@rule("_scaled_dot_product_efficient_attention _scaled_dot_product_efficient_attention_backward")
def _attention_within_rows(padding: Padding, operation: Operation) -> Any:
    if any([dim for x in operation.tensors for dim in padding.dims(x)]) or operation["dropout_p"]:
        raise operation.refusal()
    return operation.run()


@rule(
    "glu glu_backward linalg_cross flip roll topk kthvalue median mode var std var_mean std_mean mean cumprod "
    "cummax cummin logcumsumexp unbind unfold select_scatter slice_scatter _fft_r2c _fft_c2r _fft_c2c"
)
def _within_rows(padding: Padding, operation: Operation) -> Any:
    """Runs an operation along some dimensions, of which none may be padded."""
    name = next((name for name in ("dims", "dimension") if name in operation.arguments), "dim")
    if set(operation.dims(name)) & set(padding.dims(operation.tensors[0])):
        raise operation.refusal()
    return operation.run()
