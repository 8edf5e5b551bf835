import pytest
import torch

from dgl_hip_ops.primitives.radius_search import radius_search, reference
from dgl_hip_ops.primitives.radius_search.arguments import Clouds, grid_for
from tests.support.device import tune


def variants(tuning):
    return [{"scalar_t": kind} for kind in ("float", "double")]


@pytest.fixture(params=[1, 1 << 20], ids=["grid", "scan"])
def search(request, device, monkeypatch):
    tune(monkeypatch, device, grid_from_points=request.param)
    monkeypatch.setattr(reference, "_QUERIES", 16)
    monkeypatch.setattr(reference, "_CANDIDATES", 100)

    def run(among, queries, *rest):
        return radius_search(
            *(Clouds(points.to(device), sizes) for points, sizes in (among, queries)), *rest
        ).T.tolist()

    return run


def by_brute_force(among, queries, bound, limit, excludes_self):
    clouds, query_clouds = (torch.repeat_interleave(torch.tensor(each.sizes)) for each in (among, queries))
    is_near = ((queries.points[:, None] - among.points).square().sum(2) < bound) & (query_clouds[:, None] == clouds)
    if excludes_self:
        is_near.diagonal().fill_(False)
    return (is_near & (is_near.cumsum(1) <= limit)).nonzero().tolist()


def test_by_hand(search):
    line = Clouds(torch.tensor([[0], [1], [-0.5], [torch.nan], [torch.inf], [0], [0]]), [5, 2])
    assert search(line, line, 1.0, 9, True) == [[0, 2], [2, 0], [5, 6], [6, 5]]
    assert search(line, line, 1.5, 1, False) == [[0, 0], [1, 0], [2, 0], [5, 5], [6, 5]]


@pytest.mark.parametrize(
    ("dims", "dtype", "bound", "limit", "excludes_self"),
    [
        (1, torch.float32, 2.0, 70, True),
        (2, torch.float64, 9.0, 3, False),
        (3, torch.float32, 5.0, 999, False),
        (5, torch.float32, 20.0, 4, True),
        (3, torch.float32, torch.inf, 999, True),
        (3, torch.float32, 5.0, 0, False),
    ],
)
def test_it_finds_what_comparing_all_pairs_finds(search, dims, dtype, bound, limit, excludes_self):
    among, queries = (
        Clouds(torch.randint(-4, 5, (sum(sizes), dims)).to(dtype), sizes) for sizes in ([150, 0, 9, 40], [12, 2, 0, 9])
    )
    arguments = among, queries, bound, limit, excludes_self
    assert search(*arguments) == by_brute_force(*arguments)


def test_cells_that_share_a_key_or_lie_beyond_the_last(search):
    width, bits = grid_for(Clouds(torch.zeros(1, 1).double(), [1]), 1.0)
    centers = torch.tensor([0, width * 2**bits, -width * 2**bits, width * 2**40, 1e15, -1e300], dtype=torch.float64)
    cloud = Clouds((centers[:, None] + torch.tensor([-0.75, 0, 0.25])).view(-1, 1), [18])
    assert search(cloud, cloud, 1.0, 99, True) == by_brute_force(cloud, cloud, 1.0, 99, True)


def test_nothing_to_search(search):
    none, some = Clouds(torch.zeros(0, 3), [0]), Clouds(torch.zeros(2, 3), [2])
    assert search(none, some, 1.0, 5, False) == search(some, none, 1.0, 5, False) == []


def test_the_candidates_grow_with_the_points_and_not_with_their_pairs():
    cloud = Clouds(torch.rand(8000, 3) * 20, [8000])
    assert sum(len(queries) for queries, _ in reference._candidates(cloud, cloud, 1.0)) < 30 * 8000


@pytest.mark.gpu
def test_a_million_points():
    lattice = torch.cartesian_prod(*[torch.arange(100.0, device="cuda")] * 3)[torch.randperm(10**6)]
    cloud = Clouds(lattice, [10**6])
    queries, points = radius_search(cloud, cloud, 1.5, 32, True)
    assert len(points) == 6 * 99 * 100**2
    assert ((lattice[queries] - lattice[points]).abs().sum(1) == 1).all()
    assert ((queries * 10**6 + points).diff() > 0).all()
