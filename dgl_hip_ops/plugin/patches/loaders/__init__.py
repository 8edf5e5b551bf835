"""Patches of dgl.dataloading: the DataLoader, its samplers, and the exclusion of edges."""
