"""What a user's edge function is given, for all the edges of a GPU graph that has one relation."""

from typing import Any

import torch
from dgl.frame import Column
from dgl.udf import EdgeBatch
from torch import Tensor

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.fusion.deferred import defer
from dgl_hip_ops.fusion.value import snapshot
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.plugin.bridge.results import frame_like
from dgl_hip_ops.primitives.common.checks import FEATURE_DTYPES
from dgl_hip_ops.primitives.common.sparse import DST, SRC


class _DeferredColumn(Column):
    """A node feature at one end of each edge. Wherever fusion is on when it is first read, it is not gathered."""

    def __init__(self, gathered: Any, on_nodes: Any, side: int, relation: Adjacency) -> None:
        super().__init__(gathered.storage, gathered.scheme, gathered.index, gathered.device, gathered.deferred_dtype)
        self._on_nodes, self._side, self._relation = on_nodes, side, relation

    def _defer(self) -> None:
        if scope.mode() not in (scope.Mode.OFF, scope.Mode.DEFAULT):
            self.data = defer(snapshot(self._on_nodes.data, self._side, self._relation))

    def _read(self) -> Tensor:
        if self.index is not None:
            scope.unwatched(self._defer)
        return Column.data.fget(self)

    data = property(_read, Column.data.fset)


class AllEdges(EdgeBatch):
    """An EdgeBatch of all edges. It makes edge ids on demand, and gathers a node feature when read, unless `defers`."""

    def __init__(self, g: Any, defers: bool, edge_ids: Tensor | None = None) -> None:
        graph = g._graph.graph
        self._graph, self.relation, self._edge_ids = g, graph.relations[0], edge_ids
        self._etype, self._edge_data = g.canonical_etypes[0], g._edge_frames[0]
        self._src_data = self._at_end(g._node_frames[graph.endpoints[0][SRC]], SRC, defers)
        self._dst_data = self._at_end(g._node_frames[graph.endpoints[0][DST]], DST, defers)

    def _at_end(self, nodes: Any, side: int, defers: bool) -> Any:
        ids = self.relation.ids(side)
        columns = {name: column.subcolumn(ids) for name, column in nodes._columns.items()}
        for name, column in nodes._columns.items() if defers else ():
            if type(column) is Column and column.scheme.dtype in FEATURE_DTYPES and all(column.scheme.shape):
                columns[name] = _DeferredColumn(columns[name], column, side, self.relation)
        return frame_like(nodes, columns, self.relation.num_edges)

    @property
    def _eid(self) -> Tensor:
        if self._edge_ids is None:
            self._edge_ids = torch.arange(len(self), dtype=self.relation.id_dtype, device=self.relation.device)
        return self._edge_ids

    def batch_size(self) -> int:
        return self.relation.num_edges
