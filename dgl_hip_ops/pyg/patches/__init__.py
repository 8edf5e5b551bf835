"""The patches of PyTorch Geometric, by subject."""
