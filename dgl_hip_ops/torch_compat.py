"""Every private name of torch that the package uses, and what happens without it.

Each is looked up once, here. If one is missing, a warning says so, and the feature that needs it steps aside.
"""

import contextlib
import enum
import functools
import importlib
import itertools
import operator
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from dgl_hip_ops import versions

versions.check_torch()

Function = TypeVar("Function", bound=Callable[..., Any])


class Feature(enum.Enum):
    """What needs a private name. Each value says what happens without it."""

    SHORTCUTS = "some calls take a slower way"
    DISPATCH_MODES = "dispatch modes and tracers do not see our operators, and nothing is fused or captured"
    FUSION = "nothing is fused or captured"
    CAPTURE = "captured models run plainly"
    AUTOGRAD_THREAD = "backward passes run on autograd's threads, and captured models run plainly"
    MAPPED_MEMORY = "pinned data is copied to the GPU, and not read in place"
    LARGE_TABLES = "a large table is pinned where it lies, and workers share even small tensors"
    READ_AHEAD = "pinned features are not read before their batch"


NAMES: dict[str, Feature] = {}  # each as "module:attribute.attribute"; "()" calls
_lacking: set[Feature] = set()


def resolve(name: str) -> Any:
    """Looks one of the NAMES up."""
    module, _, path = name.partition(":")
    found: Any = importlib.import_module(module)
    for step in filter(None, path.split(".")):
        found = getattr(found, step.removesuffix("()"))() if step.endswith("()") else getattr(found, step)
    return found


def _is_there(feature: Feature, name: str) -> bool:
    NAMES[name] = feature
    try:
        resolve(name)
    except (AttributeError, ImportError):
        _lacking.add(feature)
        problem = f"torch {torch.__version__} lacks {name.replace(':', '.')}, so in dgl_hip_ops {feature.value}"
        warnings.warn(problem, RuntimeWarning, stacklevel=1)
        return False
    return True


def _refuse(name: str, *args: object, **options: object) -> Any:
    raise RuntimeError(f"this needs {name.replace(':', '.')}, which torch {torch.__version__} lacks")


def _find(feature: Feature, name: str, otherwise: Any = None) -> Any:
    """That object, or what stands in for it."""
    return resolve(name) if _is_there(feature, name) else otherwise or functools.partial(_refuse, name)


