"""Functions that read a shape, rearrange features, or make a tensor of some shape."""

import math
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.fusion.mailbox.refusal import require
from dgl_hip_ops.fusion.mailbox.rules.table import Call, after_dropping, position, positions, rule
from dgl_hip_ops.fusion.mailbox.sizes import DEGREE, NODES
from dgl_hip_ops.fusion.mailbox.values import Value
from dgl_hip_ops.primitives.common.sparse import DST, EDGE

_ALL = slice(None)


@rule("shape size")
def _shape(call: Call, input: Value, dim: Any = None) -> Any:
    return torch.Size(input.shape) if dim is None else input.shape[dim]


@rule("dim ndim ndimension dtype device is_cuda is_floating_point requires_grad")
def _form(call: Call, input: Value) -> Any:
    return call.function(input.tensor)


@rule("t T mT item numel __len__ __bool__ __float__ __int__ tensor as_tensor arange eye linspace")
def _only_of_shared_tensors(call: Call, *_: Any, **__: Any) -> None:
    require(False)


def _inserted(axis: int | None, at: int, count: int = 1) -> int | None:
    """Where the ragged axis is once that many dimensions have been put in at that position."""
    return axis and axis + count * (at <= axis)


@rule("unsqueeze", views=True)
def _unsqueeze(call: Call, input: Value, dim: int) -> Any:
    return call.run(_inserted(input.axis, position(dim, input.ndim + 1)))


@rule("squeeze", views=True)
def _squeeze(call: Call, input: Value, dim: Any = None) -> Any:
    dropped = [at for at in positions(dim, input.ndim) if input.tensor.shape[at] == 1]
    return call.run(after_dropping(input.axis, dropped))


@rule("select unbind", views=True)
def _select(call: Call, input: Value, dim: int = 0, index: int = 0) -> Any:
    return call.run(after_dropping(input.axis, [position(dim, input.ndim)]))


@rule("chunk split tensor_split", views=True)
def _split(call: Call, input: Value, parts: Any = None, dim: int = 0, **_: Any) -> Any:
    require(call.values == [input] and position(dim, input.ndim) != input.axis)
    return call.run(input.axis)


@rule("narrow", views=True)
def _narrow(call: Call, input: Value, dim: int, start: int, length: int) -> Any:
    return _split(call, input, None, dim)


@rule("flatten", views=True)
def _flatten(call: Call, input: Value, start_dim: int = 0, end_dim: int = -1) -> Any:
    start, end = positions((start_dim, end_dim), input.ndim)
    require(start != input.axis or start == end)
    return call.run(after_dropping(input.axis, list(range(start + 1, end + 1))))


@rule("unflatten", views=True)
def _unflatten(call: Call, input: Value, dim: int, sizes: Any) -> Any:
    require((at := position(dim, input.ndim)) != input.axis)
    return call.run(_inserted(input.axis, at, len(sizes) - 1))


@rule("transpose swapaxes", views=True)
def _transpose(call: Call, input: Value, dim0: int, dim1: int) -> Any:
    first, second = positions((dim0, dim1), input.ndim)
    return call.run({first: second, second: first}.get(input.axis or 0, input.axis))


def _listed(given: tuple[Any, ...]) -> list[Any]:
    """Sizes or dimensions, which torch takes one by one or in a sequence."""
    return list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)


@rule("permute", views=True)
def _permute(call: Call, input: Value, *order: Any, dims: Any = None) -> Any:
    others = positions(_listed(order or (dims,))[1:], input.ndim)
    return call.run(input.axis and 1 + others.index(input.axis))


@rule("__getitem__", views=True)
def _index(call: Call, input: Value, index: Any) -> Any:
    """Picks features by numbers and slices. All nodes and all messages must be kept."""
    parts = list(index) if type(index) is tuple else [index]
    bounds = [x for part in parts for x in ((part.start, part.stop, part.step) if type(part) is slice else (part,))]
    require(all([type(x) is int or x is None or x is ... for x in bounds]))
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [_ALL] * (input.ndim - len([x for x in parts if x is not None and x is not ...]))
    require(parts[0] == _ALL)
    if input.axis is None:
        return call.run(None)
    ragged = [at for at, part in enumerate(parts) if part is not None][input.axis]
    require(parts[ragged] == _ALL)
    return call.run(len([part for part in parts[:ragged] if type(part) is not int]))


