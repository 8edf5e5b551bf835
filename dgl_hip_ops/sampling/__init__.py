"""Samples neighbours, hops and walks from graphs on tensors, for every host library."""
