"""Stand-ins for DGL's GPU objects, the router that keeps them from libdgl, and conversions to and from ours."""
