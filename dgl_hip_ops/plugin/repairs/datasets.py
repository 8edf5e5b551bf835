"""Repairs of dgl.data."""

from dgl_hip_ops.plugin.data_files import naming
from dgl_hip_ops.plugin.repairs.mechanism import repair

# The labels are a column, so the built-in max gives an array of one value, which NumPy 2.4 will not make an int.
repair("dgl.data.tu:TUDataset.process", "int(max(DS_graph_labels) + 1)", "int(DS_graph_labels.max() + 1)")

# The files say "links", where NetworkX 3.6 looks for "edges". Older versions have no option for the name.
repair(
    "dgl.data.ppi:PPIDataset.process",
    "node_link_graph(g_data)",
    'node_link_graph({"edges": g_data.get("links"), **g_data})',
)

# pandas 3 hands out read-only arrays, which callers cannot change and torch warns about.
repair("dgl.data.utils:loadtxt", "df.values", "df.to_numpy(copy=True)")
repair("dgl.data.csv_dataset_base:DefaultDataParser.__call__", ".to_numpy()", ".to_numpy(copy=True)")

# torch reads a row of labels by position, which a Series with named entries refuses since pandas 3.
repair("dgl.data.lrgb:PeptidesStructuralDataset.process", "self.labels.append(y)", "self.labels.append(y.tolist())")

# Errors in meta.yaml name neither the file nor the field, and the file is decoded by the locale, not by YAML's rules.
repair(
    "dgl.data.csv_dataset:CSVDataset.__init__",
    "load_yaml_with_sanity_check(meta_yaml_path)",
    "naming(meta_yaml_path)(load_yaml_with_sanity_check)(meta_yaml_path)",
    naming=naming,
)
_META = "dgl.data.csv_dataset_base:load_yaml_with_sanity_check"
repair(_META, '"Validation Error for YAML fields. Details are shown above."', "str(e)")
repair(_META, "open(yaml_file)", 'open(yaml_file, "rb")')
