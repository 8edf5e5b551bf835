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
    shared = driver.share(findings)
    for number, ids in enumerate(arrays):
        program = driver.program("survey", Id=C_TYPES[ids.dtype])
        count = ids.shape[0]
        blocks = program.blocks_for(min(count, driver.properties.resident_threads))
        program.launch("survey", blocks, driver.share(ids), count, shared, number, total, tallies)
    words = (findings[: total * _WORDS] if tallies else findings).tolist()
    return [Findings(words[at], not words[at + 1], words[at + 2] or None) for at in range(0, len(words), _WORDS)]
