"""dgl.distributed and dgl.partition."""
