"""Decides, from the batches seen so far, which sizes are padded and how far."""

import math
import weakref
from collections.abc import Sequence
from operator import add, le

from dgl_hip_ops.replay.arguments import Batch

FIRST_SAMPLES = 3  # batches that are seen before the first recording
_FIRST_HEADROOM = 1 / 32  # it doubles whenever a batch does not fit, up to 1
_RESERVE = 64  # one row in this many is always spare, so that spare edges make no hub

History = tuple[int, ...]  # one size, in each of the samples


class Sample:
    """A batch's sizes, and where its tensors and graphs were. It keeps none of them alive."""

    def __init__(self, batch: Batch) -> None:
        self.sizes = batch.sizes
        self._places = [(weakref.ref(x.untyped_storage()), x.data_ptr(), x.stride()) for x in batch.tensors]
        self._graphs = [weakref.ref(graph) for graph in batch.graphs]

    def has_tensor(self, batch: Batch, index: int) -> bool:
        """Whether the sample had the very memory that the batch has at that index."""
        (storage, *place), tensor = self._places[index], batch.tensors[index]
        return storage() is tensor.untyped_storage() and place == [tensor.data_ptr(), tensor.stride()]

    def has_graph(self, batch: Batch, index: int) -> bool:
        """Whether the sample had the very graph that the batch has at that index."""
        return self._graphs[index]() is batch.graphs[index]


def _is_prime(number: int) -> bool:
    return all([number % factor for factor in range(2, math.isqrt(number) + 1)])


class BatchFit:
    """The capacity for each of a batch's sizes, and which of its tensors and graphs are read where they lie.

    Sizes that have always been equal share a capacity, and a batch fits only if they are equal again. Each capacity
    is a prime, so that the length of any axis in the model tells how many of its places are real.
    """

    def __init__(self, samples: Sequence[Sample], batch: Batch, widths: set[int], misfits: int) -> None:
        """Fits the samples, the last of which is `batch`. No capacity divides one of `widths`. Misfits add headroom."""
        histories = list(zip(*(sample.sizes for sample in samples), strict=True))
        padded = {history for history in histories if len(set(history)) > 1}
        # Spare edges need spare nodes, and those a spare graph. So a graph is padded as a whole, or not at all. What
        # has always been empty stays so.
        wholes = [
            {histories[at] for at in (*nodes, *edges, *lengths) if any(histories[at])}
            for lengths, (nodes, edges) in zip(batch.lengths, batch.positions(), strict=True)
        ]
        for whole in wholes * len(wholes):
            padded |= whole if whole & padded else set()
        # Offsets have one row more than their segments, and so one more place.
        offsets: dict[History, History] = {}
        for history in sorted(padded.difference(*wholes)):
            if (segments := tuple([size - 1 for size in history])) in padded and segments not in offsets:
                offsets[history] = segments
        self._leaders = [histories.index(offsets.get(history, history)) for history in histories]
        self._surplus = [int(history in offsets) for history in histories]

        growth = 1 + 1 / _RESERVE + min(_FIRST_HEADROOM * 2**misfits, 1)
        capacities, capacity, taken = dict[History, int](), 0, widths.union(batch.sizes) - {0}
        # In ascending order, so that a block has room for its destinations among its sources.
        for history in sorted(padded - offsets.keys(), key=lambda history: (max(history), history)):
            capacity = max(capacity + 1, int(max(history) * growth + 6 * math.sqrt(max(history))) + 8)
            while not _is_prime(capacity) or capacity + 1 in taken or any([x % capacity == 0 for x in taken]):
                capacity += 1
            capacities[history] = capacity

        self.padded = {capacity: histories.index(history) for history, capacity in capacities.items()}  # to a position
        led = [capacities.get(histories[at], histories[at][0]) for at in self._leaders]
        self.capacities = list(map(add, led, self._surplus))
        self._least = [0 if size in self.padded else size for size in led]
        most = [size - size // _RESERVE - 2 if size in self.padded else size for size in led]
        self._most = list(map(add, most, self._surplus))
        # These are kept alive, so that nothing else can take their addresses.
        self.fixed_tensors = {
            index: tensor.detach()
            for index, tensor in enumerate(batch.tensors)
            if histories[index] not in padded and all(sample.has_tensor(batch, index) for sample in samples)
        }
        self.fixed_graphs = {
            index: graph
            for index, graph in enumerate(batch.graphs)
            if not wholes[index] & padded and all(sample.has_graph(batch, index) for sample in samples)
        }
        self._places = [(index, x.data_ptr(), x.stride()) for index, x in self.fixed_tensors.items()]

    def fits(self, batch: Batch) -> bool:
        """Whether the buffers can take a batch, which has the structure of the samples."""
        sizes, tensors = batch.sizes, batch.tensors
        if not (all(map(le, sizes, self._most)) and all(map(le, self._least, sizes))):
            return False
        for index, address, strides in self._places:
            if tensors[index].data_ptr() != address or tensors[index].stride() != strides:
                return False
        for index, graph in self.fixed_graphs.items():
            if batch.graphs[index] is not graph:
                return False
        return list(map(add, map(sizes.__getitem__, self._leaders), self._surplus)) == sizes
