"""Declares the operators of torch.ops.pyg. Importing this does it, once the stand-in is imported as pyg_lib."""

from dgl_hip_ops.extensions.pyg_lib import graphs, partition, points, products, sampler
from dgl_hip_ops.extensions.pyg_lib.left_out import left_out
from dgl_hip_ops.patching import MISSING, sets

_OPERATORS = {
    **sampler.OPERATORS,
    "fps": points.fps,
    "graclus_cluster": graphs.graclus_cluster,
    "grid_cluster": points.grid_cluster,
    "knn": points.knn,
    "metis": partition.metis,
    "nearest": points.nearest,
    "radius": points.radius,
    "random_walk": graphs.random_walk,
    "segment_matmul": products.segment_matmul,
    "spline_basis": products.spline_basis,
    "spline_weighting": products.spline_weighting,
}
_DISTRIBUTED = ("dist_neighbor_sample", "merge_sampler_outputs", "relabel_neighborhood", "hetero_relabel_neighborhood")

for _name, _operator in _OPERATORS.items():
    sets(MISSING, f"torch:ops.pyg.{_name}", _operator, "Stands in for pyg-lib's operator, where that is not installed.")
for _name in _DISTRIBUTED:
    sets(MISSING, f"torch:ops.pyg.{_name}", left_out(_name), "Raises an error that says that it needs pyg-lib itself.")