def _reader(feature: Feature, name: str, otherwise: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    """A function that reads the name's last attribute from any such object."""
    attribute = operator.attrgetter(name.rpartition(".")[2])
    return attribute if _is_there(feature, name) else otherwise or functools.partial(_refuse, name)


def _of_gpu_builds(feature: Feature, name: str, otherwise: Any = None) -> Any:
    """As `_find`, for a name that a CPU build never has."""
    return _find(feature, name, otherwise) if torch.backends.cuda.is_built() else otherwise


def has(feature: Feature) -> bool:
    """Whether torch has every name that a feature needs."""
    return feature not in _lacking


SHORTCUTS, DISPATCH_MODES, FUSION, CAPTURE, AUTOGRAD_THREAD, MAPPED_MEMORY, LARGE_TABLES, READ_AHEAD = Feature


# Tensors


def _stream_key(gpu: int) -> tuple[int, int, int]:
    stream = torch.cuda.current_stream(gpu)
    return stream.stream_id, stream.device_index, stream.device_type


def _spare_memory(x: Tensor) -> Tensor | None:
    return x if x.untyped_storage().nbytes() > x.nbytes else None


def _any_requires_grad(*values: object) -> bool:
    return any([isinstance(x, Tensor) and x.requires_grad for x in values])


_reads = itertools.count(1)
# Without the counter every tensor counts as written to, so nothing that is remembered of it is used.
version_of: Callable[[Tensor], int] = _reader(FUSION, "torch:Tensor._version", lambda _: next(_reads))
base_of: Callable[[Tensor], Tensor | None] = _reader(SHORTCUTS, "torch:Tensor._base", _spare_memory)
any_requires_grad = _find(SHORTCUTS, "torch._C:_any_requires_grad", _any_requires_grad)
from_capsule = _find(SHORTCUTS, "torch._C:_from_dlpack", torch.from_dlpack)
is_zero_tensor = _find(CAPTURE, "torch:_is_zerotensor", lambda _: False)
multiply_each = _find(CAPTURE, "torch:_foreach_mul")
assert_on_device = _find(CAPTURE, "torch:_assert_async")
view_without_base = _find(FUSION, "torch:ops.aten._unsafe_view")
tree_leaves = _find(FUSION, "torch.utils._pytree:tree_leaves")
_tree_map_only = _find(FUSION, "torch.utils._pytree:tree_map_only")
storage_at = _find(MAPPED_MEMORY, "torch._C:_construct_storage_from_data_pointer")
tensor_users = _find(LARGE_TABLES, "torch:Tensor._use_count")
storage_users = _find(LARGE_TABLES, "torch._C:_storage_Use_Count")
storage_handle = _reader(LARGE_TABLES, "torch:UntypedStorage._cdata")
lazy_clone = _find(READ_AHEAD, "torch:_lazy_clone")
is_copy_on_write: Callable[[Tensor], bool] = _find(READ_AHEAD, "torch._C:_is_cow_tensor")


# GPUs

current_gpu = _of_gpu_builds(SHORTCUTS, "torch._C:_cuda_getDevice", torch.cuda.current_device)
stream_key = _of_gpu_builds(SHORTCUTS, "torch._C:_cuda_getCurrentStream", _stream_key)
stream_handle = _of_gpu_builds(
    SHORTCUTS, "torch._C:_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)
clear_blas_workspaces = _of_gpu_builds(CAPTURE, "torch._C:_cuda_clearCublasWorkspaces")
stop_allocating_to_pool = _of_gpu_builds(CAPTURE, "torch._C:_cuda_endAllocateToPool")
release_pool = _of_gpu_builds(CAPTURE, "torch._C:_cuda_releasePool")


def extension_file() -> str:
    """The path of torch's own extension, which links to its GPU runtime."""
    return str(torch._C.__file__)


# Autograd

ENGINE_ENTRY = "torch.autograd:_engine_run_backward"
run_engine = _find(AUTOGRAD_THREAD, ENGINE_ENTRY)
_has_forward_level = _is_there(FUSION, "torch.autograd.forward_ad:_current_level")
# If it is unknown, every operator goes through autograd's general way.
is_transformed: Callable[[], bool] = _find(FUSION, "torch._C:_are_functorch_transforms_active", lambda: True)
outside_transforms = _find(FUSION, "torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack")
is_forward_mode_enabled = _find(FUSION, "torch._C:_is_fwd_grad_enabled", lambda: True)
set_forward_mode_enabled = _find(CAPTURE, "torch.autograd.forward_ad:_set_fwd_grad_enabled")
saved_tensor_hooks = _find(FUSION, "torch._C:_autograd._top_saved_tensors_default_hooks", lambda _: None)
backward_pass_id = _find(FUSION, "torch._C:_current_graph_task_id", lambda: -1)
keeps_graph = _find(CAPTURE, "torch._C:_autograd._get_current_graph_task_keep_graph")
current_autograd_node = _find(CAPTURE, "torch._C:_current_autograd_node")
gradient_hooks_of = _reader(CAPTURE, "torch:Tensor._backward_hooks")
without_autocast = _find(FUSION, "torch._C:_DisableAutocast", contextlib.nullcontext)
_is_key_excluded = _find(FUSION, "torch._C:_dispatch_tls_is_dispatch_key_excluded")
_VIEW_KEY = _find(FUSION, "torch._C:DispatchKey.ADInplaceOrView")


def is_in_forward_mode() -> bool:
    """Whether forward-mode derivatives may be under way."""
    return not _has_forward_level or torch.autograd.forward_ad._current_level >= 0


_is_old_batch, _is_new_batch = (
    _find(FUSION, f"torch._C:_functorch.is_{kind}batchedtensor", lambda _: False) for kind in ("legacy_", "")
)
_from_old_batch, _to_old_batch = (_find(FUSION, f"torch:_{verb}_batch_dim") for verb in ("remove", "add"))
_level_of, _from_new_batch, _to_new_batch = (
    _find(FUSION, f"torch._C:_functorch.{name}") for name in ("maybe_get_level", "_remove_batch_dim", "_add_batch_dim")
)
_OLD_LEVELS = range(63, 0, -1)


def is_batched(x: Tensor) -> bool:
    """Whether a tensor stands for a batch of tensors, under torch.vmap or under the older one that autograd has."""
    return bool(_is_old_batch(x) or _is_new_batch(x))


def unbatched(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Such a batch along a first axis, and the function that makes one of any such stack."""
    if _is_new_batch(x):
        return _from_new_batch(x, level := _level_of(x), 0, 0), lambda stack: _to_new_batch(stack, 0, level)
    level = next(level for level in _OLD_LEVELS if len(_from_old_batch(x, level, 0, 0)))  # any other gives no rows
    return _from_old_batch(x, level, 0, 0), lambda stack: _to_old_batch(stack, 0, level)


def is_below_autograd() -> bool:
    """Whether this runs inside an operator, which autograd has passed."""
    return bool(_is_key_excluded(_VIEW_KEY))


# Subclasses and dispatch modes

make_wrapper_subclass = _find(FUSION, "torch:Tensor._make_wrapper_subclass")
_forbid_writes = _find(FUSION, "torch._C:_set_throw_on_mutable_data_ptr")
_forbid_access = _of_gpu_builds(FUSION, "torch._C:_set_storage_data_ptr_access_error_msg", lambda *_: None)
swap_contents = _find(FUSION, "torch._C:_swap_tensor_impl")
without_subclass_functions = _find(FUSION, "torch._C:DisableTorchFunctionSubclass")
without_torch_functions = _find(CAPTURE, "torch._C:DisableTorchFunction")
schema_of = _reader(CAPTURE, "torch:ops.aten.add.Tensor._schema")
DispatchMode: Any = _find(CAPTURE, "torch.utils._python_dispatch:TorchDispatchMode", object)
count_dispatch_modes: Callable[[], int] = _find(DISPATCH_MODES, "torch._C:_len_torch_dispatch_stack", int)
current_dispatch_mode = _find(DISPATCH_MODES, "torch.utils._python_dispatch:_get_current_dispatch_mode", lambda: None)
without_dispatch_modes = _find(
    DISPATCH_MODES, "torch.utils._python_dispatch:_disable_current_modes", contextlib.nullcontext
)


def forbid_access(tensor: Tensor, message: str) -> None:
    """Makes any use of a tensor's memory raise, through whatever shares it. A CPU build can refuse only writes."""
    _forbid_writes(tensor)
    if has(LARGE_TABLES):  # which shares the name of a storage's handle
        with without_subclass_functions():
            _forbid_access(storage_handle(tensor.untyped_storage()), message)


# A torch without torch.jit.trace has nothing to ask.
_TRACER = ("torch._C:_is_tracing", "torch._C:_get_tracing_state", "torch._C:_set_tracing_state")
_has_tracer = hasattr(torch.jit, "trace") and all([_is_there(DISPATCH_MODES, name) for name in _TRACER])
is_jit_tracing, jit_trace, set_jit_trace = map(resolve, _TRACER) if _has_tracer else (bool, bool, lambda _: None)


# Modules and loaders

MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
MODULE_MEMBERS = PARAMETERS, _, SUBMODULES = "_parameters", "_buffers", "_modules"
for _name in MODULE_HOOKS:
    _is_there(FUSION, f"torch.nn:Module().{_name}")
    _is_there(FUSION, f"torch.nn.modules.module:_global{_name}")
for _name in MODULE_MEMBERS:
    _is_there(CAPTURE, f"torch.nn:Module().{_name}")
compiled_call_of = _reader(FUSION, "torch.nn:Module._compiled_call_impl")
is_profiling = _find(SHORTCUTS, "torch.autograd:_profiler_enabled", lambda: True)
_has_next_data = _is_there(SHORTCUTS, "torch.utils.data.dataloader:_BaseDataLoaderIter._next_data")


def tree_map_only(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """Maps the leaves of that type in nested containers. torch's own would turn a Size into a tuple."""
    return _tree_map_only(kind, function, tree, lambda x: type(x) is torch.Size)


def has_hooks(modules: list[torch.nn.Module]) -> bool:
    """Whether any hook runs around one of these modules."""
    everywhere = vars(torch.nn.modules.module)
    return any([everywhere[f"_global{name}"] or any([vars(x)[name] for x in modules]) for name in MODULE_HOOKS])


def reread_rnn_weights(rnn: Any) -> dict[str, Any]:
    """Has a recurrent layer list its parameters anew, without moving them. Returns the attributes as they were."""
    before = {name: vars(rnn)[name] for name in ("_flat_weights", "_flat_weight_refs")}
    rnn._flat_weights = [getattr(rnn, name) for name in rnn._flat_weights_names]
    rnn._flat_weight_refs = list(map(weakref.ref, rnn._flat_weights))
    return before


def next_unlabelled(batches: Any) -> Any:
    """As `next` on a DataLoader's iterator, without the label for the profiler unless that is on."""
    return batches._next_data() if _has_next_data and not is_profiling() else next(batches)


def stages_of(loader: Any) -> Any:
    """The data pipe of a DataLoader, without the wrapper that torch puts around it."""
    return getattr(loader.dataset, "_datapipe", loader.dataset)


def stop_workers(loader: Any) -> None:
    """Lets go of a DataLoader's persistent workers."""
    loader._iterator = None


# torch.compile

# Modules by the start of their names. If torch renames one, its frames are taken for any other of torch's.
CALLS_WITHOUT_ASKING = tuple(
    f"torch.{name}"
    for name in ("autograd.f", "_functorch", "_dynamo.eval", "utils.checkpoint", "jit._trace", "cuda.graphs")
)
FUNCTION_MODULES = tuple(f"torch._C.{name}" for name in ("_nn", "_linalg", "_special", "_fft"))
CALL_WRAPPERS = ("torch.overrides", "torch._tensor", "torch._compile", "torch._dynamo.eval_frame")
DYNAMO, DYNAMO_ENTRY = "torch._dynamo", ("torch._dynamo.convert_frame", "_compile")

_FRAMES = [f"torch._C:_dynamo.eval_frame.{x}" for x in ("set_code_exec_strategy", "_FrameExecStrategy", "_FrameAction")]
_frame_hooks = list(map(resolve, _FRAMES)) if all([_is_there(SHORTCUTS, name) for name in _FRAMES]) else []


def skip_frames(function: Callable[..., Any]) -> None:
    """Keeps torch.compile from starting on a function's frames, or on those that it calls."""
    if _frame_hooks:
        set_strategy, strategy, action = _frame_hooks
        set_strategy(function.__code__, strategy(action.SKIP, action.SKIP))


def _disabled_once_compiling(function: Any) -> Any:
    @functools.wraps(function)
    def hidden(*args: Any, **options: Any) -> Any:
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*args, **options)

    return hidden


def hide_from_dynamo(function: Function) -> Function:
    """As torch.compiler.disable, but in place, so it costs a call nothing and does not import the compiler."""
    if not _frame_hooks:
        return _disabled_once_compiling(function)
    skip_frames(function)
    vars(function)["_torchdynamo_disable"] = True
    return function


def constant_to_dynamo(function: Function) -> Function:
    """As torch.compiler.assume_constant_result, but it does not import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def may_break_the_graph() -> bool:
    """Whether the program that torch.compile is tracing may be split. The compiler is imported by then."""
    name = "torch._dynamo.symbolic_convert:InstructionTranslator.current_tx()"
    if not all([_is_there(SHORTCUTS, f"{name}.{flag}") for flag in ("one_graph", "export")]):
        return False
    tracer = resolve(name)
    return not (tracer.one_graph or tracer.export or getattr(tracer, "error_on_graph_break", False))


CAN_FUSE = has(FUSION) and has(DISPATCH_MODES)
CAN_CAPTURE = CAN_FUSE and has(CAPTURE) and has(AUTOGRAD_THREAD)
