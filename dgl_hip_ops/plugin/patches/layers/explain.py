"""Repairs the explainers for a current NumPy, and for GPU graphs."""

from dgl_hip_ops.patching import CORRECTION, REPAIR, edits

_SUBGRAPHX = "dgl.nn.pytorch.explain.subgraphx"
_ON_THE_HOST = "Takes a GPU graph, whose ids can neither index a mask on the CPU nor be read by NumPy."

for _explainer in ("SubgraphX", "HeteroSubgraphX"):
    edits(
        REPAIR,
        f"{_SUBGRAPHX}:{_explainer}.shapley",
        "Works with NumPy 2.4, which will not make an int of an array of one value.",
        {"split_point)[0])": "split_point)[0][0])"},
    )

edits(CORRECTION, f"{_SUBGRAPHX}:HeteroSubgraphX.shapley", _ON_THE_HOST, {"[subgn]": "[subgn.cpu()]"})
edits(
    CORRECTION,
    f"{_SUBGRAPHX}:HeteroSubgraphX.get_mcts_children",
    _ON_THE_HOST,
    {"[chosen_ntype].data[NID])": "[chosen_ntype].data[NID].cpu())"},
)
