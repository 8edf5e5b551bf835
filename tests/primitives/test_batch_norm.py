import itertools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from dgl_hip_ops import runtime
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.batch_norm import masked_batch_norm
from dgl_hip_ops.primitives.batch_norm.launch import VECTORS
from dgl_hip_ops.primitives.common.launching import C_TYPES
from tests.support.device import tune

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def variants(tuning):
    return [
        {"scalar_t": C_TYPES[dtype], "VEC": vector, "IN_FLIGHT": tuning.batch_norm_in_flight, "HAS_INNER": has_inner}
        for dtype, widest in VECTORS.items()
        for vector, has_inner in ((widest, 0), (1, 0), (1, 1))
    ]


def padded(shape, count, device, dtype=torch.float32):
    values = torch.randn(shape) * 2 + 1
    values[count:] = torch.nan
    return values.to(device, dtype)


def parameters_for(channels, device, dtype=torch.float32):
    """The running mean and variance, the weight and the bias."""
    return [(torch.rand(channels) + 0.5).to(device, dtype).requires_grad_(i >= 2) for i in range(4)]


def in_double(tensor):
    return None if tensor is None else tensor.detach().cpu().double().clone().requires_grad_(tensor.requires_grad)


def by_torch(values, count, mean, variance, weight, bias, momentum, eps):
    """torch on the real rows, with zeros below. It takes both running statistics or neither."""
    running = [values.new_ones(values.shape[1]) if x is None else x for x in (mean, variance)]
    out = functional.batch_norm(values[:count], *running, weight, bias, True, momentum, eps)
    return torch.cat([out, torch.zeros_like(values[count:])])


def outcome(function, values, count, parameters, gradient):
    """The result, the running statistics after it, and the gradients."""
    out = function(values, count, *parameters, 0.25, 1e-5)
    inputs = [x for x in (values, *parameters) if x is not None and x.requires_grad]
    return [out, *[x for x in parameters[:2] if x is not None], *torch.autograd.grad(out, inputs, gradient)]


def check(values, count, parameters, gradient):
    expected = outcome(by_torch, in_double(values), count, list(map(in_double, parameters)), in_double(gradient))
    found = outcome(masked_batch_norm, values, torch.tensor(count, device=values.device), parameters, gradient)
    assert (found[0].dtype, found[0].is_contiguous()) == (values.dtype, True)
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = TOLERANCES[ours.dtype]
        assert_close(in_double(ours), theirs, rtol=0, atol=tolerance * max(theirs.abs().max().item(), 1))
        assert ours.dim() == 1 or not ours[count:].any()


def test_by_hand(device):
    """The variances are 8/3 and 0. With eps, the deviations are 2 and 2/sqrt(3)."""
    values = torch.tensor([[1, 5], [3, 5], [5, 5], [torch.nan, torch.inf]], device=device, requires_grad=True)
    mean, variance, weight, bias = (torch.tensor(x, device=device) for x in ([1.0, 1], [2.0, 2], [4.0, 0], [1.0, 7]))
    inputs = values, weight.requires_grad_(), bias.requires_grad_()
    out = masked_batch_norm(values, torch.tensor(3, device=device), mean, variance, weight, bias, 0.5, 4 / 3)
    gradients = torch.autograd.grad(out, inputs, torch.tensor([[0, 1], [0, 1], [9, 1], [torch.nan] * 2], device=device))
    expected = [[-3, 7], [1, 7], [5, 7], [0, 0]], [2, 3], [3, 1], [[0, 0], [-6, 0], [6, 0], [0, 0]], [9, 0], [9, 3]
    for found, numbers in zip((out, mean, variance, *gradients), expected, strict=True):
        assert_close(found.cpu(), torch.tensor(numbers).float())
    assert mean._version == variance._version == 0


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        *[((2, 1), 2), ((700, 4), 650), ((300, 3), 2), ((150, 44), 150), ((90, 37), 83)],
        *[((40, 4, 1), 31), ((40, 13, 3), 31), ((3, 2, 9, 11), 1)],
    ],
)
def test_shapes(device, monkeypatch, shape, count):
    tune(monkeypatch, device, threads_a_batch_norm_block=128)  # so that the small simulated device has several parts
    values = padded(shape, count, device).requires_grad_()
    check(values, count, parameters_for(shape[1], device), padded(shape, count, device))


@pytest.mark.parametrize("count", [5, 4500])
def test_more_parts_than_slices(kernel_device, monkeypatch, count):
    """35 parts, which 8 slices merge in two rounds. With few rows, most parts are empty."""
    tune(monkeypatch, kernel_device, threads_a_batch_norm_block=16)
    values, gradient = (padded((5000, 17), count, kernel_device) for _ in range(2))
    check(values.requires_grad_(), count, parameters_for(17, kernel_device), gradient)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("channels", [8, 3])
def test_types(device, dtype, channels):
    for of_parameters in {dtype, torch.promote_types(dtype, torch.float32)}:
        values, gradient = (padded((70, channels), 61, device, dtype) for _ in range(2))
        check(values.requires_grad_(), 61, parameters_for(channels, device, of_parameters), gradient)


def test_any_parameter_may_be_absent(device):
    for kept in itertools.product([False, True], repeat=4):
        parameters = [x if keep else None for x, keep in zip(parameters_for(4, device), kept, strict=True)]
        check(padded((9, 4), 7, device).requires_grad_(), 7, parameters, padded((9, 4), 7, device))


def test_values_that_need_no_gradient(device):
    check(padded((90, 8), 77, device), 77, parameters_for(8, device), padded((90, 8), 77, device))


