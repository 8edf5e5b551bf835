"""A captured model is still a module: it can be copied, sliced, wrapped and trained by other libraries."""

import copy
import io
import re

import dgl
import pytest
import torch
from torch import nn

import dgl_hip_ops
from integration.capture.helpers import convolve, loss_of, molecules, pair, plain_step, ring, tally, train_both
from integration.capture.test_results import on_blocks
from integration.helpers import assert_same, python


def test_distributed_data_parallel_around_it(device):
    if device.type != "cuda":
        pytest.skip("gloo does not know the simulated device")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    wrapped = {}

    def step(model, *batch):
        wrapped[model] = wrapped.get(model) or nn.parallel.DistributedDataParallel(model)
        return plain_step(wrapped[model], *batch)

    try:
        model = convolve(lambda m, g, h: m.norm(h), norm=nn.BatchNorm1d(4))
        assert train_both(model, molecules(device), device, step).replays == 3
    finally:
        torch.distributed.destroy_process_group()


def test_it_is_the_same_model_and_plain_on_the_cpu():
    model, g, x = dgl.nn.GraphConv(4, 4), ring(9), torch.randn(9, 4)
    captured = dgl_hip_ops.capture(model)
    assert isinstance(captured, dgl.nn.GraphConv)
    assert dgl_hip_ops.capture(captured) is captured
    assert captured.weight is model.weight
    assert list(captured.state_dict()) == ["weight", "bias"]
    assert not captured.eval().training and not model.training
    torch.save(captured, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in [captured] * 5 + [copy.deepcopy(captured), loaded]:
        assert_same(each(g, x), model(g, x), tolerance=0)
    with pytest.raises(TypeError, match="Module, but got a function"):
        dgl_hip_ops.capture(on_blocks)


def test_a_slice_of_a_sequence_is_plain():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)), torch.randn(3, 4)
    assert_same(dgl_hip_ops.capture(model)[:2](x), model[:2](x))


def test_its_forward_may_be_wrapped_without_touching_the_plain_model(device):
    captured, (batch,) = dgl_hip_ops.capture(model := convolve().to(device)), molecules(device, [3])
    function = captured.forward.__func__
    captured.forward = lambda *args: function(captured, *args) * 2
    for _ in range(5):
        assert_same(plain_step(captured, *batch), model(*batch) * 2)
    assert tally(captured).replays == 2


@pytest.mark.gpu
def test_accelerate_trains_it_in_mixed_precision(device):
    accelerator, batches, found = (
        pytest.importorskip("accelerate").Accelerator(mixed_precision="bf16"),
        molecules(device),
        [],
    )
    for model in pair(convolve(), device):
        prepared, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-3))
        for batch in batches:
            optimizer.zero_grad()
            accelerator.backward(loss_of(prepared(*batch)))
            optimizer.step()
        found.append(accelerator.unwrap_model(prepared, keep_fp32_wrapper=False)(*batch))
    assert_same(*found, tolerance=0.02)
    assert tally(model).replays == 3


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_it_through_its_epochs(device):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.conv = dgl.nn.SAGEConv(4, 4, "mean")

        def forward(self, g, x):
            return self.conv(g, x) * (1 + self.current_epoch)

        def training_step(self, batch, _):
            self.log("loss", loss := loss_of(self(*batch)), batch_size=1)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    models, loader = pair(Model(), device), torch.utils.data.DataLoader(molecules(device), None, collate_fn=tuple)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    for model in models:
        lightning.Trainer(max_epochs=3, devices=1, **quiet).fit(model, loader)
    assert_same(*[dict(model.state_dict()) for model in models], tolerance=1e-4)
    assert (tally(models[1]).replays, tally(models[1]).recorded) == (13, 3)


SCRIPT = """
import copy, dgl, torch
from dgl_hip_ops.replay.recorder import RECORDERS, Recorder
from integration.capture.helpers import convolve, molecules, plain_step
from tests.support.device import accelerator

if (device := accelerator()).type != "cuda":
    import tests.support.recorder
    RECORDERS[device.type] = Recorder
good, bad = convolve().to(device), convolve(lambda m, g, h: h.flip(0)).to(device)
for batch in molecules(device):
    torch.testing.assert_close(plain_step(good, *batch).cpu(), good.conv.forward(*batch).cpu())
    plain_step(bad, *batch)
assert vars(copy.deepcopy(good))["_dgl_hip_ops_replayer"] is None
"""


def test_run_captures_the_outermost_modules_and_says_what_replayed(lenient):
    said = python("-m", "dgl_hip_ops", "run", "--capture", "-c", SCRIPT).stderr
    assert re.search(r"Model replayed 3 of 6 calls\n.*Model replayed 0 of 6 calls\n- it calls flip over", said), said
    assert "SAGEConv" not in said
