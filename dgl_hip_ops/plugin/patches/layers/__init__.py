"""Patches of dgl.nn: repairs of layers and explainers, fusion, and the check for nodes without in-edges."""
