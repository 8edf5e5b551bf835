"""What one pass knows of its padding: which axes have spare places, and how to keep those out of a result.

Spare rows may hold anything, NaN included. They are masked wherever they could reach a real value.
"""

import ctypes
import dataclasses
import functools
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.primitives.clear_rows import clear_rows
from dgl_hip_ops.replay.axes import Axis, Joined, Rows, is_padded, is_prefix, length_of, product
from dgl_hip_ops.replay.buffers import Buffers
from dgl_hip_ops.replay.causes import DO_IT_OUTSIDE, cause, is_users
from dgl_hip_ops.replay.sizes import Size, compiled, size
from dgl_hip_ops.runtime.streams import to_device

_MAX_OFFSET = 8  # of a size that is passed as a shape, such as n + 1
_TWO_WAYS = "arranges padded rows in two ways that have the same length"
_MAX_CONSTANT_BYTES = 1 << 24


class UnfitError(CannotReplayError):
    """The model could be replayed, but not on a batch that fails the `condition`."""

    condition = ""


class TooLargeError(UnfitError):
    """On a batch of this size, the plain model has a faster way than a replay could take."""


@dataclasses.dataclass
class Findings:
    """What the rehearsals for one recording have found."""

    samples: list[list[int]]  # the sizes of the batches that were seen
    widths: set[int] = dataclasses.field(default_factory=set)  # the lengths of all axes, without padding
    conditions: dict[str, None] = dataclasses.field(default_factory=dict)  # that a batch's sizes must meet
    constants: dict[object, Tensor] = dataclasses.field(default_factory=dict)  # made ahead of the recording
    is_verified: bool = False  # whether the self-tests have passed


def refusal(what: str) -> CannotReplayError:
    """The cause for an operation that no mask makes right."""
    return cause(what, "Use readouts, pooling and row-wise operations, or do that outside the call")


