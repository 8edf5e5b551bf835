"""Launches survey.cu."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.gpu.common import C_TYPES, ceil_log2
from dgl_hip_ops.layouts import Findings

_WORDS = 3  # of the kernel's Findings
# Counting pays where launches are the cost. On more ids, a hub's atomics would queue for too long.
_MOST_TO_TALLY = 1 << 18


def survey(arrays: Sequence[Tensor], count_repeats: bool = False) -> list[Findings]:
    """One wait, however many arrays. Repeats are counted only in short ones."""
    driver, total = runtime.driver(arrays[0].device), len(arrays)
    longest = max([ids.shape[0] for ids in arrays])
    tallies = 2 << ceil_log2(longest) if count_repeats and longest <= _MOST_TO_TALLY else 0
    findings = arrays[0].new_zeros(total * (_WORDS + tallies // 2), dtype=torch.int64)
    share, shared, number = driver.share, driver.share(findings), 0
    while number < total:
        first, *rest = arrays[number : number + 2]
        second = rest[0] if rest and rest[0].dtype is first.dtype else None
        program, taken = driver.program("survey", Id=C_TYPES[first.dtype]), 1 if second is None else 2
        blocks = program.blocks_for(min(longest, driver.properties.resident_threads // taken))
        pair = (share(first), first.shape[0], share(second), 0 if second is None else second.shape[0])
        program.launch("survey", blocks * taken, *pair, blocks, shared, number, total, tallies)
        number += taken
    words = (findings[: total * _WORDS] if tallies else findings).tolist()
    return [Findings(words[at], not words[at + 1], words[at + 2] or None) for at in range(0, len(words), _WORDS)]