@rule("cat concat concatenate stack")
def _join(call: Call, tensors: Any, dim: int = 0) -> Any:
    axis, ndim = tensors[0].axis, tensors[0].ndim
    require(not call.shared and all([(x.axis, x.ndim) == (axis, ndim) for x in tensors]))
    if call.name == "stack":
        return call.run(_inserted(axis, position(dim, ndim + 1)))
    require(position(dim, ndim) != axis)
    joined = call.run(axis)
    joined.is_unsaved = True
    return joined


def _real_shape(call: Call, shape: list[Any]) -> tuple[list[int], int | None]:
    """The shape of the real tensor for one that starts with the nodes, and its ragged axis."""
    ragged = [at for at, size in enumerate(shape) if size is DEGREE]
    features = [1 if size is DEGREE else size for size in shape[1:]]
    require(shape[0] is NODES and len(ragged) <= 1 and all([type(size) is int for size in features]))
    return [call.segments.relation.sizes[EDGE if ragged else DST], *features], ragged[0] if ragged else None


def _is_inferred(size: Any) -> bool:
    return type(size) is int and size == -1


@rule("view reshape view_as reshape_as", views=True)
def _reshape(call: Call, input: Value, *sizes: Any, shape: Any = None) -> Value:
    """Regroups the features before the ragged axis, and those after it."""
    shape = sizes[0].shape if call.name.endswith("_as") else _listed(sizes or (shape,))
    require(sum(map(_is_inferred, shape)) <= 1)
    shape[0] = NODES if _is_inferred(shape[0]) else shape[0]
    if input.axis is not None and not any([size is DEGREE for size in shape]):
        shape = [DEGREE if _is_inferred(size) else size for size in shape]
    real, axis = _real_shape(call, shape)
    require((axis is None) == (input.axis is None))
    result = input.tensor.reshape(real)
    require(math.prod(result.shape[1:axis]) == math.prod(input.tensor.shape[1 : input.axis]))
    return Value(result, axis)


@rule("expand expand_as broadcast_to", views=True)
def _expand(call: Call, input: Any, *sizes: Any) -> Any:
    """Broadcasts a value or a shared tensor, also along the nodes and the ragged axis."""
    shape = sizes[0].shape if call.name == "expand_as" else _listed(sizes)
    if isinstance(input, Value):
        shape = [own if _is_inferred(size) else size for own, size in zip(input.shape, shape, strict=True)]
    real, axis = _real_shape(call, shape)
    require(input.axis in (None, axis) if isinstance(input, Value) else len(shape) > input.ndim or len(input) == 1)
    call.function, call.args, call.sizes = Tensor.expand, (input, real), []
    return call.run(axis)


@rule("repeat")
def _repeat(call: Call, input: Value, *counts: Any) -> Any:
    first, *others = _listed(counts)
    real, axis = _real_shape(call, [NODES, *others])
    require(type(first) is int and first == 1 and len(real) == input.ndim and not (axis and input.axis))
    if axis := axis or input.axis:
        require(real[axis] == input.tensor.shape[axis] == 1)
    call.args, call.sizes = (input, [1, *real[1:]]), []
    return call.run(axis)


@rule("zeros ones full new_zeros new_ones new_full")
def _filled(call: Call, *args: Any, **options: Any) -> Any:
    like = [x.tensor if isinstance(x, Value) else x for x in args[: call.name.startswith("new")]]
    rest = args[len(like) :]
    if not call.sizes:
        return call.function(*like, *rest, **options)
    shape, fill = (list(rest[0]), rest[1:]) if call.name.endswith("full") else (_listed(rest), ())
    real, axis = _real_shape(call, shape)
    result = call.function(*like, real, *fill, **options)
    require(result.device == call.segments.relation.device, "makes a tensor on another device")
    return Value(result, axis)
