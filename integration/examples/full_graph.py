"""GCN or GAT on a whole citation graph."""

import dgl
import torch

import dgl_hip_ops
from integration.examples import common


class Model(torch.nn.Module):
    def __init__(self, kind, features, classes):
        super().__init__()
        if kind == "gcn":
            self.first, self.second = (
                dgl.nn.GraphConv(features, 16, activation=torch.relu),
                dgl.nn.GraphConv(16, classes),
            )
        else:
            self.first = dgl.nn.GATConv(features, 8, 8, 0.6, 0.6, activation=torch.nn.functional.elu)
            self.second = dgl.nn.GATConv(64, classes, 1, 0.6, 0.6)
        self.dropout = torch.nn.Dropout(0.5 if kind == "gcn" else 0)

    def forward(self, g, feat):
        return self.second(g, self.dropout(self.first(g, feat).flatten(1))).flatten(1)


def train(chosen):
    g, train_nodes, test_nodes = (part.to(chosen.device) for part in common.node_data(chosen.data))
    g = g.remove_self_loop().add_self_loop()
    feat, label = g.ndata["feat"], g.ndata["label"]
    model = dgl_hip_ops.capture(Model(chosen.model, feat.shape[1], int(label.max()) + 1).to(chosen.device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01 if chosen.model == "gcn" else 0.005, weight_decay=5e-4)
    for _ in range(chosen.steps):
        common.step(optimizer, torch.nn.functional.cross_entropy(model(g, feat)[train_nodes], label[train_nodes]))
    return (model.eval()(g, feat).argmax(1) == label)[test_nodes].float().mean()


def main(arguments=None):
    parser = common.options(__doc__, steps=200)
    parser.add_argument("--model", choices=["gcn", "gat"], default="gcn")
    return common.report("test accuracy", train, parser.parse_args(arguments))


if __name__ == "__main__":
    main()
