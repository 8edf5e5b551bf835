"""The only importer of DGL: the bridge to its objects, the patches, and what stands in for its native libraries."""

import dgl  # noqa: F401 (first, since importing it installs the modules of this package)
