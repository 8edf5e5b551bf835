"""Turns fusion on in every `MessagePassing` layer. TorchScript compiles PyG's own text of all that is changed here."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch_geometric.nn import MessagePassing

from dgl_hip_ops.patching import FAST_PATH, edits, journal, wraps
from dgl_hip_ops.primitives.common.engine import stay_while_kept
from dgl_hip_ops.pyg import attention, message_passing, normalization, reductions, relations

_LAYER = "torch_geometric.nn.conv.message_passing:MessagePassing"
_ENTRIES = ("propagate", "edge_updater")


def _fusing(stock: Any) -> Callable[..., Any]:
    may_fuse, run_fused = relations.may_fuse, message_passing.run_fused
    is_compiling, stay = is_dynamo_compiling, stay_while_kept

    def entry(self: Any, edge_index: Any, *args: Any, **options: Any) -> Any:
        if may_fuse(edge_index):
            return run_fused(stock, self, edge_index, args, options)
        result = stock(self, edge_index, *args, **options)
        if not is_compiling():
            stay(result)
        return result

    # TorchScript reads PyG's text, but looks its names up in our function's globals. torch.compile counts by code.
    ours = FunctionType(entry.__code__.replace(), stock.__globals__, closure=entry.__closure__)
    return functools.update_wrapper(ours, stock)


def _fuse_class(kind: type) -> None:
    """Wraps what PyG has rendered for a class. Where that failed, `_jinja_propagate` is the class's own function."""
    for name in _ENTRIES:
        if (rendered := vars(kind).get(f"_jinja_{name}")) is None or rendered is not vars(kind).get(name):
            continue
        if rendered.__module__.endswith(f"_{name}") and "__wrapped__" not in vars(rendered):
            journal.assign(kind, name, ours := _fusing(rendered))
            journal.assign(kind, f"_jinja_{name}", ours)
            journal.assign(sys.modules[rendered.__module__], name, ours)  # where pickle looks for it


def _fusing_each_class(stock: Any) -> Callable[..., None]:
    kinds: list[type] = [MessagePassing]
    for kind in kinds:  # some may have instances already
        _fuse_class(kind)
        kinds.extend(kind.__subclasses__())

    @functools.wraps(stock)
    def render(layer: Any, *args: Any, **options: Any) -> None:
        stock(layer, *args, **options)
        _fuse_class(type(layer))

    return render


for _name in _ENTRIES:
    wraps(FAST_PATH, f"{_LAYER}.{_name}", _fusing, "Fuses on a large graph. PyG stores edges x features at each step.")
wraps(
    FAST_PATH,
    f"{_LAYER}._set_jittable_templates",
    _fusing_each_class,
    "Fuses the `propagate` and `edge_updater` that PyG writes for each class, which hide those of the base class.",
)


# Edited and not replaced, so that a program which has imported them already gets the change.
for _name, _arguments, _reason in (
    (
        "scatter",
        "src, index, dim, dim_size, reduce",
        "Reduces a fused layer's messages in the kernel that computes them. PyG adds them atomically.",
    ),
    ("softmax", "src, index, ptr, num_nodes, dim", "Takes a fused layer's softmax in one kernel. PyG takes ten steps."),
):
    _first_line = f"if _groupings and (fused := _fused({_arguments})) is not None: return fused;"
    edits(
        FAST_PATH,
        f"torch_geometric.utils._{_name}:{_name}",
        _reason,
        {'r"""': f'{_first_line} r"""'},  # the docstring's start
        _groupings=reductions.GROUPINGS,
        _fused=getattr(reductions, _name),
    )

_ONE_STEP = "(is_one_step := _is_one_step(self, edge_index, return_attention_weights))"
_ATTENTION = {"_is_one_step": attention.is_one_step, "_attend": attention.attend}
edits(
    FAST_PATH,
    "torch_geometric.nn.conv.gat_conv:GATConv.forward",
    "Scores the nodes in one pass on a large graph, and compares its ids once. PyG stores a product for each score.",
    {
        "alpha_src = (x_src * self.att_src).sum(dim=-1)": "pass",
        "alpha_dst = None if x_dst is None else (x_dst * self.att_dst).sum(-1)": "alpha_src, alpha_dst ="
        " _node_scores(self, edge_index, x_src, x_dst)",
        "alpha = self.edge_updater(": f"alpha = alpha if {_ONE_STEP} else self.edge_updater(",
        "out = self.propagate(": "out = _attend(self, edge_index, dict(alpha=alpha, edge_attr=edge_attr, size=size),"
        " x=x, size=size) if is_one_step else self.propagate(",
    },
    _node_scores=attention.node_scores,
    **_ATTENTION,
)
edits(
    FAST_PATH,
    "torch_geometric.nn.conv.gatv2_conv:GATv2Conv.forward",
    "Takes the scores, their softmax and the sum in one kernel on a large graph. PyG stores the weights in between.",
    {
        "alpha = self.edge_updater(": f"alpha = None if {_ONE_STEP} else self.edge_updater(",
        "out = self.propagate(": "out = _attend(self, edge_index, dict(x=(x_l, x_r), edge_attr=edge_attr),"
        " x=(x_l, x_r)) if is_one_step else self.propagate(",
    },
    **_ATTENTION,
)

_WITH_LOOPS = "torch.cat([edge_index, loop_index], dim=1)"
for _name, _result in (
    ("remove_self_loops", "edge_index[:, mask]"),
    ("add_self_loops", _WITH_LOOPS),
    ("add_remaining_self_loops", _WITH_LOOPS),
):
    edits(
        FAST_PATH,
        f"torch_geometric.utils.loop:{_name}",
        "Notes which edge_index the result came from. Layers make a new one in each call, which would be sorted anew.",
        {'r"""': 'given = edge_index; r"""', _result: f"_made_of({_result}, given, {_name!r})"},
        _made_of=relations.made_of,
    )

_CHECK_FLOW = "assert flow in ['source_to_target', 'target_to_source']"
edits(
    FAST_PATH,
    "torch_geometric.nn.conv.gcn_conv:gcn_norm",
    "Remembers the result for a large graph without weights, and sums weights row by row so that results repeat."
    " PyG computes it in each call, and adds atomically.",
    {
        _CHECK_FLOW: "if add_self_loops and edge_weight is None and"
        " (known := _known_norm(gcn_norm, edge_index, num_nodes, improved, True, flow, dtype)): return known",
        "num_nodes = maybe_num_nodes(edge_index, num_nodes)": f"{_CHECK_FLOW};"
        " num_nodes = maybe_num_nodes(edge_index, num_nodes); is_weighted = edge_weight is not None",
        "scatter(edge_weight, idx,": "_scatter_to_row(int(idx is col), edge_index, edge_weight, num_nodes, 'sum')"
        " if is_weighted else scatter(edge_weight, idx,",
    },
    _known_norm=normalization.known_norm,
    _scatter_to_row=reductions.scatter_to_row,
)
edits(
    FAST_PATH,
    "torch_geometric.utils.loop:compute_loop_attr",
    "Reduces the edges' features row by row on a large graph, so that results repeat. PyG adds them atomically.",
    {"scatter(edge_attr, col, 0,": "_scatter_to_row(int(not is_sparse), edge_index, edge_attr,"},
    _scatter_to_row=reductions.scatter_to_row,
)
