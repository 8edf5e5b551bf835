"""What programs call between the big operators. Each result is checked against the same call on the CPU."""

import dgl
import torch
from dgl import geometry

from integration.benchmarks.cases import Case, assert_near, features, scaled, workload
from integration.benchmarks.graphs import molecules

GROUP = "The wider API"


def summary(result):
    """Tensors that do not depend on the order in which a device lists nodes or edges."""
    if isinstance(result, dgl.DGLGraph):
        return [found for etype in result.canonical_etypes for found in summary(result.in_degrees(etype=etype))]
    if isinstance(result, torch.Tensor):
        return [result.cpu().flatten().sort().values]
    return [found for part in result for found in summary(part)]


def like_the_cpu(call, *inputs):
    def check(result):
        torch.testing.assert_close(summary(result), summary(call(*(x.cpu() for x in inputs))), rtol=1e-4, atol=1e-4)

    return Case(lambda: call(*inputs), check)


def each(calls):
    return {name: (call,) for name, call in calls.items()}


ON_NODES = {
    "subgraph": lambda g, nodes: g.subgraph(nodes),
    "in_subgraph": lambda g, nodes: g.in_subgraph(nodes),
    "khop_in_subgraph": lambda g, nodes: g.khop_in_subgraph(nodes[:8], 2)[0],
    "out_degrees": lambda g, nodes: g.out_degrees(nodes),
    "in_degrees": lambda g, nodes: g.in_degrees(nodes),
    "in_edges": lambda g, nodes: g.in_edges(nodes),
}
ON_EDGES = {
    "edge_subgraph": lambda g, edges, u, v: g.edge_subgraph(edges),
    "find_edges": lambda g, edges, u, v: g.find_edges(edges),
    "graph": lambda g, edges, u, v: dgl.graph((u, v), num_nodes=g.num_nodes()),
    "has_edges_between": lambda g, edges, u, v: g.has_edges_between(v, u),
    "remove_edges": lambda g, edges, u, v: dgl.remove_edges(g, edges),
    "add_self_loop": lambda g, edges, u, v: dgl.add_self_loop(g),
    "int": lambda g, edges, u, v: g.int(),
}
ON_BATCHES = {
    "unbatch": dgl.unbatch,
    "slice_batch": lambda g: dgl.slice_batch(g, 5),
    "line_graph": lambda g: g.line_graph(backtracking=False),
    "mean_nodes": lambda g: dgl.mean_nodes(g, "x"),
    "softmax_nodes": lambda g: dgl.softmax_nodes(g, "x"),
}


@workload(GROUP, each(ON_NODES), ("small", "arxiv"))
def on_a_tenth_of_the_nodes(g, call):
    return like_the_cpu(call, g, torch.randperm(g.num_nodes(), device=g.device)[: g.num_nodes() // 10])


@workload(GROUP, each(ON_EDGES), ("small", "arxiv"))
def on_a_tenth_of_the_edges(g, call):
    edges = torch.randperm(g.num_edges(), device=g.device)[: g.num_edges() // 10]
    return like_the_cpu(call, g, edges, *g.find_edges(edges))


@workload(GROUP, each(ON_BATCHES), ("molecules",))
def on_a_batch(g, call):
    batch = (g if g.batch_size > 1 else molecules(8).to(g.device)).local_var()
    batch.ndata["x"] = features(g, batch.num_nodes(), 64)
    return like_the_cpu(call, batch)


@workload(GROUP, {"to(device)": (0,), "to(device), with features": (64,)}, ("molecules", "small"))
def upload(g, width):
    host = g.formats("coo").cpu()
    if width:
        host.ndata["x"] = features(host, host.num_nodes(), width)
    return like_the_cpu(lambda here: host.to(here.device).materialize_data(), g)


@workload(GROUP, {"graph from a CSR": ()}, ("small", "arxiv"))
def from_a_csr(g):
    return like_the_cpu(lambda *csr: dgl.graph(("csr", csr), num_nodes=g.num_nodes()), *g.adj_tensors("csr"))


@workload(GROUP, {"batch of 128 graphs": ()})
def join(device):
    parts = [part.to(device) for part in dgl.unbatch(molecules(128))]
    for part in parts:
        part.ndata["x"] = features(part, part.num_nodes(), 64)
    return like_the_cpu(lambda *graphs: dgl.batch(graphs), *parts)


@workload(GROUP, {"adj_product_graph": (True,), "adj_sum_graph": (False,)}, ("small",))
def of_adjacency_matrices(g, is_product):
    simple = dgl.to_simple(g.cpu(), None).to(g.device)
    simple.edata["w"] = features(g, simple.num_edges())
    if is_product:
        return like_the_cpu(lambda a: dgl.adj_product_graph(a, a, "w"), simple)
    return like_the_cpu(lambda a: dgl.adj_sum_graph([a, a], "w"), simple)


@workload(GROUP, {"random_walk": (40, None), "random_walk weighted": (10, "w")}, ("small", "arxiv"))
def walks(g, length, prob):
    g, seeds = g.local_var(), g.edges()[0][:10_000]
    g.edata["w"] = torch.rand(g.num_edges(), device=g.device) + 1e-3

    def check(result):
        assert g.has_edges_between(seeds, result[0][:, 1]).all()

    return Case(lambda: dgl.sampling.random_walk(g, seeds, length=length, prob=prob), check)


@workload(GROUP, {f"knn_graph, 32 clouds of 1,024 x {width}": (width,) for width in (3, 64)})
def nearest_neighbours(device, width):
    clouds = torch.randn(32, 24 + scaled(1000), width, device=device)
    algorithm = "bruteforce-sharemem" if device.type == "cuda" else "bruteforce"

    def check(g):
        src, dst = (ids[g.edges()[1] < clouds.shape[1]] for ids in g.edges())
        nearest = torch.cdist(clouds[0], clouds[0]).topk(20, largest=False).values
        assert_near((clouds[0][src] - clouds[0][dst]).norm(dim=1).sum(), nearest.sum())

    return Case(lambda: dgl.knn_graph(clouds, 20, algorithm=algorithm), check)


@workload(GROUP, {"farthest_point_sampler, 32 clouds of 1,024 x 3": ()})
def farthest_points(device):
    clouds = torch.randint(1000, (32, 24 + scaled(1000), 3), device=device).float()  # whole, so distances are exact
    return like_the_cpu(lambda points: geometry.farthest_point_sampler(points, points.shape[1] // 2, 0), clouds)


@workload(GROUP, {f"{name}, 100 relations, with gradients": (name,) for name in ("segment_mm", "gather_mm")})
def typed_products(device, name):
    lengths = torch.full((100,), scaled(3000))
    types = torch.arange(100).repeat_interleave(lengths).to(device)
    types = types[torch.randperm(len(types))] if name == "gather_mm" else types
    rows, weights = features(types, len(types), 64).requires_grad_(), features(types, 100, 64, 64).requires_grad_()

    def run():
        if name == "gather_mm":
            return torch.autograd.grad(dgl.ops.gather_mm(rows, weights, idx_b=types).sum(), (rows, weights))
        return torch.autograd.grad(dgl.ops.segment_mm(rows, weights, lengths).sum(), (rows, weights))

    return Case(run, lambda gradients: assert_near(gradients[0], weights.sum(2)[types]))
