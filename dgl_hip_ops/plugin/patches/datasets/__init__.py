"""Patches of dgl.data: the built-in data sets, and CSVDataset."""
