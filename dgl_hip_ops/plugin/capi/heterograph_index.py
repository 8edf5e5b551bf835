"""A graph's formats and id type, and its relations joined into one."""

from types import SimpleNamespace
from typing import Any

import dgl
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.formats.named import FORMAT_SIDES, FORMATS, create_format
from dgl_hip_ops.graph import transforms
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.operators.common.sparse import DST
from dgl_hip_ops.plugin.arrays import DeviceArray, lent
from dgl_hip_ops.plugin.index import DeviceIndex
from dgl_hip_ops.plugin.registry import handles

handles("DGLHeteroGetCreatedFormats")(Graph.created)
handles("DGLHeteroGetFormatGraph")(Graph.with_formats)
handles("DGLHeteroReverse")(Graph.reverse)


@handles("DGLHeteroAsNumBits")
def with_id_bits(graph: Graph, bits: int) -> Graph:
    return graph.as_dtype(torch.int32 if bits == 32 else torch.int64)


@handles("DGLHeteroGetAllowedFormats")
def allowed(graph: Graph) -> list[str]:
    return list(graph.allowed)


@handles("DGLHeteroCreateFormat")
def create_formats(graph: Graph) -> None:
    for relation in graph.relations:
        for name in graph.allowed:
            create_format(relation, name)
    if len(graph.relations) == 1 and graph.allowed != ("csr",):
        graph.relations[0].has_zero_degree(DST)  # layers ask, and this is the time to wait


@handles("DGLHeteroGetAdj")
def adjacency(graph: Graph, etype: int, transpose: bool, kind: str) -> Any:
    name = "csc" if kind == "csr" and transpose else kind
    if name not in FORMATS:
        raise InputError(f"the format must be 'coo' or 'csr', but is {kind!r}")
    graph.require("this adjacency matrix", name)
    if name == "coo":
        ends = graph.arrays(etype, name)
        arrays = [torch.cat(ends[::-1] if transpose else ends)]
    else:
        arrays = lent(graph, etype, name)
        if graph.relations[etype].sides[FORMAT_SIDES[name]].omits_edge_ids:
            arrays[2] = graph.no_ids()
    return lambda position: DeviceArray(arrays[position])


@handles("DGLCOOIsSorted")
def sortedness(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> int:
    """0 if not sorted, 1 if by source, 2 if by source and then destination."""
    steps = src.diff()
    return 0 if bool((steps < 0).any()) else 1 + bool(((steps > 0) | (dst.diff() >= 0)).all())


@handles("DGLHeteroGetFlattenedGraph")
def flatten(graph: Graph, etypes: list[int]) -> SimpleNamespace:
    flat, *origins = transforms.flatten(graph, etypes)
    fields: dict[str, Any] = {"graph": DeviceIndex(flat)}
    for name, found in zip(("src", "dst", "e"), origins, strict=True):
        fields[f"induced_{name}type_set"] = dgl.ndarray.array(found.types)
        dtype = graph.id_dtype if name == "e" else torch.int64  # as in DGL
        fields[f"induced_{name}type"] = DeviceArray(found.type_of_each.to(dtype))
        fields[f"induced_{name}id"] = DeviceArray(found.id_of_each.to(dtype))
    return SimpleNamespace(**fields)
