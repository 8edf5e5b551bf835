"""Launches the kernels that are built on compaction.cuh."""

import sys
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import BadValuesError, InputError
from dgl_hip_ops.primitives.common.id_table import MAX_IDS, id_table
from dgl_hip_ops.primitives.common.launching import C_TYPES

_TALLY_FIELDS = 2  # of the kernel's Tally


class Compaction:
    """One call of the kernel file `name`, on ids like `ids`. Its table has room for `listed` ids below `limit`."""

    def __init__(self, name: str, ids: Tensor, listed: int, limit: int, **parameters: Any) -> None:
        if listed > MAX_IDS:
            raise InputError(f"at most {MAX_IDS} ids can be taken at once, but got {listed}")
        driver = runtime.driver(ids.device)
        table = id_table(driver.tuning, listed, limit)
        self.program = driver.program(name, index_t=C_TYPES[ids.dtype], table_key_t=table.key_type, **parameters)
        self._ids, self.parts = ids, driver.properties.resident_threads // self.program.block
        self._tally = ids.new_full((_TALLY_FIELDS + self.parts + table.words,), -1, dtype=torch.int64)
        self._slots = table.slots
        self.packed = self.program.Compaction(
            tally=self._tally, parts=self.parts, slots=table.slots, hashed=table.hashed
        )

    def labels(self) -> Tensor:
        """The table's (slots,) labels, as int32."""
        return self._tally[_TALLY_FIELDS + self.parts :].view(torch.int32)[: self._slots]

    def count(self, candidates: bytes) -> int:
        """Counts the candidates that are kept. It waits once."""
        self.program.launch("count_edges", self.parts, candidates)
        kept_less_one, is_valid = self._tally[:_TALLY_FIELDS].tolist()
        if not is_valid:
            raise BadValuesError
        return int(kept_less_one) + 1

    def keep(self, candidates: bytes, arrays: int, at_most: int = sys.maxsize) -> list[Tensor]:
        """The sources and destinations of the kept edges, and their ids if `arrays` is 3. It waits once."""
        program, size = self.program, min(self.count(candidates), at_most)
        kept = [self._ids.new_empty(size) for _ in range(arrays)]
        out = program.Kept(src=kept[0], dst=kept[1], ids=kept[2] if arrays > 2 else None, size=size)
        program.launch("write_edges", self.parts if size else 0, program.WriteArgs(candidates=candidates, out=out))
        return kept
