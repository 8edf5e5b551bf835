"""Message passing: update_all and apply_edges, dgl.ops, and edge_softmax."""
