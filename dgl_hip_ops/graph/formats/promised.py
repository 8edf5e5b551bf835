"""A relation that is looked up only when its edges are first needed."""

from collections.abc import Callable

from dgl_hip_ops.graph.formats.adjacency import Adjacency, Side


class Promised(Adjacency):
    """Stands for what `find` will return, which has the sizes and the type of `like`.

    If finding it waits for the GPU, the host can first get ahead with all that needs only the sizes.
    """

    def __init__(self, like: Adjacency, find: Callable[[], Adjacency]) -> None:
        self.num_edges, self.sizes, self.id_dtype, self.device = like.num_edges, like.sizes, like.id_dtype, like.device
        self._is_recorded = False
        self._found: Adjacency | Callable[[], Adjacency] = find

    @property
    def sides(self) -> tuple[Side, Side]:  # type: ignore[override]
        if not isinstance(self._found, Adjacency):
            self._found = self._found()
        return self._found.sides
