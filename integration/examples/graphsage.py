"""Mini-batch GraphSAGE. Prints test accuracy, or AUC where there are two classes."""

import dgl
import torch

import dgl_hip_ops
from integration.examples import common


def train(chosen):
    g, train_nodes, test_nodes = common.node_data(chosen.data)
    g = g.to(chosen.device) if chosen.graph == "device" else g
    classes = int(g.ndata["label"].max()) + 1

    def loader(nodes, fanout):
        sampler = dgl.dataloading.NeighborSampler([fanout] * 2, prefetch_node_feats=["feat"], prefetch_labels=["label"])
        nodes = nodes if chosen.graph == "host" else nodes.to(chosen.device)
        where = {"use_uva": chosen.graph == "uva", "num_workers": chosen.workers}
        return dgl.dataloading.DataLoader(g, nodes, sampler, chosen.device, batch_size=1024, shuffle=True, **where)

    model = dgl_hip_ops.capture(common.Sage(g.ndata["feat"].shape[1], classes).to(chosen.device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _, _, blocks in common.batches(loader(train_nodes, 10), chosen.steps):
        common.step(optimizer, torch.nn.functional.cross_entropy(model(blocks), blocks[-1].dstdata["label"]))

    model.eval()
    with torch.no_grad():
        scores, labels = map(
            torch.cat,
            zip(
                *((model(blocks), blocks[-1].dstdata["label"]) for _, _, blocks in loader(test_nodes, -1)), strict=True
            ),
        )
    if classes > 2:
        return (scores.argmax(1) == labels).float().mean()
    return common.auc(scores.diff()[labels == 1], scores.diff()[labels == 0])


def main(arguments=None):
    parser = common.options(__doc__, steps=200)
    parser.add_argument("--graph", choices=["device", "uva", "host"], default="device", help="where the graph lives")
    parser.add_argument("--workers", type=int, default=0, help="for --graph host")
    return common.report("test score", train, parser.parse_args(arguments))


if __name__ == "__main__":
    main()
