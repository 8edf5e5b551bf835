"""Keeps DGL's tests of DistDGL on this host. They probe an outside address to learn their own, and download Cora."""

from pathlib import Path

import dgl
import torch

from integration.examples.dist_graph import free_ports

CORA_NODES, CORA_EDGES = 2708, 10556


def generate_ip_config(file_name, num_machines, num_servers):
    """A machine's servers listen on consecutive ports, of which the file has the first."""
    Path(file_name).write_text("".join(f"127.0.0.1 {port}\n" for port in free_ports(num_machines)))


def get_local_usable_addr():
    return f"127.0.0.1 {free_ports(1)[0]}"


def citation_dataset(name):
    """A made-up simple, symmetric graph of Cora's size. The tests only partition it and sample from it."""
    draw = torch.Generator().manual_seed(0)
    ends = torch.randint(CORA_NODES, (2, CORA_EDGES // 2), generator=draw)
    g = dgl.to_bidirected(dgl.remove_self_loop(dgl.graph(tuple(ends), num_nodes=CORA_NODES)))
    g.ndata["feat"] = torch.rand(CORA_NODES, 8, generator=draw)
    return [g]


_STAND_INS = {
    "generate_ip_config": generate_ip_config,
    "get_local_usable_addr": get_local_usable_addr,
    "CitationGraphDataset": citation_dataset,
}


def stand_in(module):
    """Replaces those names in a test module of DistDGL's. Processes that it spawns see the originals."""
    if "distributed" in Path(module.__file__).parts[-4:]:
        vars(module).update({name: function for name, function in _STAND_INS.items() if name in vars(module)})
