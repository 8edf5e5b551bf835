"""Reads the rows of feature tables that are on a GPU, pinned, or cached."""
