"""Records a model's passes as GPU graphs on padded buffers, and replays them. docs/capture.md has the method."""
