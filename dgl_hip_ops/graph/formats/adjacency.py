"""The edges of one relation, in whichever formats have been needed so far."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dgl_hip_ops.primitives.common.library import build_to_keep, is_jit_traced, is_traced
from dgl_hip_ops.primitives.common.sparse import DST, EDGE, SRC, Csr, Formats
from dgl_hip_ops.primitives.coo_to_csr import compress_rows, coo_to_csr, csr_transpose, expand_rows, in_edge_order
from dgl_hip_ops.primitives.degrees import degrees
from dgl_hip_ops.runtime import tuning_of
from dgl_hip_ops.runtime.streams import Shared, is_capturing
from dgl_hip_ops.torch_compat import version_of

Value = TypeVar("Value")


def savable(ids: Tensor) -> Tensor:
    """The ids as a tensor that autograd may save, in the same memory. It refuses those made in inference mode."""
    if is_dynamo_compiling() or not ids.is_inference():
        return ids
    with torch.inference_mode(False):
        alias = torch.empty(0, dtype=ids.dtype, device=ids.device)
        return alias.set_(ids.untyped_storage(), ids.storage_offset(), ids.shape, ids.stride())


def is_recording(device: torch.device) -> bool:
    """Whether operations are being traced, or recorded into a GPU graph."""
    return is_traced() or is_capturing(device)


class Side:
    """What is known of a relation from one end of its edges. A relation and its reverse share these."""

    ids: Shared[Tensor] | None = None  # (nnz,): this end of each edge, by edge id
    csr: Shared[Csr] | None = None  # with this end as the rows
    complete: Shared[Formats] | None = None  # with this end as the sources, once every format is built
    is_sorted = False  # `ids` ascends, and no user can write to it
    max_degree: int | None = None  # an upper bound unless a user wrote to the edges, so it may only choose a speed
    has_zero_degree: bool | None = None  # whether some node had no edge at this end
    is_original = False  # `csr` was given, so its rows may have an order that no conversion would give
    omits_edge_ids = False  # the user gave `csr` without edge ids, and DGL hands it back that way
    stands_in = False  # `csr` was made where DGL makes a COO, so it yields to the COO once users can write to that

    # See lending.py.
    lends_ids = False
    lends_csr = False
    has_lent_parent = False  # `has_zero_degree` was inherited from arrays that users could write to
    keeps_csr = True
    retired: tuple[object, ...] = ()
    shown: tuple[Tensor, ...] = ()  # the last few tensors that users got, on which `has_zero_degree` depends

    def __init__(self, num_nodes: int) -> None:
        self.num_nodes = num_nodes

    def lacks_zero_degree(self) -> bool:
        """Whether every node was found to have an edge at this end, and torch has seen no write since."""
        if self.has_zero_degree is not False:
            return False
        return not self.shown or is_dynamo_compiling() or not any([version_of(ids) for ids in self.shown])


class Adjacency:
    """The edges of one relation. It builds each format when first asked, and keeps what is known of the edges.

    Only this package touches its sides. Two threads may fill a cache at once: they build the same thing.
    Its constructors trust their arguments; those of `checked` do not. Only a method that says so waits.
    """

    def __init__(
        self, sides: tuple[Side, Side], num_edges: int, id_dtype: torch.dtype, device: torch.device, is_recorded: bool
    ) -> None:
        self.sides = sides
        self.num_edges = num_edges
        self.sizes = (sides[SRC].num_nodes, sides[DST].num_nodes, num_edges)  # by target
        self.id_dtype = id_dtype
        self.device = device
        self._is_recorded = is_recorded  # if so, its conversions are traced or recorded too

    @classmethod
    def from_coo(cls, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> "Adjacency":
        """Makes a relation from (nnz,) endpoints."""
        device, sides = src.device, (Side(num_src), Side(num_dst))
        sides[SRC].ids, sides[DST].ids = Shared(savable(src), device), Shared(savable(dst), device)
        return cls(sides, src.shape[0], src.dtype, device, is_recording(device))

    @classmethod
    def from_csr(cls, side: int, csr: Csr, num_src: int, num_dst: int) -> "Adjacency":
        """Makes a relation from the matrix whose rows are `side`."""
        return cls.from_csrs(side, [csr], [(0, 1)], (num_src, num_dst))[0]

    @classmethod
    def from_csrs(
        cls,
        side: int,
        csrs: Sequence[Csr],
        endpoints: Sequence[tuple[int, int]],
        num_nodes: Sequence[int],
        stands_in: bool = False,
    ) -> list["Adjacency"]:
        """A graph's relations, from a matrix for each. `endpoints` has their node types, which index `num_nodes`.

        A matrix `stands_in` if the host library would have made a COO.
        """
        id_dtype, device = csrs[0].indptr.dtype, csrs[0].indptr.device
        relations, is_recorded = [], is_recording(device)
        for csr, (source, destination) in zip(csrs, endpoints, strict=True):
            sides = Side(num_nodes[source]), Side(num_nodes[destination])
            known = sides[side]
            known.csr, known.is_original, known.max_degree = Shared(csr, device), True, csr.max_degree
            known.stands_in = stands_in
            relations.append(cls(sides, csr.nnz, id_dtype, device, is_recorded))
        return relations

    @classmethod
    def grouping(cls, groups: Tensor, count: int) -> "Adjacency":
        """Makes a relation with an edge from each of n rows into its group, given as (n,). It has no real sources."""
        return cls.from_coo(groups, groups, count, count)

    def num_nodes(self, side: int) -> int:
        return self.sizes[side]

    def reverse(self) -> "Adjacency":
        """The relation with every edge turned round. It shares every cache with this one, now and later."""
        return Adjacency(self.sides[::-1], self.num_edges, self.id_dtype, self.device, self._is_recorded)

    def has_coo(self) -> bool:
        return self.sides[SRC].ids is not None and self.sides[DST].ids is not None

    def has_csr(self, side: int) -> bool:
        return self.sides[side].csr is not None

    def was_given(self, side: int) -> bool:
        """Whether it was made from the matrix by that side, whose rows may have an order of their own."""
        return self.sides[side].is_original

    def lends_csr(self, side: int) -> bool:
        """Whether users can write to the matrix that it was made from."""
        return self.sides[side].lends_csr

    def omits_edge_ids(self, side: int) -> bool:
        """Whether the matrix by that side came without edge ids."""
        return self.sides[side].omits_edge_ids

    def degree_bound(self, side: int) -> int | None:
        """What is known of the largest degree, without a wait. It may choose a speed, but never a result."""
        return self.sides[side].max_degree

    def was_full(self, side: int) -> bool:
        """Whether every node had an edge at that side when that was last looked at."""
        return self.sides[side].has_zero_degree is False

    def is_full(self, side: int) -> bool:
        """Whether every node is known to have an edge at that side, in arrays that no user can write to."""
        is_lent = any([known.lends_ids or known.lends_csr for known in self.sides])
        return self.was_full(side) and not is_lent and not self.sides[side].has_lent_parent

    def learn(
        self, side: int, *, is_sorted: bool = False, max_degree: int | None = None, has_zero_degree: bool | None = None
    ) -> None:
        """Records facts about one side, unchecked. Ids count as sorted only while no user has them."""
        known = self.sides[side]
        known.is_sorted |= is_sorted and not known.lends_ids
        known.max_degree = known.max_degree if max_degree is None else max_degree
        known.has_zero_degree = known.has_zero_degree if has_zero_degree is None else has_zero_degree

    def inherit(self, parents: Sequence["Adjacency"], are_whole: bool) -> None:
        """Takes over the facts that follow from being its parents side by side, or a run of one parent's edges."""
        for side, known in enumerate(self.sides):
            sides = [parent.sides[side] for parent in parents]
            bounds: list[Any] = [each.max_degree for each in sides]
            known.max_degree = None if None in bounds else max(bounds)
            known.has_zero_degree = False if are_whole and all(map(Side.lacks_zero_degree, sides)) else None
            known.has_lent_parent = known.has_zero_degree is False and not all([x.is_full(side) for x in parents])
            known.is_sorted = all([each.is_sorted for each in sides])

    def adopt(self, side: int, csr: Csr) -> None:
        """Keeps a matrix of its edges that was built elsewhere."""
        self.sides[side].csr = Shared(csr, self.device)

    def is_volatile(self) -> bool:
        """Whether formats must be built anew each time, because users can write to the COO."""
        return not self.sides[SRC].keeps_csr

    def ids(self, side: int) -> Tensor:
        """The (nnz,) node at that end of each edge, by edge id."""
        known = self.sides[side]
        if known.ids is not None:
            return known.ids.get()
        ids, known.ids = self._build(self._expand, side)
        return ids

    def csr(self, side: int) -> Csr:
        """The CSR for SRC, and the CSC for DST."""
        known = self.sides[side]
        if known.csr is not None:
            return known.csr.get()
        csr, kept = self._build(self._compress, side)
        known.csr = kept if known.keeps_csr else None
        return csr

    def formats(self, targets: Collection[int]) -> Formats:
        """The formats that an operator needs to write to those targets."""
        if not is_traced():
            known = self.sides[SRC]
            if known.complete is None and self._has_every_format() and not is_capturing(self.device):
                known.complete = Shared(self._every_format(), self.device)
            if (complete := known.complete) is not None:
                return complete.get()
        elif is_jit_traced():
            return self._every_format()
        to_edges = EDGE in targets  # any format serves, and a CSR that exists may be the fastest
        csr = self.csr(SRC) if SRC in targets or (to_edges and self.has_csr(SRC)) else None
        csc = self.csr(DST) if DST in targets or (to_edges and self.has_csr(DST)) else None
        is_in_edge_order = (csr is not None and csr.edge_ids is None) or (csc is not None and csc.edge_ids is None)
        if to_edges and (self.has_coo() or not is_in_edge_order):
            return Formats(*self.sizes, csr, csc, self.ids(SRC), self.ids(DST))
        return Formats(*self.sizes, csr, csc)

    def max_degree(self, side: int) -> int:
        """An upper bound on that side's degrees. Unless one is known, this waits once to find the exact one.

        The CSR does not learn it: that could choose another kernel, and so change the rounding of later results.
        """
        known = self.sides[side]
        if known.max_degree is None:
            csr = self.csr(side)
            known.max_degree = int(csr.indptr.diff().max()) if csr.nnz else 0
        return known.max_degree

    def has_zero_degree(self, side: int) -> bool:
        """Whether some node has no edge at that side. It waits, unless it is known that there is none."""
        known = self.sides[side]
        if known.lacks_zero_degree():
            return False
        known.has_zero_degree, known.shown = build_to_keep(lambda: not self.degrees(side).all()), ()
        return known.has_zero_degree

    def degrees(self, side: int) -> Tensor:
        """The (num_nodes,) degrees at that side. A new tensor each time, since callers change it in place."""
        is_at_hand = side == DST or self.has_csr(side)
        if is_at_hand or self.num_edges <= tuning_of(self.device).small_sort_size or is_jit_traced():
            return degrees(self.csr(side).indptr)
        # Counting is cheaper than a large sort, which a first layer's backward pass never needs.
        ids = self.ids(side)
        return ids.new_zeros(self.sizes[side]).index_add_(0, ids, torch.ones_like(ids))

    def record_stream(self, stream: torch.Stream) -> None:
        """Marks every format as in use on the stream, as Tensor.record_stream does."""
        for known in self.sides:
            for value in (known.ids, known.csr):
                if value is not None:
                    value.record_stream(stream)

    def _has_every_format(self) -> bool:
        return self.sides[SRC].csr is not None and self.sides[DST].csr is not None and self.has_coo()

    def _every_format(self) -> Formats:
        return Formats(*self.sizes, self.csr(SRC), self.csr(DST), self.ids(SRC), self.ids(DST))

    def _build(self, build: Callable[[int], Value], side: int) -> tuple[Value, Shared[Value] | None]:
        """Builds a format, and returns it and what to cache: nothing if it exists only inside a GPU graph."""
        value = build(side) if self._is_recorded and is_traced() else build_to_keep(build, side)
        return value, Shared(value, self.device) if self._is_recorded or not is_capturing(self.device) else None

    def _expand(self, side: int) -> Tensor:
        if self.has_csr(1 - side):
            csr = self.csr(1 - side)
            by_entry = csr.indices
        else:
            csr = self.csr(side)
            by_entry = expand_rows(csr.indptr, csr.nnz)
        return by_entry if csr.edge_ids is None else in_edge_order(by_entry, csr.edge_ids)

    def _compress(self, side: int) -> Csr:
        known, nnz = self.sides[side], self.num_edges
        if not self.has_coo():
            return Csr(*csr_transpose(self.csr(1 - side), known.num_nodes), nnz, known.max_degree)
        rows, cols = self.ids(side), self.ids(1 - side)
        if known.is_sorted:
            return Csr(compress_rows(rows, known.num_nodes), cols, None, nnz, known.max_degree)
        return Csr(*coo_to_csr(rows, cols, known.num_nodes, self.sizes[1 - side]), nnz, known.max_degree)


def ids_of_each(relations: Sequence[Adjacency], side: int) -> list[Tensor]:
    """Each one's (nnz,) `ids(side)`, without the calls that would dominate a batch of small graphs."""
    known = [ids for relation in relations if (ids := relation.sides[side].ids) is not None]
    return Shared.get_all(known) if len(known) == len(relations) else [relation.ids(side) for relation in relations]
