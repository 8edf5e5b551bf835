"""random.cuh in torch, bit for bit. Unsigned 64-bit numbers are held in int64, which wraps."""

import torch
from torch import Tensor

from dgl_hip_ops.primitives.common.keys import GOLDEN, LAST_SHIFT, MIXERS, signed

MAX_TRACED_FANOUT = 64
_FEISTEL_ROUNDS = 12
_LOW = 2**32 - 1


def _shifted(bits: Tensor, by: int) -> Tensor:
    return (bits >> by).bitwise_and_((1 << 64 - by) - 1)


def derive(key: Tensor | int, counter: Tensor) -> Tensor:
    """64 random bits for each counter. The two broadcast."""
    x = (counter + 1) * signed(GOLDEN) + key
    for shift, factor in MIXERS:
        x.bitwise_xor_(_shifted(x, shift)).mul_(signed(factor))
    return x.bitwise_xor_(_shifted(x, LAST_SHIFT))


def below(bits: Tensor, bound: Tensor) -> Tensor:
    """Maps random bits to integers in [0, bound), by the high half of the 128-bit product."""
    low, high, bound_low, bound_high = bits & _LOW, _shifted(bits, 32), bound & _LOW, bound >> 32
    middle = _shifted(low * bound_low, 32).addcmul_(high, bound_low)
    carry = (middle & _LOW).addcmul_(low, bound_high)
    return _shifted(middle, 32).add_(carry >> 32).addcmul_(high, bound_high)


def unit(bits: Tensor) -> Tensor:
    """Maps random bits to doubles in [0, 1)."""
    return _shifted(bits, 11).double() * 2.0**-53


def _traced_shuffle(keys: Tensor, draws: Tensor, sizes: Tensor) -> Tensor:
    positions = below(derive(keys, draws), sizes - draws).add_(draws)
    # Going backwards, each swap still sees its own position as it was drawn.
    for swap in reversed(range(len(draws) - 1)):
        later = positions[swap + 1 :]
        later.masked_fill_(later == positions[swap], swap)
    return positions


def _feistel_shuffle(keys: Tensor, draws: Tensor, sizes: Tensor) -> Tensor:
    positions, keys, sizes = (array.flatten().clone() for array in torch.broadcast_tensors(draws, keys, sizes))
    halves = (torch.frexp((sizes - 1).double()).exponent.long() + 1) // 2
    pending = torch.arange(len(positions), device=positions.device)
    while len(pending):
        key, half, position = keys[pending], halves[pending], positions[pending]
        mask = (torch.ones_like(half) << half) - 1
        left, right = position >> half, position & mask
        for number in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ derive(key, right | number << 32) & mask
        positions[pending] = position = left << half | right
        pending = pending[position >= sizes[pending]]
    return positions.view(len(draws), -1)


def uniform_positions(keys: Tensor, sizes: Tensor, fanout: int, replace: bool) -> Tensor:
    """(fanout, rows) picks from rows of those sizes. Without replacement, every size must exceed the fanout."""
    draws = torch.arange(fanout, device=keys.device)[:, None]
    if replace:
        return below(derive(keys, draws), sizes)
    return (_traced_shuffle if fanout <= MAX_TRACED_FANOUT else _feistel_shuffle)(keys, draws, sizes)
