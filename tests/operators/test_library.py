"""Every operator is a well-formed torch.library operator."""

import pytest
import torch

from dgl_hip_ops.cli.self_check import examples_on
from dgl_hip_ops.operators import all_operators
from dgl_hip_ops.operators.common.schema import spread


@pytest.mark.parametrize("name", sorted(all_operators()))
def test_opcheck(name):
    operator = all_operators()[name]
    for example in examples_on(operator.examples, "cuda" if torch.cuda.is_available() else "cpu")[:2]:
        outcomes = torch.library.opcheck(operator.overload, tuple(spread(operator.arguments, example)))
        assert set(outcomes.values()) == {"SUCCESS"}