def test_strides_and_odd_addresses(device):
    def layouts():
        rows = padded((30, 8), 25, device)
        yield rows
        yield rows.t().contiguous().t()
        yield torch.cat([rows[0, :1], rows.flatten()])[1:].view(30, 8)
        yield rows[:, :1].expand(30, 8)

    for values, gradient in itertools.product(layouts(), layouts()):
        parameters = [x.detach()[::2].requires_grad_(x.requires_grad) for x in parameters_for(16, device)]
        check(values.requires_grad_(), 25, parameters, gradient)


def test_a_large_mean_a_constant_and_an_outlier(device):
    """The mean is held in float32, as torch's is: near 1e4, its steps are 1e-3."""
    values = torch.randn(4000, 4) * torch.tensor([1, 0, 1, 1]) + torch.tensor([1e4, 1e4 + 0.1, 0, 1e25])
    values[0, 2] = 1e4
    mean, variance = torch.zeros(4, device=device), torch.zeros(4, device=device)
    out = masked_batch_norm(values.to(device), torch.tensor(3900, device=device), mean, variance, None, None, 1, 1e-5)
    real, out = values[:3900].double(), out[:3900].cpu().double()
    expected = (real - real.mean(0)) / (real.var(0, correction=0) + 1e-5).sqrt()
    assert_close(mean.cpu().double(), real.mean(0), rtol=2e-7, atol=1e-6)
    assert_close(variance.cpu().double(), real.var(0), rtol=1e-4, atol=0)
    assert_close(out[:, 0], expected[:, 0], rtol=0, atol=2e-3)
    assert_close(out[:, 1:], expected[:, 1:], rtol=1e-6, atol=1e-6)


def test_a_long_part_follows_a_small_drift(device, monkeypatch):
    """In one block, a thread's steps towards the mean soon fall below what float32 can add to 1e4."""
    tune(monkeypatch, device, threads_a_batch_norm_block=2**30)
    values = (1e4 + torch.linspace(0, 0.25, 4000)).view(-1, 1).repeat(1, 17)
    mean = torch.zeros(17, device=device)
    masked_batch_norm(values.to(device), torch.tensor(4000, device=device), mean, None, None, None, 1, 1e-5)
    assert_close(mean.cpu(), torch.full((17,), 1e4 + 0.125), rtol=0, atol=2e-3)


@pytest.mark.parametrize("shape", [(9, 4), (9, 3, 2)])
def test_higher_derivatives(device, shape):
    """Against the formula, since torch's own third derivative treats the statistics as constants."""

    def by_formula(values, count, _, __, weight, bias, ___, eps):
        real = values[:count].movedim(1, -1)
        variance, mean = torch.var_mean(real.flatten(0, -2), 0, correction=0)
        out = ((real - mean) / (variance + eps).sqrt() * weight + bias).movedim(-1, 1)
        return torch.cat([out, torch.zeros_like(values[count:])])

    def derivatives(function, count, values, weight, bias, *directions):
        found = [function(values, count, None, None, weight, bias, 0.1, 1e-5)]
        for direction in directions:  # each holds NaN in its spare rows
            latest = found[-3:]
            ends = [latest[0], *[x.sin().sum() for x in latest[1:]]]
            inputs = values, weight, directions[0]
            options = {"create_graph": True, "materialize_grads": True}
            found += torch.autograd.grad(ends[:2], inputs, [direction, None][: len(ends)], **options)
        return found

    values, *directions = (padded(shape, 7, device, torch.float64).requires_grad_() for _ in range(4))
    inputs = values, *parameters_for(shape[1], device, torch.float64)[2:], *directions
    found = derivatives(masked_batch_norm, torch.tensor(7, device=device), *inputs)
    assert_close([x.cpu() for x in found], derivatives(by_formula, 7, *map(in_double, inputs)), rtol=1e-9, atol=1e-9)


def test_the_same_bits_each_time(kernel_device):
    values, gradient = (padded((300, 12), 280, kernel_device) for _ in range(2))
    arguments = values.requires_grad_(), torch.tensor(280, device=kernel_device), [None] * 4, gradient
    assert_close(outcome(masked_batch_norm, *arguments), outcome(masked_batch_norm, *arguments), rtol=0, atol=0)


@pytest.mark.parametrize("kernel_device", ["wave32"], indirect=True)
def test_two_launches_each_way(kernel_device):
    check(padded((9, 4), 7, "cpu").requires_grad_(), 7, parameters_for(4, "cpu"), padded((9, 4), 7, "cpu"))
    steps = ["moments", "apply", "sums", "gradient"]
    assert runtime.driver(kernel_device).launched == [f"batch_norm_{step}" for step in steps]


def test_no_channels(device):
    values = torch.ones(5, 0, device=device, requires_grad=True)
    found = outcome(masked_batch_norm, values, torch.tensor(3, device=device), parameters_for(0, device), values)
    assert [x.shape for x in found] == [(5, 0), (0,), (0,), (5, 0), (0,), (0,)]


@pytest.mark.parametrize(
    ("values", "count", "weight", "message"),
    [
        (torch.ones(3), torch.tensor(2), None, "rows and channels"),
        (torch.ones(3, 2).long(), torch.tensor(2), None, "values must be float16"),
        (torch.ones(3, 2), torch.tensor([2]), None, "0-d int64"),
        (torch.ones(3, 2), torch.tensor(2), torch.ones(3), r"weight must have shape \(2,\)"),
        (torch.ones(3, 2), torch.tensor(2), torch.ones(2).half(), "weight cannot be torch.float16"),
        (torch.ones(3, 2), torch.tensor(2), torch.ones(2, device="meta"), "weight must be on cpu"),
    ],
)
def test_bad_arguments_are_named(values, count, weight, message):
    with pytest.raises(InputError, match=message):
        masked_batch_norm(values, count, None, None, weight, None, 0.1, 1e-5)
