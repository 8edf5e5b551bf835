"""The stand-in for a HeteroGraphIndex on a GPU."""

from typing import Any

import torch
from dgl import backend
from dgl.base import DGLError
from dgl.heterograph_index import HeteroGraphIndex

from dgl_hip_ops.graph.formats.lending import lent_arrays
from dgl_hip_ops.graph.formats.watching import derived
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.plugin.bridge import transfer
from dgl_hip_ops.plugin.bridge.arrays import CPU, context_of
from dgl_hip_ops.plugin.bridge.metagraphs import metagraph


class DeviceIndex:
    """Stands in for a GPU graph's index. It answers DGL's frequent questions; DGL's other methods reach the router.

    Not a subclass, which would have a null handle that libdgl dereferences.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ctx = context_of(graph.device)
        self.dtype = "int64" if graph.id_dtype is torch.int64 else "int32"
        self.metagraph = metagraph(graph.endpoints, len(graph.num_nodes))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _ClaimedClass

    def on_host(self) -> Any:
        """A stock copy of the index on the host, kept for the next round trip unless the graph is written to."""
        graph, relations = self.graph, enumerate(self.graph.relations)
        lent = [ids for etype, relation in relations for ids in lent_arrays(relation, graph.original_format(etype))]
        return derived(graph.derived, "on the host", lent, lambda: transfer.to_host(graph))

    def is_metagraph_unibipartite(self) -> bool:
        return {source for source, _ in self.graph.endpoints}.isdisjoint(
            destination for _, destination in self.graph.endpoints
        )

    def number_of_ntypes(self) -> int:
        return len(self.graph.num_nodes)

    def number_of_etypes(self) -> int:
        return len(self.graph.endpoints)

    def num_nodes(self, ntype: int) -> int:
        return self.graph.num_nodes[ntype]

    def num_edges(self, etype: int) -> int:
        return self.graph.relations[etype].num_edges

    number_of_nodes, number_of_edges = num_nodes, num_edges

    def get_relation_graph(self, etype: int) -> "DeviceIndex":
        graph = self.graph
        if (
            len(graph.endpoints) == 1
            and graph.endpoints[0] == (0, len(graph.num_nodes) - 1)
            and len(graph.num_nodes) <= 2
        ):
            return self
        return DeviceIndex(graph.relation_graph(etype))

    def is_pinned(self) -> bool:
        return False

    def pin_memory_(self) -> None:
        raise DGLError("The graph structure must be on CPU to be pinned.")

    pin_memory = pin_memory_

    def unpin_memory_(self) -> "DeviceIndex":
        return self

    def record_stream(self, stream: torch.Stream) -> None:
        if not isinstance(stream, torch.Stream | torch.cuda.Stream):
            raise DGLError(f"stream must be a torch.cuda.Stream, but is {stream!r}")
        self.graph.record_stream(stream)

    def copy_to(self, ctx: Any) -> Any:
        if ctx.device_type == CPU:
            return transfer.to_host(self.graph)
        device = backend.to_backend_ctx(ctx)
        return self if ctx == self.ctx else DeviceIndex(self.graph.converted(lambda ids: ids.to(device)))


for _name, _member in vars(HeteroGraphIndex).items():
    if not _name.startswith("__") and _name not in ("ctx", "dtype", "metagraph") and _name not in vars(DeviceIndex):
        setattr(DeviceIndex, _name, _member)


class _ClaimedClass(DeviceIndex, HeteroGraphIndex):
    """The class that a DeviceIndex claims to have. It is never instantiated.

    It passes DGL's isinstance checks, and leads torch.compile to our methods, not DGL's.
    """

    # These hide DGL's properties, which would outrank the instance's attributes.
    ctx, dtype, metagraph = None, "", None
