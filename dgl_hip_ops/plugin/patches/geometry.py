"""Point clouds and coarsening. Every `algorithm` of the nearest neighbours is the same exact search here."""

from typing import Any

import dgl
import numpy as np
import torch
from dgl.base import dgl_warning
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.graph.formats.adjacency import Adjacency
from dgl_hip_ops.graph.graph import Graph
from dgl_hip_ops.patching import FAST_PATH, MISSING, replaces
from dgl_hip_ops.plugin.bridge.arguments import device_graph
from dgl_hip_ops.plugin.bridge.index import DeviceIndex
from dgl_hip_ops.primitives.common.checks import (
    ID_DTYPES,
    WEIGHT_DTYPES,
    as_edge_values,
    as_ids,
    check_choice,
    check_device,
)
from dgl_hip_ops.primitives.common.clouds import as_floats, owners_of
from dgl_hip_ops.primitives.common.keys import next_key
from dgl_hip_ops.primitives.common.sparse import DST, SRC
from dgl_hip_ops.primitives.farthest_points import farthest_points
from dgl_hip_ops.primitives.knn import knn
from dgl_hip_ops.primitives.neighbor_matching import neighbor_matching
from dgl_hip_ops.primitives.radius_search import radius_search
from dgl_hip_ops.primitives.radius_search.arguments import AXES, Clouds
from dgl_hip_ops.primitives.segment_reduce import known_totals
from dgl_hip_ops.runtime.streams import to_device

_ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")
_EXACT, _BY_PRODUCT = "donot_use_mm_for_euclid_dist", ("use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary")
_LARGEST_RADIUS = 2.0**63  # its square is finite


def _as_points(name: str, points: Tensor, segments: Any, dist: str) -> tuple[Tensor, list[int]]:
    """(n, D) floats whose Euclidean distances rank as `dist` does, and the sizes of their segments."""
    check_choice("dist", dist.lower(), ("euclidean", "cosine"))
    if points.dim() != 2 or not points.shape[0]:
        raise InputError(f"{name} must be a matrix of at least one point, but has shape {tuple(points.shape)}")
    sizes = as_ids(f"the segments of {name}", segments).tolist()
    if sum(sizes) != points.shape[0] or min(sizes) < 0:
        raise InputError(f"the segments of {name} must be sizes that sum to its {len(points)} points, but are {sizes}")
    points = as_floats(points)
    return points / (points.norm(dim=1, keepdim=True) + 1e-5) if dist.lower() == "cosine" else points, sizes


def _clamped(k: int, sizes: list[int], algorithm: str) -> int:
    """k, lowered to the size of the smallest segment with a warning, as in DGL. Raises if that leaves no valid k."""
    check_choice("algorithm", algorithm, _ALGORITHMS)
    if k > (least := min(sizes)) > 0 and algorithm != "nn-descent":
        dgl_warning(f"k is {k}, but a segment has only {least} points, so k = {least} is used")
        k = least
    if not 0 < k <= least:
        raise InputError(f"k must be from 1 to the {least} points of the smallest segment, but is {k}")
    return int(k)


@replaces(MISSING, "dgl.transforms.functional:knn")
def nearest(stock: Any, k: int, x: Tensor, x_segs: Any, y: Any, y_segs: Any, algorithm: str, dist: str) -> Any:
    """Finds each query's k nearest points. DGL calls kernels that only its CUDA build has."""
    if x.is_cpu:
        return stock(k, x, x_segs, y, y_segs, algorithm, dist)
    points, sizes = queries, query_sizes = _as_points("x", x, x_segs, dist)
    if y is not None:
        check_device("y", y, x.device)
        queries, query_sizes = _as_points("y", y, y_segs, dist)
    if (len(query_sizes), queries.shape[1], queries.dtype) != (len(sizes), points.shape[1], points.dtype):
        raise InputError(
            f"x and y must have the same segments, width and type, but have {len(sizes)} segments of {x.dtype} "
            f"{tuple(x.shape)} and {len(query_sizes)} of {y.dtype} {tuple(y.shape)}"
        )
    neighbors = knn(points, queries, sizes, query_sizes, _clamped(k, sizes, algorithm), False)
    return torch.stack([owners_of(neighbors), neighbors.view(-1)]).to(
        x_segs.dtype if isinstance(x_segs, Tensor) else torch.int64
    )


def _knn_graph(x: Tensor, k: int, segments: Any, algorithm: str, dist: str, exclude_self: bool, is_batch: bool) -> Any:
    points, sizes = _as_points("x", x, segments, dist)
    count, k = points.shape[0], _clamped(k + bool(exclude_self), sizes, algorithm) - bool(exclude_self)
    neighbors = knn(points, points, sizes, sizes, k, bool(exclude_self))
    relation = Adjacency.from_coo(neighbors.view(-1).detach(), owners_of(neighbors).detach(), count, count)
    relation.learn(DST, is_sorted=True, max_degree=k, has_zero_degree=k == 0)
    g = dgl.DGLGraph(DeviceIndex(Graph.single(relation, False)))
    if is_batch:
        if min(sizes) == max(sizes):  # without an upload, so that it can be recorded
            nodes = torch.full((len(sizes),), sizes[0], device=x.device)
        else:
            nodes = to_device(torch.tensor(sizes, device="cpu"), x.device)
        known_totals.put(nodes, count)
        known_totals.put(edges := nodes * k, count * k)
        g._batch_num_nodes, g._batch_num_edges = {g.ntypes[0]: nodes}, {g.canonical_etypes[0]: edges}
    return g


