"""The tables of patches, from the registry."""

from collections import defaultdict

from integration.benchmarks.report import row
from integration.drift import all_patches, dgl

DOCUMENTED_DGL = "2.1.0"  # another release has other functions
HAS_DOCUMENTED_DGL = dgl.__version__ == DOCUMENTED_DGL

# A patch goes under the first heading that has a start of its target.
_SECTIONS = {
    "DGLGraph": ("dgl.heterograph:",),
    "Building and batching graphs": ("dgl.convert", "dgl.batch", "dgl.readout"),
    "Subgraphs, transforms and geometry": ("dgl.subgraph", "dgl.transforms", "dgl.geometry"),
    "Message passing": ("dgl.core", "dgl.ops", "dgl.backend", "dgl._sparse_ops"),
    "Layers": ("dgl.nn",),
    "Sampling": ("dgl.sampling", "dgl.random"),
    "Loaders": ("dgl.dataloading",),
    "Data sets and files": ("dgl.data.",),
    "Partitions and DistDGL": ("dgl.distributed", "dgl.partition"),
    "dgl.sparse": ("dgl.sparse", "torch:ops.dgl_sparse"),
    "GraphBolt": ("dgl.graphbolt", "torch:ops.graphbolt"),
    "The graph index": ("dgl.heterograph_index",),
    "Arrays, pinning and the rest of DGL": ("dgl",),
    "PyTorch Geometric": ("torch_geometric", "torch:ops.pyg"),
    "torch": ("torch",),
}
_OPTIONAL = "torch.nn:Module.__call__"  # declared only under DGL_HIP_OPS_CAPTURE
_MOST_NAMES = 30  # in a row. Only the round trip has more.


def _name(target):
    """A method or a C function by its own name, and any other function with its module."""
    module, name = target.split(":")
    return name if name[0].isupper() or name.startswith("_CAPI_") else f"{module}.{name}"


def tables():
    alike, sections = defaultdict(set), {heading: defaultdict(set) for heading in _SECTIONS}
    for patch in all_patches():
        if patch.target != _OPTIONAL:
            alike[patch.kind.value, patch.reason].add(patch.target)
    for key, targets in alike.items():
        if len(names := set(map(_name, targets))) > _MOST_NAMES:
            sections["Arrays, pinning and the rest of DGL"][key].add(f"The other {len(names)} C functions of libdgl")
            continue
        for target in targets:
            heading = next(heading for heading, starts in _SECTIONS.items() if target.startswith(starts))
            sections[heading][key].add(f"`{_name(target)}`")
    parts = []
    for heading, found in sections.items():
        rows = [row(", ".join(sorted(names)), kind, why.replace("|", r"\|")) for (kind, why), names in found.items()]
        parts += [f"## {heading}", "\n".join([row("Target", "Kind", "What, and why"), "|---|---|---|", *sorted(rows)])]
    return "\n\n".join(parts)
