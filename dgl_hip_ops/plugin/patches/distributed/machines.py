"""Lets several of DistDGL's "machines", the lines of its ip_config, be one host.

DGL assumes one a host. Otherwise their servers overwrite each other's shared memory, and every trainer takes
the first machine's nodes. With one machine a host, nothing here changes anything.
"""

import os
from typing import Any

from dgl.distributed import rpc_client

from dgl_hip_ops.patching import CORRECTION, replaces

Namebook = dict[int, list[Any]]  # for each server: its machine, address, port, and the servers on a machine
_suffix = ""  # of the names of this process's shared memory


def _local_machines(namebook: Namebook) -> list[int]:
    addresses = rpc_client.local_ip4_addr_list()
    return sorted(
        {machine for machine, address, *_ in namebook.values() if address in addresses or address[:4] == "127."}
    )


def _become(machine: int, local_machines: list[int]) -> None:
    global _suffix
    _suffix = f"@{machine}" if machine in local_machines[1:] else ""


@replaces(CORRECTION, "dgl.distributed.kvstore:KVServer.__init__")
def start_server(stock: Any, server: Any, *rest: Any) -> None:
    """Starts a server, and notes its machine. DGL does not put that in the names of its shared memory."""
    stock(server, *rest)
    _become(server._machine_id, _local_machines(server._server_namebook))


@replaces(CORRECTION, "dgl.distributed.rpc_client:get_local_machine_id")
def machine_of_client(stock: Any, server_namebook: Namebook) -> Any:
    """Finds a trainer's machine from its rank, since ranks go machine by machine. DGL takes the first on this host."""
    local_machines = _local_machines(server_namebook)
    machine = min(local_machines, default=0)
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        machines = len({entry[0] for entry in server_namebook.values()})
        by_rank = int(os.environ["RANK"]) * machines // int(os.environ["WORLD_SIZE"])
        machine = by_rank if by_rank in local_machines else machine
    _become(machine, local_machines)
    return machine


@replaces(
    CORRECTION,
    "dgl.distributed.dist_graph:_get_graph_from_shared_mem",
    "dgl.distributed.graph_partition_book:get_shared_mem_partition_book",
)
def open_shared(stock: Any, graph_name: str, *rest: Any) -> Any:
    """Opens this machine's partition. DGL names its shared memory after the graph alone."""
    return stock(graph_name + _suffix, *rest)


@replaces(
    CORRECTION,
    "dgl.distributed.dist_graph:_copy_graph_to_shared_mem",
    "dgl.distributed.graph_partition_book:RangePartitionBook.shared_memory",
)
def share(stock: Any, shared: Any, graph_name: str, *rest: Any) -> Any:
    """Shares a partition under this machine's name. DGL names the memory after the graph alone."""
    return stock(shared, graph_name + _suffix, *rest)


@replaces(CORRECTION, "dgl._ffi.ndarray:empty_shared_mem")
def shared_array(stock: Any, name: str, *rest: Any) -> Any:
    """Makes or opens this machine's part of a DistTensor. DGL names its shared memory after the tensor alone."""
    return stock(name + _suffix if name.endswith("-kvdata-") else name, *rest)
