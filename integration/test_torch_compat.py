"""With the private names that a feature needs taken out of torch, DGL still imports and trains."""

from dgl_hip_ops.torch_compat import NAMES
from integration.helpers import python

# torch itself needs the names, so they are missing only while the plugin loads. Forks share one import of DGL.
PROGRAM = """
import contextlib, os, sys, traceback, warnings
import dgl_import_repair; dgl_import_repair.install()
import dgl, torch
from tests.support.private_names import without

def train(missing):
    with contextlib.ExitStack() as stack, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for name in missing:
            stack.enter_context(without(name))
        del sys.modules["dgl"]
        from dgl_hip_ops import enable, torch_compat
    sys.modules["dgl"] = dgl
    with contextlib.ExitStack() as stack:
        for name in missing:
            stack.enter_context(contextlib.nullcontext() if "ops.aten" in name or "()" in name else without(name))
        enable()
    assert all(any(name.replace(":", ".") in str(warning.message) for warning in seen) for name in missing)
    del os.environ["DGL_HIP_OPS_STRICT"]
    import dgl_hip_ops
    from dgl_hip_ops.fusion import scope
    from integration.capture.helpers import convolve, molecules, train_both
    from integration.helpers import assert_same, random_graph
    from tests.support.device import accelerator
    device = accelerator()
    if device.type != "cuda":
        from dgl_hip_ops.replay.recorder import RECORDERS
        from tests.support.recorder import SimulatedRecorder
        RECORDERS[device.type] = SimulatedRecorder
    scope.is_worthwhile = lambda relation: True
    g, layer = dgl.add_self_loop(random_graph()), dgl.nn.GATv2Conv(4, 2, 2)
    expected, g = layer(g, g.ndata["x"]), g.to(device)
    assert_same(layer.to(device)(g, g.ndata["x"]), expected, tolerance=1e-4)
    loader = dgl.dataloading.DataLoader(g, g.nodes(), dgl.dataloading.NeighborSampler([-1]), batch_size=30)
    assert [blocks[0].num_edges() for _, _, blocks in loader] == [g.num_edges()]
    with dgl_hip_ops.fuse():
        fuses = type(dgl.ops.u_add_v(g, g.ndata["x"], g.ndata["x"])) is not type(g.ndata["x"])
    return fuses, train_both(convolve(), molecules(device), device).replays > 0

for feature, *names in map(str.split, sys.argv[1:]):
    if not os.fork():
        try:
            print(feature, *train(names), flush=True)
        except BaseException:
            traceback.print_exc(file=sys.stdout), sys.stdout.flush()
        os._exit(0)
    os.wait()
"""
FUSES_AND_REPLAYS = """\
SHORTCUTS True True
DISPATCH_MODES False False
FUSION False False
CAPTURE True False
AUTOGRAD_THREAD True False
"""


def test_each_feature_steps_aside_by_itself():
    features = [line.split()[0] for line in FUSES_AND_REPLAYS.splitlines()]
    groups = [
        " ".join([each, *(x for x in NAMES if NAMES[x].name == each and "current_tx" not in x)]) for each in features
    ]
    assert python("-c", PROGRAM, *groups).stdout == FUSES_AND_REPLAYS
