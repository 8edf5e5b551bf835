"""The index tensors that users hold of a sparse matrix. As in DGL, a write to one changes the matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import is_recording
from dgl_hip_ops.graph.formats.checked import checked_coo, checked_csr
from dgl_hip_ops.graph.formats.watching import are_equal, copies_of, versions
from dgl_hip_ops.plugin.sparse.pattern import COMPRESSED_LAYOUTS, Pattern, Shape
from dgl_hip_ops.primitives.common.checks import as_ids
from dgl_hip_ops.primitives.common.library import build_to_keep
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.runtime.streams import Shared

Arrays = Sequence[Tensor]  # of a layout: the (2, nnz) indices; or indptr, indices and perhaps which value each has


class Positions:
    """A pattern, and the tensors that users were given of it, or gave. The pattern never shares memory with them.

    So it can be shared with other matrices and with autograd, and it serves as the record that shows a write.
    """

    __slots__ = ("_selected", "_shown", "last_seen")

    def __init__(self, pattern: Pattern) -> None:
        self.last_seen = pattern  # its sizes are always right
        self._shown: dict[str, tuple[Shared[Arrays], list[int]]] = {}  # by layout, with their versions
        self._selected: tuple[int, ...] = ()  # the dimensions along which rows have been taken

    @classmethod
    def given(cls, layout: str, arrays: Arrays, shape: Shape) -> "Positions":
        """Makes positions from a user's arrays, which are checked."""
        positions = cls(_checked_copy(layout, arrays, shape))
        positions._show(layout, arrays)
        return positions

    def pattern(self) -> Pattern:
        """The pattern as it is now. If users hold index tensors, this compares them with it, and waits for a GPU."""
        if self._shown and not is_recording(self.last_seen.edges.device):  # a recording is of one fixed matrix
            for layout, (shown, _) in self._shown.items():
                if not are_equal(_by_row(layout, arrays := shown.get()), _arrays_of(self.last_seen, layout)):
                    self._adopt(layout, arrays)
                    break
                self._shown[layout] = shown, versions(arrays)
        return self.last_seen

    def arrays(self, layout: str) -> Arrays:
        """The index tensors of a layout, for a user. A diagonal's are copies, since a write cannot change it."""
        if layout in self._shown and len(self._shown) == 1:
            return self._shown[layout][0].get()
        pattern = self.pattern()
        if layout in self._shown:
            return self._shown[layout][0].get()
        own = _arrays_of(pattern, layout)
        if is_recording(pattern.edges.device):
            return [torch.stack(own)] if layout == "coo" else [ids.clone() for ids in own]
        arrays = [build_to_keep(torch.stack, own)] if layout == "coo" else copies_of(own)
        if pattern.layout != "diag":
            self._show(layout, arrays)
        return arrays

    def rows(self, dim: int) -> Csr:
        """The CSR or CSC, for taking a few rows of it. As in DGL, only the first call reads the whole matrix."""
        was_written = any([versions(shown.get()) != counted for shown, counted in self._shown.values()])
        if was_written or dim not in self._selected:
            self.pattern()
            self._selected = tuple({*self._selected, dim})
        if (layout := COMPRESSED_LAYOUTS[dim]) not in self._shown:
            return self.last_seen.compressed(dim)
        indptr, indices, *order = self._shown[layout][0].get()
        return Csr(indptr, indices, order[0] if order else None, self.last_seen.nnz)

    def _show(self, layout: str, arrays: Arrays) -> None:
        self._shown[layout] = Shared(arrays, arrays[0].device), versions(arrays)

    def _adopt(self, layout: str, arrays: Arrays) -> None:
        """Takes the pattern from arrays that were written to. Those of other layouts no longer belong to it."""
        try:
            pattern = _checked_copy(layout, arrays, self.last_seen.shape)
            if pattern.nnz != self.last_seen.nnz:
                raise InputError(f"they have {pattern.nnz} entries for {self.last_seen.nnz} values")
        except InputError as error:
            raise RuntimeError(f"after a write to a sparse matrix's indices, {error}") from None
        self.last_seen, self._shown = pattern, {}
        self._show(layout, arrays)


def _checked_copy(layout: str, arrays: Arrays, shape: Shape) -> Pattern:
    arrays = [ids.clone() for ids in arrays] if is_recording(arrays[0].device) else copies_of(arrays)
    if layout == "coo":
        if arrays[0].dim() != 2 or len(arrays[0]) != 2:
            raise InputError(f"indices must have shape (2, nnz), but has shape {tuple(arrays[0].shape)}")
        rows, columns = (as_ids("indices", ids) for ids in arrays[0].unbind())
        return Pattern(checked_coo(rows, columns, shape, ("row", "col"), is_private=True))
    indptr, indices, *order = [as_ids("an index tensor", ids) for ids in arrays]
    edges = checked_csr(COMPRESSED_LAYOUTS.index(layout), indptr, indices, order[0] if order else None, shape)
    return Pattern(edges, "coo" if order else layout)


def _by_row(layout: str, arrays: Arrays) -> Arrays:
    return arrays[0].unbind() if layout == "coo" else arrays


def _arrays_of(pattern: Pattern, layout: str) -> list[Tensor]:
    """The pattern's own arrays in a layout, with a COO's rows apart. As in DGL, only the given one omits the order."""
    if layout == "coo":
        return [pattern.edges.ids(0), pattern.edges.ids(1)]
    indptr, indices, order, nnz, _ = pattern.compressed(COMPRESSED_LAYOUTS.index(layout))
    if pattern.layout in (layout, "diag"):
        return [indptr, indices]
    return [indptr, indices, torch.arange(nnz, dtype=indices.dtype, device=indices.device) if order is None else order]
