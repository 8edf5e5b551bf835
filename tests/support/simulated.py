"""A second torch device in host memory. Like a GPU it refuses mixed devices; it also counts waits."""

import collections
import functools
import threading

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from dgl_hip_ops.runtime import pinning
from tests.support.waits import PUTS, waits_in

_setup_privateuseone_for_python_backend("sim")
DEVICE = torch.device("sim", 0)
# It draws on the host, from the CPU's generator.
torch.sim.get_rng_state = lambda *device: torch.get_rng_state()
torch.sim.set_rng_state = lambda state, *device: torch.set_rng_state(state)
torch.sim.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]  # a checkpoint asks
torch.sim.is_current_stream_capturing = lambda: TAPE is not None and threading.get_ident() == TAPING_THREAD
WAITS = collections.Counter()
WATCHERS = []  # each is called before an operation, with it and its number of waits
TAPE = None  # while a GPU graph is recorded: a list of functions, of which each repeats one operation
TAPING_THREAD = None

aten = torch.ops.aten
_MAY_MIX = {aten.copy_, aten.index, *PUTS}
_COMPOSITE = {aten.to, aten.item, aten.is_nonzero}
_FACTORIES = (
    "empty.memory_format empty_strided zeros ones full eye eye.m arange arange.start arange.start_step linspace "
    "rand randn randint randint.low randperm randperm.generator scalar_tensor tril_indices triu_indices"
)


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=DEVICE, **layout)
        tensor.host = host.detach() if host.requires_grad else host
        return tensor

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    def __setitem__(self, index, value):
        if isinstance(value, int | float):  # for a GPU alone, torch makes the number a tensor on the host
            with torch._C.DisableTorchFunction():
                value = torch.tensor(value, dtype=self.dtype, device="cpu")
        super().__setitem__(index, value)

    def record_stream(self, stream):
        """There is only one."""

    def __repr__(self):
        return f"simulated {self.host}"

    def __reduce_ex__(self, protocol):
        return SimulatedTensor, (self.host,)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, *args, **(kwargs or {}))


def _on_host(value):
    return value.host if isinstance(value, SimulatedTensor) else value


def _note(function, args, kwargs):
    waits = waits_in(function, args, kwargs)
    for watch in WATCHERS:
        watch(function, waits)
    for _ in range(waits):
        WAITS[str(function)] += 1


def _run(function, *args, **kwargs):
    if function.namespace == "dgl_hip_ops":  # ours run on the device, so that their own waits and launches show
        return function._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    if function.overloadpacket in _COMPOSITE:  # beneath a dispatch mode, torch leaves these whole
        return function.decompose(*args, **kwargs)
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    packet, target = function.overloadpacket, kwargs.get("device")
    on_cpu = [tensor for tensor in tensors if not isinstance(tensor, SimulatedTensor)]
    indexes_the_cpu = packet is not aten.copy_ and tensors and not isinstance(tensors[0], SimulatedTensor)
    if any(tensor.dim() for tensor in on_cpu) and (packet not in _MAY_MIX or indexes_the_cpu):
        raise RuntimeError(f"{function}: expected all tensors to be on the same device")
    stays = target is None or target.type == "sim"
    _note(function, args, kwargs)
    is_upload = packet is aten.copy_ and args[1].is_cpu
    if target is not None and target.type != "meta":
        kwargs = {**kwargs, "device": torch.device("cpu")}
    originals = {id(_on_host(tensor)): tensor for tensor in tensors} if function._schema.is_mutable else {}

    def wrap(value):
        if not isinstance(value, torch.Tensor) or not stays:
            return value
        if id(value) not in originals:
            return SimulatedTensor(value)
        original = originals[id(value)]
        if original.shape != value.shape or original.stride() != value.stride():
            original.data = SimulatedTensor(value)
        return original

    args, kwargs = tree_map(_on_host, (args, kwargs))
    recorded = torch.sim.is_current_stream_capturing() and _aliases((args, kwargs))
    results = function(*args, **kwargs)
    if recorded and is_upload:  # up to torch 2.10 that is no error, and a replay reads freed memory
        TAPE.append(functools.partial(results.detach().fill_, torch.nan if results.is_floating_point() else 0))
    elif recorded:
        TAPE.append(functools.partial(_repeat, function, recorded, _aliases(results)))
    return tree_map(wrap, results)


def _aliases(nest):
    """The same memory, in tensors that keep their shapes whatever happens to the originals."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, nest)


def _repeat(function, arguments, results):
    args, kwargs = _aliases(arguments)
    for kept, new in zip(tree_leaves(results), tree_leaves(function(*args, **kwargs)), strict=True):
        if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
            kept.copy_(new)


def _copy(source, target, non_blocking=False):
    return _run(aten.copy_.default, target, source, non_blocking)


def _lstm_cell(from_input, from_hidden, cell, input_bias=0, hidden_bias=0):
    enter, forget, new, show = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell.detach()


def _gru_cell(from_input, from_hidden, hidden, input_bias=0, hidden_bias=0):
    inputs, hiddens = (from_input + input_bias).chunk(3, 1), (from_hidden + hidden_bias).chunk(3, 1)
    new = (inputs[2] + (inputs[0] + hiddens[0]).sigmoid() * hiddens[2]).tanh()
    return new + (inputs[1] + hiddens[1]).sigmoid() * (hidden - new), hidden.detach()


_library = torch.library.Library("aten", "IMPL")
for _name in _FACTORIES.split():
    _packet, _, _overload = _name.partition(".")
    _library.impl(
        _name, functools.partial(_run, getattr(getattr(aten, _packet), _overload or "default")), "PrivateUse1"
    )
_library.impl("_copy_from", _copy, "PrivateUse1")
# torch expects every device but the CPU to have these two.
_library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
_library.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")


def _simulate_pinning():
    pinned = {}
    pinning.register, pinning.unregister = pinned.__setitem__, pinned.pop
    # As the real one, it asks for no writable pointer.
    torch.Tensor.is_pinned = lambda tensor: any(
        0 <= torch._C._data_address(_on_host(tensor)) - start < size for start, size in list(pinned.items())
    )


_simulate_pinning()
torch.autograd.set_multithreading_enabled(False)  # the device has no threads of its own


def teach_dgl():
    """DGL's Python knows only "cpu" and "cuda"."""
    import dgl
    from dgl.storages.pytorch_tensor import PyTorchTensorStorage

    backend, copy_to, fetch = dgl.backend, dgl.backend.copy_to, PyTorchTensorStorage.fetch
    dgl.ndarray.DGLContext.STR2MASK["sim"] = 2
    backend.device_id = lambda device: 0
    backend.to_backend_ctx = lambda ctx: DEVICE if ctx.device_type == 2 else torch.device("cpu")
    backend.copy_to = lambda tensor, ctx, **options: (
        tensor.to(ctx) if torch.device(ctx).type == "sim" else copy_to(tensor, ctx, **options)
    )

    def fetch_rows(store, rows, device, *args, **options):
        if rows.is_cpu:
            return fetch(store, rows, device, *args, **options)
        if store.storage.is_cpu:
            return dgl.utils.gather_pinned_tensor_rows(store.storage, rows)
        return dgl.storages.pytorch_tensor._fetch_cuda(rows, store.storage, device)

    PyTorchTensorStorage.fetch = fetch_rows
