"""Where DGL's Python is wrong on a GPU graph, or refuses one."""
