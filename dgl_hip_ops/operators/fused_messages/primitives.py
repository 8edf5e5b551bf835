"""What a term can apply to each feature. Gradients are terms again, so derivatives of any order are fused too."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_hip_ops.operators.fused_messages.terms import Term, apply, where


class Primitive(NamedTuple):
    in_torch: Callable[..., Tensor]
    in_kernel: str
    # From the result's gradient g, the result y and the arguments: each argument's gradient, or None.
    gradients: Callable[..., tuple[Term | None, ...]]


PRIMITIVES = {
    "repeat": Primitive(lambda x: x, "{}", lambda g, y, x: (g,)),
    "add": Primitive(torch.add, "{} + {}", lambda g, y, a, b: (g, g)),
    "sub": Primitive(torch.sub, "{} - {}", lambda g, y, a, b: (g, -g)),
    "mul": Primitive(torch.mul, "{} * {}", lambda g, y, a, b: (g * b, g * a)),
    "div": Primitive(torch.div, "{} / {}", lambda g, y, a, b: (g / b, -(g / b) * y)),
    "less": Primitive(lambda a, b: (a < b).to(a.dtype), "{} < {}", lambda g, y, a, b: (None, None)),
    "at_most": Primitive(lambda a, b: (a <= b).to(a.dtype), "{} <= {}", lambda g, y, a, b: (None, None)),
    "where": Primitive(
        lambda test, a, b: torch.where(test != 0, a, b),
        "{} != 0 ? {} : {}",
        lambda g, y, test, a, b: (None, where(test, g, 0), where(test, 0, g)),
    ),
    "exp": Primitive(torch.exp, "fast_exp({})", lambda g, y, x: (g * y,)),
    "expm1": Primitive(torch.expm1, "expm1({})", lambda g, y, x: (g * (y + 1),)),
    "log": Primitive(torch.log, "log({})", lambda g, y, x: (g / x,)),
    "log1p": Primitive(torch.log1p, "log1p({})", lambda g, y, x: (g / (x + 1),)),
    "sqrt": Primitive(torch.sqrt, "sqrt({})", lambda g, y, x: (g / (y * 2),)),
    "tanh": Primitive(torch.tanh, "tanh({})", lambda g, y, x: (g * (1 - y * y),)),
    "sigmoid": Primitive(torch.sigmoid, "sigmoid({})", lambda g, y, x: (g * (y * (1 - y)),)),
    "erf": Primitive(torch.erf, "erf({})", lambda g, y, x: (g * apply("exp", -x * x) * (2 / math.sqrt(math.pi)),)),
}
