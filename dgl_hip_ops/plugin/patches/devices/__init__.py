"""Arrays and graphs on a GPU or in pinned memory, which only DGL's CUDA build has."""
