"""GraphSAGE on several GPUs or machines: torchrun --nproc-per-node 2 -m integration.examples.distributed FILE"""

import os

import dgl
import torch
from torch import distributed

import dgl_hip_ops
from integration.examples import common


def train(chosen):
    g, train_nodes, test_nodes = (part.to(chosen.device) for part in common.node_data(chosen.data))
    loader = dgl.dataloading.DataLoader(
        g, train_nodes, dgl.dataloading.NeighborSampler([10, 10]), batch_size=512, shuffle=True, use_ddp=True
    )
    local = common.Sage(g.ndata["feat"].shape[1], int(g.ndata["label"].max()) + 1).to(chosen.device)
    model = torch.nn.parallel.DistributedDataParallel(dgl_hip_ops.capture(local))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    dgl.seed(distributed.get_rank())  # or every rank would make the same draws
    for _, _, blocks in common.batches(loader, chosen.steps):
        common.step(optimizer, torch.nn.functional.cross_entropy(model(blocks), blocks[-1].dstdata["label"]))
    return (local.eval()([g, g]).argmax(1) == g.ndata["label"])[test_nodes].float().mean()


def main(arguments=None):
    parser = common.options(__doc__, steps=200)
    parser.add_argument("--backend", default="nccl", help="nccl (RCCL on AMD), or gloo for ranks that share a GPU")
    chosen = parser.parse_args(arguments)
    if chosen.device.type == "cuda":
        chosen.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(chosen.device)
    distributed.init_process_group(chosen.backend)
    common.report(f"rank {distributed.get_rank()} test accuracy", train, chosen)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
