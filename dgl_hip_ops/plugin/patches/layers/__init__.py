"""dgl.nn."""
