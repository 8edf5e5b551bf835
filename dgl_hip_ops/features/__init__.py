"""Reads the rows of feature tables that are on a GPU, pinned, on disk, or cached."""
