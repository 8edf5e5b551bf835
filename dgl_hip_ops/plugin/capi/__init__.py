"""Handlers of libdgl's C functions, each in the file named after the module of DGL that calls it."""
