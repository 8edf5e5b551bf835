"""Changes to GraphBolt's Python. Importing a module here declares its patches."""

import dgl.graphbolt as gb

# A spawned worker comes here first, to unpickle a stage. Loading GraphBolt applies all modules before it gets its own.
_ = gb.MiniBatch
