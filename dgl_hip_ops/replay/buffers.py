"""The memory that a recording reads its batch from."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency, Side
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.primitives.common.sparse import DST, SRC, Csr
from dgl_hip_ops.primitives.pad import Job, Padder, padder_for
from dgl_hip_ops.primitives.segment_mm.grouping import check_types, checked_limit
from dgl_hip_ops.primitives.segment_reduce import known_totals, segment_offsets
from dgl_hip_ops.replay.arguments import Batch
from dgl_hip_ops.replay.layout import BatchFit
from dgl_hip_ops.replay.sizes import compiled


class _BufferedAdjacency(Adjacency):
    """A padded relation. It answers that no node lacks edges, and notes the question, to ask it of each real batch."""

    on_question: Callable[[int], None]

    def __init__(
        self, sides: tuple[Side, Side], num_edges: int, id_dtype: torch.dtype, device: torch.device, _: bool
    ) -> None:
        # It lives for one pass, so it may keep the formats that a recording builds. Else each operator would sort.
        super().__init__(sides, num_edges, id_dtype, device, is_recorded=True)

    def has_zero_degree(self, side: int) -> bool:
        self.on_question(side)
        return False


class _Relation:
    """The arrays of one relation. Spare edges join spare nodes, and are spread evenly over them."""

    def __init__(self, real: Adjacency, num_src: int, num_dst: int, nnz: int) -> None:
        self._sizes, self._is_csc = (num_src, num_dst, nnz), real.was_given(DST)
        self._max_degrees = [real.degree_bound(SRC), real.degree_bound(DST)]
        like = real.csr(DST).indptr if self._is_csc else real.ids(DST)
        self._src, self._dst = like.new_empty(nnz), like.new_empty(num_dst + 1 if self._is_csc else nnz)
        self._edge_ids = like.new_empty(nnz) if self._is_csc and real.csr(DST).edge_ids is not None else None
        self.asked: set[int] = set()  # the sides on which the model looks for nodes without edges

    def jobs(self, real: Adjacency) -> list[Job]:
        (num_src, num_dst, nnz), (src_capacity, dst_capacity, capacity) = real.sizes, self._sizes
        if not self._is_csc:
            return [
                (real.ids(SRC), self._src, "ids", num_src, src_capacity - num_src),
                (real.ids(DST), self._dst, "ids", num_dst, dst_capacity - num_dst),
            ]
        csc = real.csr(DST)
        jobs = [
            (csc.indices, self._src, "ids", num_src, src_capacity - num_src),
            (csc.indptr, self._dst, "offsets", nnz, capacity - nnz),
        ]
        if self._edge_ids is not None and csc.edge_ids is not None:
            jobs.append((csc.edge_ids, self._edge_ids, "ids", nnz, capacity - nnz))
        return jobs

    def ends(self) -> list[tuple[Tensor, int]]:
        """The arrays that hold node ids, each with the number of those nodes."""
        return [(self._src, self._sizes[SRC]), (self._dst, self._sizes[DST])][: 2 - self._is_csc]

    def adjacency(self) -> Adjacency:
        num_src, num_dst, nnz = self._sizes
        if self._is_csc:
            made = _BufferedAdjacency.from_csr(
                DST, Csr(self._dst, self._src, self._edge_ids, nnz, self._max_degrees[DST]), num_src, num_dst
            )
        else:
            made = _BufferedAdjacency.from_coo(self._src, self._dst, num_src, num_dst)
        for side, max_degree in enumerate(self._max_degrees):
            made.learn(side, max_degree=max_degree)  # it saves launches, and a longer row is only slower
        vars(made)["on_question"] = self.asked.add
        return made


class Buffers:
    """The padded buffers of a batch. What the layout found fixed is not copied."""

    def __init__(self, layout: BatchFit, batch: Batch, device: torch.device) -> None:
        self.layout, self._device = layout, device
        capacities, fixed = layout.capacities, layout.fixed_tensors
        self.tensors = [
            fixed[at]
            if at in fixed
            else x.new_empty((*x.shape[:dim], capacities[at], *x.shape[dim + 1 :]) if x.ndim else ())
            for at, (x, dim) in enumerate(zip(batch.tensors, batch.dims, strict=True))
        ]
        totals = batch.totals()
        self._graphs: list[tuple[Graph | None, list[_Relation], tuple]] = []
        self._relations: list[tuple[int, int, _Relation]] = []  # with the index of the graph and of the relation
        for index, (graph, (nodes, edges)) in enumerate(zip(batch.graphs, batch.positions(), strict=True)):
            counts = [capacities[at] for at in nodes]
            relations = [
                _Relation(real, counts[source], counts[destination], capacities[at])
                for real, (source, destination), at in zip(graph.relations, graph.endpoints, edges, strict=True)
                if index not in layout.fixed_graphs
            ]
            self._relations += [(index, etype, relation) for etype, relation in enumerate(relations)]
            self._graphs.append((layout.fixed_graphs.get(index), relations, (graph.endpoints, counts, graph.allowed)))
        copied = [(at, out) for at, out in enumerate(self.tensors) if at not in fixed]
        self._copied = [(at, out, totals.get(at)) for at, out in copied if not batch.dims[at]]
        self._edge_lists = [(at, out.unbind()) for at, out in copied if batch.dims[at]]
        self._numbers: dict[str, tuple[Tensor, Tensor, Tensor, Callable[[list[int]], int]]] = {}
        self._sums: list[tuple[int, int | None, int]] = []  # a tensor, and its sum: by position if that is padded
        self._limits: list[tuple[int, int]] = []  # a tensor, and what it must be below
        self._padder: Padder | None = None
        self.fill(batch)

    def fill(self, batch: Batch) -> None:
        """Copies in a batch that fits, mostly in one launch."""
        self._sizes = sizes = batch.sizes
        capacities, tensors = self.layout.capacities, batch.tensors
        jobs: list[Job] = [
            (tensors[at], out, "zeros", 0, 0)
            if total is None
            else (tensors[at], out, "lengths", 0, capacities[total] - sizes[total])
            for at, out, total in self._copied
        ]
        for at, rows in self._edge_lists:
            jobs += [(ids, out, "zeros", 0, 0) for ids, out in zip(tensors[at].unbind(), rows, strict=True)]
        for index, etype, relation in self._relations:
            jobs += relation.jobs(batch.graphs[index].relations[etype])
        jobs += [(nothing, bits, "ids", of_sizes(sizes), 1) for _, nothing, bits, of_sizes in self._numbers.values()]
        self._padder = self._padder or padder_for(jobs)
        self._padder(jobs)

    def graphs(self) -> list[Graph]:
        """The padded graphs. They are new each time, so that a recording makes every format that it reads."""
        return [
            fixed or Graph(endpoints, counts, [relation.adjacency() for relation in relations], allowed)
            for fixed, relations, (endpoints, counts, allowed) in self._graphs
        ]

    def meanings(self) -> Iterator[tuple[Tensor, str, Any]]:
        """Yields (buffer, key, value) facts that the rules may take for granted: see Padding.notes."""
        for _, _, relation in self._relations:
            yield from [(ids, "ids", (ids.shape, nodes)) for ids, nodes in relation.ends()]
        yield from [(out, "zeroed", len(out)) for _, out, total in self._copied if total is None and out.ndim]

    def number(self, expression: str) -> Tensor:
        """A 0-d int64 or float64 tensor that holds an expression of the real sizes. Each fill updates it."""
        if expression not in self._numbers:
            build_to_keep(self._add_number, expression)
        return self._numbers[expression][0]

    def _add_number(self, expression: str) -> None:
        evaluate = compiled(expression)
        is_whole = isinstance(evaluate(self.layout.capacities), int)

        def bits_of(sizes: list[int]) -> int:
            return int(evaluate(sizes)) if is_whole else struct.unpack("q", struct.pack("d", evaluate(sizes)))[0]

        bits = torch.full((1,), bits_of(self._sizes), dtype=torch.int64, device=self._device)
        self._numbers[expression] = (bits if is_whole else bits.view(torch.float64))[0], bits[:0], bits, bits_of
        self._padder = None

    def note_checks(self) -> None:
        """Notes which tensors the operators of the last pass have checked, since a replay checks nothing."""
        for at, x in enumerate(self.tensors):
            if (total := known_totals.get(x)) is not None:
                self._sums.append((at, self.layout.padded.get(total), total))
            if (limit := checked_limit(x)) is not None:
                self._limits.append((at, limit))

    def would_raise(self, batch: Batch) -> bool:
        """Whether the model may refuse the real batch. It waits where the plain model would."""
        tensors, sizes = batch.tensors, batch.sizes
        for index, etype, relation in self._relations:
            for side in relation.asked:
                if batch.graphs[index].relations[etype].has_zero_degree(side):
                    return True
        try:
            for at, position, total in self._sums:
                if known_totals.get(tensors[at]) != (rows := total if position is None else sizes[position]):
                    segment_offsets(tensors[at].contiguous(), rows)
            for at, limit in self._limits:
                check_types(tensors[at], limit)
        except InputError:
            return True
        return False
