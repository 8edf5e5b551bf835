"""Declares the patches of DGL. Importing this does it, once DGL has been imported."""

import warnings

import dgl

from dgl_hip_ops import patching
from dgl_hip_ops.plugin.bridge import router
from dgl_hip_ops.replay.install import add_library
from dgl_hip_ops.versions import TESTED_DGL_VERSIONS

if dgl.backend.backend_name != "pytorch":
    raise ImportError(f"dgl_hip_ops needs DGL's PyTorch back end, but DGLBACKEND is {dgl.backend.backend_name}")
if dgl.__version__.partition("+")[0] not in TESTED_DGL_VERSIONS:
    warnings.warn(
        f"dgl_hip_ops is tested with DGL {', '.join(TESTED_DGL_VERSIONS)}, not {dgl.__version__}",
        RuntimeWarning,
        stacklevel=1,
    )

patching.add_host("dgl", dgl.DGLError, [dgl.DGLGraph])
add_library("dgl_hip_ops.plugin.capture")
patching.load("dgl_hip_ops.plugin.patches")
router.route_the_rest()
