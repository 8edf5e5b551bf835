"""The table of rules, and what a rule is given."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import CannotReplayError
from dgl_hip_ops.replay.causes import PASS_NOISE, cause
from dgl_hip_ops.replay.padding import Padding, refusal
from dgl_hip_ops.torch_compat import current_autograd_node


@dataclasses.dataclass
class Operation:
    """A call of one of torch's operators or of ours, with its arguments by name."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    tags: Sequence[torch.Tag] = ()
    is_ours: bool = False

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    def run(self, /, **replaced: Any) -> Any:
        return self.function(**self.arguments | replaced)

    @property
    def tensors(self) -> list[Tensor]:
        """The operation's tensor operands, the main one first."""
        return [x for value in self.arguments.values() for x in _as_list(value) if isinstance(x, Tensor)]

    def dims(self, name: str = "dim") -> list[int]:
        """The dimensions of the main operand that an argument names, from 0. None or an empty list names them all."""
        given, ndim = self[name], self.tensors[0].ndim
        return list(range(ndim)) if given in (None, [], ()) else [x % max(ndim, 1) for x in _as_list(given)]

    def refusal(self) -> CannotReplayError:
        if torch.Tag.nondeterministic_seeded in self.tags:  # noise for the spare rows would change the real ones'
            return cause("draws noise for a batch's rows", PASS_NOISE)
        node = current_autograd_node()
        return refusal(f"calls {self.name} over padded rows" + ("" if node is None else f", in {node.name()}"))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


Rule = Callable[[Padding, Operation], Any]

_RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """Registers a rule for operators, and for their forms in place. It gives the operation's result, or raises."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def as_it_is(padding: Padding, operation: Operation) -> Any:
    """The rule of an operation that needs no mask."""
    return operation.run()


def rule_for(operation: Operation) -> Rule | None:
    """The operation's rule, or None if it is not known to be safe."""
    is_pointwise = torch.Tag.pointwise in operation.tags
    name = operation.name if operation.name.endswith("__") else operation.name.removesuffix("_")
    return _RULES.get(name, as_it_is if is_pointwise else None)