class Padding:
    """The padded axes of one pass. Each has its own length, so a tensor's shape tells where its real values are."""

    def __init__(self, sizes: list[int], buffers: Buffers | None, findings: Findings) -> None:
        """Sets up the axes of the buffers, for a real batch of those `sizes`. Without buffers, nothing is padded."""
        self._sizes, self.buffers, self.findings = sizes, buffers, findings
        self._capacities = buffers.layout.capacities if buffers else sizes
        padded = buffers.layout.padded if buffers else {}
        self.axes: dict[int, Axis] = {n + more: (Rows(at, more),) for n, at in padded.items() for more in (0, 1)}
        self.proposed: dict[int, Axis] = {}  # for lengths that the model has computed, until a tensor has one
        # By storage, and forgotten when that is written to.
        self.notes: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
        self.windows: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()  # see `rules.slices`
        self._arranged: weakref.WeakKeyDictionary[Any, dict[int, Axis]] = weakref.WeakKeyDictionary()
        self._in_hand: dict[int, Axis] = {}
        self._ambiguous: set[int] = set()
        self._masks: dict[Axis, Tensor] = {}
        for tensor, key, value in buffers.meanings() if buffers else ():
            self.noted(tensor)[key] = value

    def real(self, expression: str) -> Any:
        return compiled(expression)(self._sizes)

    def padded(self, expression: str) -> Any:
        return compiled(expression)(self._capacities)

    def decide(self, condition: str) -> bool:
        """Tests a condition: for a user's code on the real batch, noting it, and for a library on the padded one."""
        if not is_users(sys._getframe(2)):
            return bool(self.padded(condition))
        return self.branch(condition)

    def branch(self, condition: str) -> bool:
        """Tests a condition on the real batch, and ties the recording to the outcome."""
        answer = bool(self.real(condition))
        self.findings.conditions[condition if answer else f"not ({condition})"] = None
        return answer

    def plain(self, expression: str) -> Any:
        return self.fixed(expression) if is_users(sys._getframe(2)) else self.padded(expression)

    def fixed(self, expression: str) -> Any:
        """An expression's real value, which the recording is then tied to. Raises unless all batches had that value."""
        value = self.real(expression)
        if any([compiled(expression)(sizes) != value for sizes in self.findings.samples]):
            raise cause("uses a size that varies as a Python number", "Compute with it by operators, as in n ** 0.5")
        self.findings.conditions[f"{expression} == {value!r}"] = None
        return value

    def require(self, condition: str, what: str) -> None:
        """Makes the recording serve only batches that meet the condition. On any other, the model does `what`."""
        if not self.real(condition):
            error = cause(what, DO_IT_OUTSIDE, kind=UnfitError)
            error.condition = condition
            raise error
        self.findings.conditions[condition] = None

    def lifted(self, value: Any) -> Any:
        """The value as a user's code is to see it: a Size if it is a padded length, and otherwise itself."""
        return size(length_of(self.axes[value]), self) if type(value) is int and value in self.axes else value

    def as_length(self, given: Size) -> int | float:
        """The number to put in place of a size that may be part of a shape."""
        value, axis = self.padded(given.expression), None
        for length, known in self.axes.items() if isinstance(value, int) and value > 0 else ():
            guesses = [known] if length == value else []
            if len(known) == 1 and isinstance(rows := known[0], Rows) and not rows.offset:
                guesses += [product((rows, value // length))] * (value % length == 0)
                guesses += [(Rows(rows.position, value - length),)] * (abs(value - length) <= _MAX_OFFSET)
            for guess in guesses:
                is_equal = f"{given.expression} == {length_of(guess)}"
                if all(map(compiled(is_equal), [self._sizes, *self.findings.samples])):
                    axis, self.findings.conditions[is_equal] = guess, None
        if axis is None:
            return self.fixed(given.expression)
        self.proposed[value] = axis
        return value

    def axis(self, length: int) -> Axis:
        return self.axes.get(length) or product((length,))

    def register(self, axis: Axis) -> None:
        """Notes a new tensor's axis."""
        if is_padded(axis):
            length = self.padded(length_of(axis))
            known = self.axes.get(length, axis)
            if Counter(known) != Counter(axis) or length in self.findings.widths:
                raise refusal(_TWO_WAYS)
            self._ambiguous |= {length} if known != axis else set()
            self.axes[length] = self._in_hand[length] = axis

    def take_up(self, operands: Sequence[Tensor]) -> None:
        """Sets `axes` to those of an operation's operands, since one length may stand for factors in several orders."""
        self._in_hand = {}
        for x in operands:
            for length, axis in self._arranged.get(x.untyped_storage(), {}).items():
                if length in x.shape and self._in_hand.setdefault(length, axis) != axis:
                    raise refusal(_TWO_WAYS)
        if any([not (self._ambiguous - self._in_hand.keys()).isdisjoint(x.shape) for x in operands]):
            raise refusal(_TWO_WAYS)
        self.axes |= self._in_hand

    def hand_on(self, results: Sequence[Tensor]) -> None:
        """Notes that an operation's results have the axes that it took up or registered."""
        for x in results:
            for length in self._in_hand.keys() & x.shape:
                if (
                    self._arranged.setdefault(x.untyped_storage(), {}).setdefault(length, self.axes[length])
                    != self.axes[length]
                ):
                    raise refusal(_TWO_WAYS)

    def is_window(self, x: Tensor) -> bool:
        """Whether the spare places of this view are real places of another."""
        return not self.windows.get(x.untyped_storage(), set()).isdisjoint(x.shape)

    def dims(self, x: Tensor) -> list[int]:
        """The tensor's padded dimensions."""
        return [dim for dim, length in enumerate(x.shape) if length in self.axes]

    def noted(self, x: Tensor) -> dict[Any, Any]:
        """What is known of the tensor's memory."""
        return self.notes.setdefault(x.untyped_storage(), {})

    def number(self, expression: str) -> Tensor:
        """An expression's real value, as a 0-d tensor on the device."""
        assert self.buffers is not None
        return self.buffers.number(expression)

    def constant(self, key: object, on_host: Any, device: torch.device) -> Tensor:
        """The tensor that `on_host()` makes, which is uploaded only the first time."""
        if (key := (key, device)) not in self.findings.constants:
            self.findings.constants[key] = to_device(on_host(), device)
        return self.findings.constants[key]

    def uploaded(self, x: Tensor, device: torch.device) -> Tensor:
        """A cached copy of a host tensor on the device. It must not be changed."""
        if x.nbytes > _MAX_CONSTANT_BYTES:
            raise cause("uploads a large tensor", "Keep it on the GPU")
        values = x.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        return self.constant(
            (x.dtype, x.shape, ctypes.string_at(values.data_ptr(), values.nbytes)), lambda: values, device
        )

    def positions(self, length: int, limit: int, like: Tensor) -> Tensor:
        """The ids i % limit for i below `length`, as a cached tensor of the type and device of `like`."""
        key = "positions", length, limit, like.dtype
        return self.constant(key, lambda: torch.arange(length, dtype=like.dtype, device="cpu") % limit, like.device)

    def _mask_of(self, axis: Axis) -> Tensor:
        if axis not in self._masks:
            if len(axis) > 1:
                mask = (self._mask_of(axis[:1])[:, None] & self._mask_of(axis[1:])).view(-1)
            elif axis and isinstance(axis[0], Joined):
                mask = torch.cat([self._mask_of(part) for part in axis[0].parts])
            else:
                length, count = self.padded(length_of(axis)), self.number(length_of(axis))
                mask = self.positions(length, length, count) < count
            self._masks[axis] = mask
        return self._masks[axis]

    def mask(self, x: Tensor, dims: Sequence[int] | None = None) -> Tensor:
        """Whether each place is real along those padded dimensions, by default all. It broadcasts with x."""
        if x.is_cpu:
            raise refusal("mixes padded rows on the host")
        masks = [
            self._mask_of(self.axes[x.shape[dim]]).view(-1, *[1] * (x.ndim - dim - 1)) for dim in dims or self.dims(x)
        ]
        return functools.reduce(torch.logical_and, masks)

    def filled(self, x: Tensor, value: float, dims: Sequence[int] | None = None) -> Tensor:
        """x with that value in its spare places."""
        if not self.dims(x):
            return x
        return self.zeroed(x)[0] if value == 0 else torch.where(self.mask(x, dims), x, self.scalar(value, x))

    def scalar(self, value: float, like: Tensor) -> Tensor:
        """The number as a cached 0-d tensor on the device, which spares a launch."""
        return self.constant(
            (value, like.dtype), lambda: torch.tensor(value, dtype=like.dtype, device="cpu"), like.device
        )

    def zeroed(self, *tensors: Any) -> list[Any]:
        """The tensors with zeros in their spare places. Where those belong to nothing else, it writes them in place."""
        results, in_place = [], dict[int, list[Tensor]]()
        for x in tensors:
            if isinstance(x, Tensor) and (dims := self.dims(x)) and x.numel():
                length, notes = x.shape[dims[0]], self.noted(x)
                if not (len(dims) == 1 and is_prefix(self.axes[length]) and _owns_rows(x, dims[0])):
                    x = torch.where(self.mask(x), x, self.scalar(0, x))
                elif notes.get("zeroed") != length:
                    notes["zeroed"] = length
                    in_place.setdefault(length, []).append(
                        x.as_strided((length, x.stride(dims[0])), (x.stride(dims[0]), 1))
                    )
            results.append(x)
        for length, rows in in_place.items():
            clear_rows(rows, self.number(length_of(self.axes[length])))
        return results


def _owns_rows(x: Tensor, dim: int) -> bool:
    """Whether x is features that fill their memory, with that dimension outermost. Spare ids have a meaning."""
    fills = x.nbytes == x.untyped_storage().nbytes() and 0 not in x.stride()
    return fills and x.is_floating_point() and not x.is_cpu and x.stride(dim) * x.shape[dim] == x.numel()
