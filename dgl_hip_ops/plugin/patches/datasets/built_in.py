"""Repairs DGL's own data sets for current libraries."""

from dgl_hip_ops.patching import REPAIR, edits
from dgl_hip_ops.versions import has_dgl_2

edits(
    REPAIR,
    "dgl.data.tu:TUDataset.process",
    "Counts the classes with NumPy 2.4, which will not make an int of an array of one value.",
    {"int(max(DS_graph_labels) + 1)": "int(DS_graph_labels.max() + 1)"},
)
# Older versions of NetworkX have no option for that name, so the edit gives the data both.
edits(
    REPAIR,
    "dgl.data.ppi:PPIDataset.process",
    'Reads its files with NetworkX 3.6, which looks for "edges" where they say "links".',
    {"node_link_graph(g_data)": 'node_link_graph({"edges": g_data.get("links"), **g_data})'},
)
edits(
    REPAIR,
    "dgl.data.utils:loadtxt",
    "Gives an array that can be written to. Those of pandas 3 are read-only.",
    {"df.values": "df.to_numpy(copy=True)"},
)
if has_dgl_2():
    edits(
        REPAIR,
        "dgl.data.lrgb:PeptidesStructuralDataset.process",
        "Keeps the labels as lists. torch reads a row by position, which a Series refuses since pandas 3.",
        {"self.labels.append(y)": "self.labels.append(y.tolist())"},
    )
