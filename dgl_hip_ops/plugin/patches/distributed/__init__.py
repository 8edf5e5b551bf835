"""Patches of dgl.distributed and dgl.partition: partitions, machines that share a host, and tensors."""
