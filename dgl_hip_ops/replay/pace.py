"""Finds out whether a model's replays are slower than its plain steps, as they may be where the GPU is the limit."""

import itertools
import statistics

import torch

_FIRST_CALL = 24  # of the trial, so that a short run has none
_PAIRS = 5  # of a plain step and a replay. The first only warms up.


class Pace:
    """Times plain steps and replays in turn, on the GPU's clock and without waiting. Replays end if they lose twice."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._calls, self._trials = device, 0, 2 if device.type == "cuda" else 0
        self._marks: list[torch.cuda.Event] = []
        self.slowdown: float | None = None  # once replays have lost

    def wants_plain_step(self) -> bool:
        """Whether to run this call plainly, for the trial. To be asked at each call that could be replayed."""
        self._calls += 1
        if not self._trials or self._calls < _FIRST_CALL:
            return False
        if len(self._marks) <= 2 * _PAIRS:
            # A plain step cannot use the recording's memory.
            if not self._marks and torch.cuda.mem_get_info(self._device)[0] < torch.cuda.memory_reserved(self._device):
                self._trials = 0
                return False
            self._marks.append(mark := torch.cuda.Event(enable_timing=True))
            mark.record(torch.cuda.current_stream(self._device))
            return len(self._marks) % 2 == 1 and len(self._marks) < 2 * _PAIRS
        if all([mark.query() for mark in self._marks]):
            self.judge([a.elapsed_time(b) for a, b in itertools.pairwise(self._marks)])
        return False

    def judge(self, times: list[float]) -> None:
        """Ends a trial, given the time of each step: plain, replayed, plain and so on."""
        ratio = statistics.median(times[3::2]) / statistics.median(times[2::2])
        self._trials, self._marks = self._trials - 1 if ratio > 1 else 0, []
        self.slowdown = ratio if ratio > 1 and not self._trials else None
