"""What only DGL's CUDA build has, supplied on top of its CPU build."""
