"""Declares the operators of torch.ops.pyg. Importing this does it, once the stand-in is imported as pyg_lib."""

from dgl_hip_ops.extensions.pyg_lib import sampler
from dgl_hip_ops.extensions.pyg_lib.left_out import left_out
from dgl_hip_ops.patching import MISSING, sets

_DISTRIBUTED = ("dist_neighbor_sample", "merge_sampler_outputs", "relabel_neighborhood", "hetero_relabel_neighborhood")

for _name, _operator in sampler.OPERATORS.items():
    sets(MISSING, f"torch:ops.pyg.{_name}", _operator, "Stands in for pyg-lib's operator, where that is not installed.")
for _name in _DISTRIBUTED:
    sets(MISSING, f"torch:ops.pyg.{_name}", left_out(_name), "Raises an error that says that it needs pyg-lib itself.")
