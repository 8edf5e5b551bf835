"""The standard deviation of the values that share an index."""

from torch import Tensor

from dgl_hip_ops.extensions.torch_scatter.scatter import add_up, average, count_up
from dgl_hip_ops.extensions.torch_scatter.utils import broadcast, checked_size, widened


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. As in torch_scatter, the squares add up in `out`, and 1e-6 joins the count."""
    size, values = checked_size(src, index, dim, out, dim_size), widened(src) / 1
    deviations = values - average(values, index, dim, None, size, "floor").gather(
        dim, broadcast(index.long(), src, dim)
    )
    squares = add_up(deviations.square(), index, dim, None, size)
    counts = (count_up(src, index, dim, size) - int(unbiased)).clamp(min=1).to(squares.dtype) + 1e-6
    result = ((squares if out is None else out.add_(squares)) / counts).sqrt()
    return result.to(src.dtype) if src.is_floating_point() else result
