"""Calls a user's reduce function once, on a mailbox that stands for the messages of all nodes.

The host library calls it once for each distinct degree, on (nodes, degree, *F) tensors. Here that second axis is
ragged. `purity` first shows that the function has no side effects, so the call may be given up at any point, and
nobody can tell that it was begun. `calling` then hands each of its torch functions to one of the `rules`.
"""
