"""GraphSAGE on a partitioned graph, with DistDGL: python -m integration.examples.dist_graph FILE

That partitions the graph and starts a server and a trainer for each part, on this host's loopback. Under DGL's
tools/launch.py the same file is one server or one trainer, and FILE is the partitions' JSON.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dgl
import torch
from torch import distributed

from integration.examples import common

GRAPH_NAME = "example"


def partition(data, parts, folder):
    g, train_nodes, test_nodes = common.node_data(data)
    for name, nodes in (("train_mask", train_nodes), ("test_mask", test_nodes)):
        g.ndata[name] = torch.zeros(g.num_nodes(), dtype=torch.uint8).index_fill_(0, nodes, 1)
    dgl.distributed.partition_graph(g, GRAPH_NAME, parts, folder, balance_ntypes=g.ndata["train_mask"])
    return Path(folder, f"{GRAPH_NAME}.json")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def only_job_on_this_host():
    """A second job would resize the first one's shared memory, which kills its processes with a bus error."""
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(f"\0dist_graph {GRAPH_NAME}")  # an abstract name, which is freed however this process ends
        except OSError as error:
            sys.exit(f"this example is already running here, and DGL would give both the same shared memory: {error}")
        yield


def run_on_loopback(command, config, parts):
    """Runs `command --ip-config FILE` as each server and each trainer, and stops all if one fails."""
    master_port, *ports = free_ports(1 + parts)
    ip_config = config.with_name("ip_config.txt")
    ip_config.write_text("".join(f"127.0.0.1 {port}\n" for port in ports))
    shared = {"DGL_DIST_MODE": "distributed", "DGL_IP_CONFIG": ip_config, "DGL_CONF_PATH": config}
    shared |= {"DGL_NUM_SERVER": 1, "DGL_NUM_CLIENT": parts, "DGL_NUM_SAMPLER": 0, "DGL_GRAPH_FORMAT": "csc,coo"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": master_port, "WORLD_SIZE": parts}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    roles = [{"DGL_ROLE": "server", "DGL_SERVER_ID": part} for part in range(parts)]
    roles += [{"DGL_ROLE": "client", "RANK": part, "LOCAL_RANK": part} for part in range(parts)]
    with contextlib.ExitStack() as stack:
        processes = []
        for role in roles:
            variables = os.environ | {name: str(value) for name, value in (shared | role).items()}
            processes.append(stack.enter_context(subprocess.Popen([*command, "--ip-config", ip_config], env=variables)))
            stack.callback(processes[-1].terminate)
        while (codes := {process.poll() for process in processes}) != {0}:
            if failed := codes - {None, 0}:
                sys.exit(f"a server or a trainer ended with status {failed.pop()}")
            time.sleep(0.1)


def train(chosen, g):
    embedding = None
    width = g.ndata["feat"].shape[1]
    if chosen.embedding:
        embedding = dgl.distributed.DistEmbedding(g.num_nodes(), width, "offsets")
        sparse_optimizer = dgl.distributed.optim.SparseAdam([embedding], lr=1e-4)

    def loader(mask, fanout):
        nodes = dgl.distributed.node_split(g.ndata[mask], g.get_partition_book())
        sampler = dgl.dataloading.NeighborSampler([fanout, fanout])
        return dgl.dataloading.DistNodeDataLoader(g, nodes, sampler, batch_size=512, shuffle=True)

    def predict(model, inputs, outputs, blocks):
        blocks = [block.to(chosen.device) for block in blocks]
        features = g.ndata["feat"][inputs].to(chosen.device)
        blocks[0].srcdata["feat"] = features + embedding(inputs, chosen.device) if embedding else features
        return model(blocks), g.ndata["label"][outputs].to(chosen.device)

    classes = int(g.ndata["label"][torch.arange(g.num_nodes())].max()) + 1
    local = common.Sage(width, classes).to(chosen.device)
    model = torch.nn.parallel.DistributedDataParallel(local)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for batch in common.batches(loader("train_mask", 10), chosen.steps):
        common.step(optimizer, torch.nn.functional.cross_entropy(*predict(model, *batch)))
        if embedding:
            sparse_optimizer.zero_grad()
            sparse_optimizer.step()

    counts = torch.zeros(2, device=chosen.device)  # right, all
    with torch.no_grad():
        for batch in loader("test_mask", -1):
            scores, labels = predict(local.eval(), *batch)
            counts[0] += (scores.argmax(1) == labels).sum()
            counts[1] += len(labels)
    distributed.all_reduce(counts)
    return counts[0] / counts[1]


def main(arguments):
    parser = common.options(__doc__, steps=200)
    parser.add_argument("--parts", type=int, default=2)
    parser.add_argument("--embedding", action="store_true", help="also learn a DistEmbedding, added to the features")
    parser.add_argument("--backend", default="gloo", help="or nccl (RCCL on AMD), if each trainer has its own GPU")
    parser.add_argument("--ip-config", help="the machines' addresses; the launcher gives it")
    chosen = parser.parse_args(arguments)
    if "DGL_ROLE" not in os.environ:
        with only_job_on_this_host(), tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "integration.examples.dist_graph", *arguments]
            run_on_loopback(command, partition(chosen.data, chosen.parts, folder), chosen.parts)
        return

    dgl.distributed.initialize(chosen.ip_config)  # a server stays in here until the trainers have finished
    if chosen.device.type == "cuda":
        chosen.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(chosen.device)
    distributed.init_process_group(chosen.backend)
    g = dgl.distributed.DistGraph(GRAPH_NAME)
    common.report(f"rank {g.rank()} test accuracy", lambda chosen: train(chosen, g), chosen)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:])
