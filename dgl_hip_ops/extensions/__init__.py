"""Stand-ins for PyTorch Geometric's compiled extensions. They import neither PyG nor DGL.

dgl_hip_ops.extension_finder offers each under its own name, where the real one is not installed.
"""
