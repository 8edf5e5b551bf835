"""Building, querying, changing and storing a DGLGraph."""
