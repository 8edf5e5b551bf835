"""dgl.data."""
