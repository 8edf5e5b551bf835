"""Sampling from one CSC that holds the nodes of all types and has a type for each edge, as GraphBolt's does."""
