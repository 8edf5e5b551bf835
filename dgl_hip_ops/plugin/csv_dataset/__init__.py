"""The reader of dgl.data.CSVDataset, in place of DGL's, which checks little. It loads when it is first used.

`table` reads one file, `graphs` joins the files into graphs, and `cache` keeps the result.
"""
