"""Keeps edge values as expressions until a reduction or a real use needs them. docs/fusion.md has the design."""
