"""When a layer may take another order than DGL's: on which graphs and features, and with which parts."""

from typing import Any

from dgl.nn.pytorch.utils import Identity
from torch import Tensor, nn

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.checkpoints import in_every_run
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.library import is_dense, real_sizes
from dgl_hip_ops.primitives.common.precision import computed_dtype
from dgl_hip_ops.torch_compat import has_hooks

_DROPOUTS = (nn.Dropout, nn.Identity, Identity)


def narrowing_relation(g: Any) -> Adjacency | None:
    """The one relation of a GPU graph, if it has fewer destinations than sources, and fusion is not off."""
    if type(getattr(g, "_graph", None)) is not DeviceIndex or scope.mode() is scope.Mode.OFF:
        return None
    relation, *others = g._graph.graph.relations
    num_src, num_dst, _ = real_sizes(relation.sizes)
    return relation if num_dst < num_src and not others else None


def is_unwatched(part: Any) -> bool:
    """Whether no user's code runs when this module of torch's is called."""
    return in_every_run(part, not has_hooks([part]) and "forward" not in vars(part))


def is_dropout(part: Any) -> bool:
    """Whether the module keeps the shape and the type of its input."""
    return type(part) in _DROPOUTS and is_unwatched(part)


def is_linear(part: Any) -> bool:
    """Whether the module is only a matrix and a bias."""
    return type(part) is nn.Linear and is_dense(part.weight) and is_unwatched(part)


def commutes_with_sums(part: Any) -> bool:
    """Whether the module only multiplies by a matrix."""
    return is_linear(part) and part.bias is None


def takes(weight: Tensor, x: Any, relation: Adjacency, side: int) -> bool:
    """Whether x is a plain table with a row for each node of that side, which a dense layer of that weight takes."""
    is_in_place = is_dense(x) and x.device == weight.device == relation.device and x.is_floating_point()
    fits = is_in_place and x.shape == (relation.sizes[side], weight.shape[1])
    return fits and (x.dtype is weight.dtype or computed_dtype(x) is computed_dtype(weight))
