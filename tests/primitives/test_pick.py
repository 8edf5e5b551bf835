import itertools

import pytest
import torch

from dgl_hip_ops import ops
from tests.support import laws
from tests.support.device import accelerator

# Row 0 has edges 0 and 2 of type 0, and 3, 4 and 6 of type 1. Type 2 has no edges.
ROWS, EDGE_IDS, TYPE_OFFSETS = [0, 1, 0, 0, 1, 0, 0], [4, 5, 0, 6, 1, 2, 3], [0, 3, 7, 7]


@pytest.fixture(params=["cpu", "accelerator"])
def coo(request):
    device = accelerator() if request.param == "accelerator" else "cpu"
    return ops.Coo(torch.tensor(ROWS, device=device), [edge + 10 for edge in EDGE_IDS], 3, 20, data=EDGE_IDS)


@pytest.fixture(params=["coo", "csr"])
def pick(request, coo):
    """Calls one of the four templates."""
    matrix = coo if request.param == "coo" else ops.coo_to_csr(coo)

    def call(rows, picker, *types):
        if types:
            return getattr(ops, f"{request.param}_row_wise_per_etype_pick")(matrix, rows, types[0], picker, *types[1:])
        return getattr(ops, f"{request.param}_row_wise_pick")(matrix, rows, picker)

    return call


LAST = ops.Picker(
    count=lambda groups: groups.degrees.clamp(max=1), pick=lambda groups, counts: groups.degrees[counts > 0] - 1
)


def test_a_users_picker_with_repeated_and_empty_rows(pick):
    picks = pick([1, 2, 1, 0], LAST)
    assert (picks.rows.tolist(), picks.cols.tolist(), picks.data.tolist()) == ([1, 1, 0], [11, 11, 13], [1, 1, 3])
    assert pick([], LAST).data.tolist() == pick([], LAST, TYPE_OFFSETS).data.tolist() == []


@pytest.mark.parametrize("offsets", [TYPE_OFFSETS, TYPE_OFFSETS[:-1]])
@pytest.mark.parametrize("claims_sorted", [False, True])
def test_per_type_results_are_in_row_then_type_order(pick, offsets, claims_sorted):
    assert pick([1, 0], ops.per_type_picker([-1, -1, -1]), offsets, claims_sorted).data.tolist() == [
        1,
        5,
        0,
        2,
        4,
        6,
        3,
    ]
    assert pick([0, 0], LAST, offsets, claims_sorted).data.tolist() == [2, 3, 2, 3]


def test_each_type_has_its_own_fanout_and_independent_draws(pick):
    picks = pick([0] * 1500, ops.per_type_picker([1, 2, 5]), TYPE_OFFSETS)
    outcomes = [(first, *sorted(rest)) for first, *rest in laws.sequences(picks.data, 3)]
    laws.assert_follows(
        outcomes, laws.equally((first, *rest) for first in (0, 2) for rest in itertools.combinations((3, 4, 6), 2))
    )


def test_per_type_weights(pick, coo):
    weights = torch.tensor([0, 1, 1, 1, 3, 1, 0.0], device=coo.rows.device)
    picks = pick([0] * 800, ops.per_type_picker([2, 1], weights=weights), TYPE_OFFSETS)
    laws.assert_follows(laws.sequences(picks.data, 2), {(2, 3): 0.25, (2, 4): 0.75})
    assert pick([0], ops.per_type_picker([3, 0], True, weights > 0), TYPE_OFFSETS).data.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3], LAST), "rows holds 3"),
        (([0], ops.Picker(lambda groups: groups.degrees[:0], LAST.pick)), "counts must have 1 values"),
        (([0], ops.Picker(lambda groups: -groups.degrees, LAST.pick)), "must not be negative, but hold -5"),
        (([0], ops.Picker(LAST.count, lambda groups, counts: groups.degrees)), "chose place 5 among 5"),
        (([0], ops.per_type_picker([1])), "needs one of the per_etype"),
        (([0], ops.per_type_picker([1]), TYPE_OFFSETS), "none for type 1"),
        (([0], LAST, [1, 3]), "must start at 0"),
        (([0], LAST, [0, 5, 3]), "never decrease"),
    ],
)
def test_bad_input_is_named(pick, arguments, message):
    with pytest.raises(ValueError, match=message):
        pick(*arguments)


def test_too_few_weights_are_named(pick, coo):
    with pytest.raises(ValueError, match="weights has 5 values, and none for edge 6"):
        pick([0], ops.weighted_picker(torch.ones(5, device=coo.rows.device), 1))
