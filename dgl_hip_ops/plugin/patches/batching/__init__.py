"""dgl.batch, a batch's sizes, and readouts."""
