"""PyTorch Geometric's GraphSAGE, with its neighbours sampled on the GPU."""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

from integration.examples import common


def train(chosen):
    file = common.arrays(chosen.data)
    x = torch.nn.functional.normalize(file["feat"].float(), p=1)
    data = Data(x, torch.stack([file["src"], file["dst"]]), y=file["label"]).to(chosen.device)
    loader = NeighborLoader(data, [10, 10], file["train_idx"], batch_size=1024, shuffle=True)
    model = GraphSAGE(data.num_features, 64, 2, int(data.y.max()) + 1, dropout=0.5).to(chosen.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for batch in common.batches(loader, chosen.steps):
        seeds = slice(batch.batch_size)
        common.step(
            optimizer, torch.nn.functional.cross_entropy(model(batch.x, batch.edge_index)[seeds], batch.y[seeds])
        )
    return (model.eval()(data.x, data.edge_index).argmax(1) == data.y)[file["test_idx"]].float().mean()


def main(arguments=None):
    return common.report("test accuracy", train, common.options(__doc__, steps=200).parse_args(arguments))


if __name__ == "__main__":
    main()
