"""Every operator is a well-formed torch.library operator."""

import copy
import gc
import weakref

import pytest
import torch

from dgl_hip_ops.cli.self_check import examples_on
from dgl_hip_ops.primitives import all_operators
from dgl_hip_ops.primitives.common.schema import spread


@pytest.mark.parametrize("name", sorted(all_operators()))
def test_opcheck(name):
    operator = all_operators()[name]
    for example in examples_on(operator.examples, "cuda" if torch.cuda.is_available() else "cpu")[:2]:
        outcomes = torch.library.opcheck(operator.overload, tuple(spread(operator.arguments, example)))
        assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", sorted(all_operators()))
def test_a_traced_call_leaves_no_cycle_that_holds_memory(name):
    """torch.compile's GPU graphs refuse memory that only the garbage collector would free."""
    operator = all_operators()[name]
    items = [
        x.detach().clone() if isinstance(x, torch.Tensor) else x
        for x in spread(operator.arguments, next(iter(operator.examples())))
    ]
    storages = [weakref.ref(x.untyped_storage()) for x in items if isinstance(x, torch.Tensor)]
    operator.overload(*copy.deepcopy(items))  # the first call imports, which leaves cycles of its own
    gc.disable()
    try:
        operator.overload(*items)
        del items
        assert not any(storage() is not None for storage in storages)
    finally:
        gc.enable()
