"""The stand-ins for pyg-lib's neighbour samplers."""

import pytest
import torch

from dgl_hip_ops.extensions.pyg_lib import sampler

# A ring of six nodes, with edges both ways.
ROWPTR, COL = list(range(0, 13, 2)), [5, 1, 0, 2, 1, 3, 2, 4, 3, 5, 4, 0]


@pytest.fixture(params=["host", "gpu"])
def tensor(request, kernel_device):
    return lambda values, dtype=None: torch.tensor(values, dtype=dtype).to(
        kernel_device if request.param == "gpu" else "cpu"
    )


def as_lists(results):
    return [part.tolist() if isinstance(part, torch.Tensor) else part for part in results]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_by_hand(tensor, dtype):
    arguments = tensor(ROWPTR, dtype), tensor(COL, dtype), tensor([2, 3], dtype), [-1]
    found = sampler.neighbor_sample(*arguments)
    assert as_lists(found) == [[0, 0, 1, 1], [2, 1, 0, 3], [2, 3, 1, 4], [4, 5, 6, 7], [2, 2], [4]]
    assert {ids.dtype for ids in found[:4]} == {dtype}
    found = sampler.neighbor_sample(*arguments, csc=True, disjoint=True, return_edge_id=False)
    nodes = [[0, 2], [1, 3], [0, 1], [0, 3], [1, 2], [1, 4]]
    assert as_lists(found) == [[2, 3, 4, 5], [0, 0, 1, 1], nodes, None, [2, 4], [4]]


@pytest.mark.parametrize("csc", [False, True])
def test_types_and_times(tensor, csc):
    key = ("b", "to", "a") if csc else ("a", "to", "b")
    graph = {key: tensor([0, 3, 3])}, {key: tensor([70, 5, 9])}
    times = {"edge_time_dict": {key: tensor([1, 2, 3])}, "seed_time_dict": {"a": tensor([2]), "b": tensor([0])}}
    seeds = {"b": tensor([4]), "a": tensor([0])}
    *edges, nodes, edge_ids, new_nodes, new_edges = sampler.hetero_neighbor_sample(
        *graph, seeds, {key: [-1]}, csc=csc, disjoint=True, **times
    )
    assert [ids[key].tolist() for ids in (edges[::-1] if csc else edges)] == [[0, 0], [1, 2]]
    assert (nodes["a"].tolist(), nodes["b"].tolist()) == ([[1, 0]], [[0, 4], [1, 70], [1, 5]])
    assert (edge_ids[key].tolist(), new_nodes, new_edges) == ([0, 1], {"a": [1, 0], "b": [1, 2]}, {key: [2]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"col": [6, *COL[1:]]}, "holds 6"),
        ({"col": [6, *COL[1:]], "disjoint": True}, "holds 6"),
        ({"seed": [6]}, "nodes holds 6"),
        ({"node_time": [0] * 6}, "needs disjoint=True"),
        ({"node_time": [0, 0, 0, 0, 0, 9], "disjoint": True}, "sorted by time, but those of node 0 are not"),
        ({"edge_time": [0] * 5, "disjoint": True}, r"edge_time must have shape \(12,\)"),
        ({"edge_time": [0] * 12, "seed_time": [0], "disjoint": True}, r"times must have shape \(2,\)"),
    ],
)
def test_bad_input_is_named(tensor, changes, message):
    given = {"rowptr": ROWPTR, "col": COL, "seed": [0, 3]} | changes
    arguments = {name: tensor(value) if isinstance(value, list) else value for name, value in given.items()}
    with pytest.raises(ValueError, match=message):
        sampler.neighbor_sample(num_neighbors=[-1], **arguments)
