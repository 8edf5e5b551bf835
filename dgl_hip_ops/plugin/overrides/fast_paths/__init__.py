"""Where DGL's Python gives the right result, but takes longer on the host than the GPU takes for the work."""