@replaces(MISSING, "dgl.transforms.functional:knn_graph")
def knn_graph(stock: Any, x: Tensor, k: int, algorithm: str, dist: str, exclude_self: bool) -> Any:
    """Links each point to its k nearest. DGL stores every distance, or calls kernels that only its CUDA build has."""
    if x.is_cpu:
        return stock(x, k, algorithm, dist, exclude_self)
    if x.dim() == 3:
        return _knn_graph(x.flatten(0, 1), k, [x.shape[1]] * x.shape[0], algorithm, dist, exclude_self, True)
    return _knn_graph(x, k, x.shape[:1], algorithm, dist, exclude_self, False)


@replaces(MISSING, "dgl.transforms.functional:segmented_knn_graph")
def segmented_knn_graph(stock: Any, x: Tensor, k: int, segs: Any, algorithm: str, dist: str, exclude_self: bool) -> Any:
    """Links each point to the k nearest of its own cloud.

    DGL stores every distance, or calls kernels that only its CUDA build has.
    """
    if x.is_cpu:
        return stock(x, k, segs, algorithm, dist, exclude_self)
    return _knn_graph(x, k, segs, algorithm, dist, exclude_self, True)


def _first_square_beyond(r: float, dtype: torch.dtype) -> float:
    """The least number whose root, in that type, exceeds r."""
    kind = np.float32 if dtype is torch.float32 else np.float64
    square = np.square(kind(r))
    while np.sqrt(square) <= kind(r):
        square = np.nextafter(square, kind(np.inf))
    return float(square)


@replaces(FAST_PATH, "dgl.transforms.functional:radius_graph")
def radius_graph(
    stock: Any, x: Tensor, r: float, p: float, self_loop: bool, compute_mode: str, get_distances: bool
) -> Any:
    """Links the points within a Euclidean distance, through a grid of cells. DGL stores every distance."""
    is_cloud = x.dim() == 2 and x.numel() > 0 and x.dtype in (torch.float32, torch.float64)
    # A grid spares little among wide points, where a matrix product is faster, if the caller allows one.
    is_worthwhile = is_cloud and (compute_mode == _EXACT or (compute_mode in _BY_PRODUCT and x.shape[1] <= AXES))
    if x.is_cpu or not is_worthwhile or p != 2 or not 0 < r < _LARGEST_RADIUS:
        return stock(x, r, p, self_loop, compute_mode, get_distances)
    count = x.shape[0]
    cloud = Clouds(x.detach().contiguous(), [count])
    pairs = radius_search(cloud, cloud, _first_square_beyond(float(r), x.dtype), count, not self_loop)
    src, dst = pairs[0].clone(), pairs[1].clone()  # a graph's arrays are no views
    g = dgl.DGLGraph(DeviceIndex(Graph.single(Adjacency.from_coo(src, dst, count, count), False)))
    return (g, (x[pairs[0]] - x[pairs[1]]).norm(dim=1, keepdim=True)) if get_distances else g


@replaces(MISSING, "dgl.geometry.fps:farthest_point_sampler")
def farthest_point_sampler(stock: Any, pos: Tensor, npoints: int, start_idx: int | None) -> Any:
    """Picks points that lie far apart. DGL calls a kernel that only its CUDA build has."""
    if pos.is_cpu:
        return stock(pos, npoints, start_idx)
    if pos.dim() != 3 or not 0 <= npoints <= pos.shape[1]:
        raise InputError(f"pos must be (B, N, C) with N at least the {npoints} picks, but has shape {tuple(pos.shape)}")
    clouds, count, _ = pos.shape
    if start_idx is None:
        starts = torch.randint(max(count - 1, 1), (clouds,), device=pos.device)  # as DGL draws them
    elif 0 <= start_idx < count:
        starts = torch.full((clouds,), int(start_idx), device=pos.device)
    else:
        raise InputError(f"start_idx must be at least 0 and below {count}, but is {start_idx}")
    bounds = torch.arange(clouds + 1, device=pos.device)
    offsets, picks = bounds * count, int(npoints)
    picked = farthest_points(as_floats(pos).flatten(0, 1), offsets, starts, bounds * picks, clouds * picks)
    return picked.view(clouds, picks) - offsets[:-1, None]


@replaces(MISSING, "dgl.geometry.edge_coarsening:neighbor_matching")
def match_neighbors(stock: Any, g: Any, e_weights: Tensor | None, relabel_idx: bool) -> Any:
    """Pairs nodes along edges, for coarsening.

    DGL calls kernels that only its CUDA build has, and reads the weights in the CSR's order, not by edge id.
    """
    if (graph := device_graph(g)) is None or not g.is_homogeneous:
        return stock(g, e_weights, relabel_idx)
    csr = graph.relations[0].csr(SRC)
    if e_weights is not None:
        check_device("e_weights", e_weights, graph.device)
        e_weights = as_edge_values("e_weights", e_weights, csr.nnz, WEIGHT_DTYPES + ID_DTYPES).double()
    labels = neighbor_matching(csr, e_weights, next_key())
    if not relabel_idx:
        return labels
    ranks = (labels == graph.arange(labels.shape[0])).cumsum(0) - 1
    return ranks[labels].cpu()  # where DGL's CUDA build leaves them too
