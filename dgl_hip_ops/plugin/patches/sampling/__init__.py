"""Patches of dgl.sampling, dgl.to_block and dgl.seed."""
