"""Replacements for DGL's Python functions. The docstring of each says why DGL's own will not do."""
