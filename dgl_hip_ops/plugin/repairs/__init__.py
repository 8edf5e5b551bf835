"""One-line corrections of DGL's own Python, on every device. Most are for libraries that have changed under it.

`mechanism` applies them. Each other module lists those of one part of DGL, each under its reason.
"""
