"""dgl.dataloading."""
