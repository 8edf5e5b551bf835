"""Lets `import dgl` and `import torch_geometric` succeed on a current PyTorch.

dgl.sparse and dgl.graphbolt each need a library built for the exact torch version. Where that is missing, importing
the package gives an empty module. Its first use calls `supply` in the dgl_hip_ops.plugin package of the same name,
which stands in for the library and runs DGL's own Python.

Two modules of PyTorch Geometric call torch.jit.script as they are imported. Where torch has none, they run without
that call.

The wheel runs this at start-up, so it stands apart from dgl_hip_ops and imports only the hook and what Python
has loaded anyway. Set DGL_HIP_OPS_NO_REPAIR=1 to turn that off.
"""

import _thread
import os
import sys

import dgl_hip_ops_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
else:
    ModuleType = type(sys)

_LIBRARIES = {
    "dgl.graphbolt": "graphbolt/libgraphbolt_pytorch_{}.so",
    "dgl.sparse": "dgl_sparse/libdgl_sparse_pytorch_{}.so",
}
_SCRIPTING = ("torch_geometric.nn.pool.select.base", "torch_geometric.nn.pool.connect.base")
_unloaded: "set[str]" = set()
_loading = _thread.RLock()


def has_library(package: str) -> bool:
    """Whether DGL has its own library for `package`, such as "dgl.sparse", under this torch."""
    version = str(__import__("torch").__version__).partition("+")[0]
    path = os.path.join(sys.modules["dgl"].__path__[0], _LIBRARIES[package])
    # Some of conda-forge's builds leave torch's build number out of the name.
    return any(os.path.exists(path.replace("{}", name)) for name in (version, version.partition(".post")[0]))


def _lacks_datapipes() -> bool:
    """Whether the installed torchdata lacks the datapipes that GraphBolt imports. torchdata 0.10 removed them."""
    from importlib.util import find_spec

    spec = find_spec("torchdata")
    return bool(spec and spec.origin and not os.path.isdir(os.path.join(os.path.dirname(spec.origin), "datapipes")))


def _load(package: ModuleType) -> None:
    """Fills `package` in, unless that is done or under way in this thread."""
    from importlib import import_module

    def run_init() -> None:
        path = vars(package)["__file__"]
        with open(path, encoding="utf-8") as file:
            source = file.read()
        if not has_library(name):
            source = source.replace("\nload_dgl_sparse()\n", "\n\n").replace("\nload_graphbolt()\n", "\n\n")
        exec(compile(source, path, "exec"), vars(package))

    name = package.__name__
    with _loading:
        if name in _unloaded:
            _unloaded.remove(name)
            try:
                if has_library(name):  # only the datapipes are missing, and this torch may be too old for the plugin
                    with import_module("dgl_datapipes").as_torchdata():
                        run_init()
                else:
                    import_module(name.replace("dgl", "dgl_hip_ops.plugin")).supply(run_init)
            except BaseException:
                _unloaded.add(name)  # so that the next use reports the cause again
                raise


class StoredGraph:
    """Stands for GraphBolt's graph among the classes that torch.load may build. Building one loads GraphBolt."""

    __module__, __qualname__ = "dgl.graphbolt.impl.fused_csc_sampling_graph", "FusedCSCSamplingGraph"

    def __new__(cls) -> "StoredGraph":
        graph: StoredGraph = object.__new__(sys.modules["dgl.graphbolt"].FusedCSCSamplingGraph)
        return graph


class _LazyPackage(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name == "__all__" or not name.startswith("_"):  # tools probe every module for private names
            _load(self)
        return super().__getattribute__(name)

    def __dir__(self) -> "list[str]":
        _load(self)
        return list(vars(self))

    def __setattr__(self, name: str, value: object) -> None:
        # If `import dgl.sparse.softmax` is the first use, Python binds that module after the package has bound
        # the function of the same name. The function must stay, as it does in an ordinary package.
        is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}"
        if not (is_submodule and callable(vars(self).get(name))):
            super().__setattr__(name, value)


class _Loader:
    """Loads one of the two packages as an empty module, or a submodule that is imported before its package loads."""

    def create_module(self, spec: "ModuleSpec") -> ModuleType:
        return _LazyPackage(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _LIBRARIES:
            _unloaded.add(name)
            allow = getattr(sys.modules.get("torch.serialization"), "add_safe_globals", None)
            if allow and name == "dgl.graphbolt" and not has_library(name):
                allow([StoredGraph])
            __import__("dgl.sparse")  # as GraphBolt does, which lets programs say dgl.sparse after `import dgl`
        else:
            # Python hands out whatever sys.modules holds afterwards, which will be the real submodule.
            del sys.modules[name]
            _load(sys.modules[name.rpartition(".")[0]])
            __import__(name)


def _watch_package(spec: "ModuleSpec | None") -> None:
    if spec and (not has_library(spec.name) or (spec.name == "dgl.graphbolt" and _lacks_datapipes())):
        spec.loader = _Loader()  # type: ignore[assignment]


def _watch_submodule(spec: "ModuleSpec | None") -> None:
    if spec and spec.name.rpartition(".")[0] in _unloaded:
        spec.loader = _Loader()  # type: ignore[assignment]


def _watch_scripting(spec: "ModuleSpec | None") -> None:
    if spec and spec.origin and not hasattr(__import__("torch").jit, "script"):
        with open(spec.origin, encoding="utf-8") as file:
            code = compile(file.read().replace(" = torch.jit.script(", " = ("), spec.origin, "exec")
        vars(spec.loader)["get_code"] = lambda name: code


def install() -> None:
    """Turns the repair on."""
    for package in _LIBRARIES:
        dgl_hip_ops_hook.watch(package, _watch_package)
        dgl_hip_ops_hook.watch(f"{package}.*", _watch_submodule)
    for module in _SCRIPTING:
        dgl_hip_ops_hook.watch(module, _watch_scripting)


def install_at_start_up() -> None:
    if os.environ.get("DGL_HIP_OPS_NO_REPAIR", "") in ("", "0"):
        install()
