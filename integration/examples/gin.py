"""GIN classifies small graphs, such as MUTAG's molecules. Prints the accuracy over all test folds."""

import dgl
import torch

import dgl_hip_ops
from integration.examples import common


class Gin(torch.nn.Module):
    def __init__(self, features, classes, width=32):
        super().__init__()
        nn = torch.nn
        self.layers = nn.ModuleList(
            dgl.nn.GINConv(
                nn.Sequential(
                    nn.Linear(size, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
                )
            )
            for size in (features, width, width)
        )
        self.classify = nn.Linear(width, classes)

    def forward(self, g):
        h = g.ndata["kind"]
        for layer in self.layers:
            h = layer(g, h)
        return self.classify(dgl.nn.SumPooling()(g, h) / 10)


def train(chosen):
    data = {name: values.to(chosen.device) for name, values in common.arrays(chosen.data).items()}
    nodes, edges = data["num_nodes"].tolist(), data["num_edges"].tolist()
    kinds, label = (
        torch.nn.functional.one_hot(data["node_label"]).float(),
        data["graph_label"].unique(return_inverse=True)[1],
    )
    graphs = []
    for src, dst, kind in zip(data["src"].split(edges), data["dst"].split(edges), kinds.split(nodes), strict=True):
        graphs.append(dgl.graph((src, dst), num_nodes=len(kind)))
        graphs[-1].ndata["kind"] = kind

    right = []
    for fold in range(int(data["test_fold"].max()) + 1):
        is_test = data["test_fold"] == fold
        training, test = (
            dgl.batch([graphs[i] for i in mask.nonzero().flatten().tolist()]) for mask in (~is_test, is_test)
        )
        model = dgl_hip_ops.capture(Gin(kinds.shape[1], int(label.max()) + 1).to(chosen.device))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
        for _ in range(chosen.steps):
            common.step(optimizer, torch.nn.functional.cross_entropy(model(training), label[~is_test]))
        right.append(model.eval()(test).argmax(1) == label[is_test])
    return torch.cat(right).float().mean()


def main(arguments=None):
    return common.report("test accuracy", train, common.options(__doc__, steps=60).parse_args(arguments))


if __name__ == "__main__":
    main()
