"""Applies the repairs to DGL's modules as they are imported, and undoes them.

A repair recompiles one function with a piece of its text replaced, and swaps the function's code. So the
signature, the line numbers and every name bound to the function stay, and a call costs nothing more.
"""

import inspect
import linecache
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType

REPAIRS: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)  # [module][function][old text]: new text
_helpers: dict[str, dict[str, object]] = defaultdict(dict)  # [module][name]
_stock_code: dict[FunctionType, CodeType] = {}


def repair(target: str, old: str, new: str, **helpers: object) -> None:
    """Replaces `old` by `new` in the function named "module:name" or "module:Class.name", where it is defined.

    Both must lie within one line, and `new` must work with old libraries too. It sees the function's own
    names and the `helpers`. A version of DGL that lacks the function or the text is left alone.
    """
    module, _, name = target.partition(":")
    REPAIRS[module].setdefault(name, {})[old] = new
    _helpers[module].update(helpers)


def _source(code: CodeType, is_method: bool) -> str:
    """The text of a function. inspect.getsource would take longer than all the rest of a repair."""
    lines, indent = linecache.getlines(code.co_filename), " " * (8 if is_method else 4)
    end = max(line or 0 for _, _, line in code.co_lines())
    while end < len(lines) and lines[end].startswith((indent, "\n")):
        end += 1
    return "".join(lines[code.co_firstlineno - 1 : end])


def _recompiled(code: CodeType, class_name: str, changes: dict[str, str]) -> CodeType:
    """`code` with the changes made, or itself if none applies."""
    stock = source = _source(code, bool(class_name))
    for old, new in changes.items():
        source = source.replace(old, new)
    if source == stock:
        return code
    # A method is compiled inside a class of the same name, which super() and private names depend on.
    header = f"class {class_name}:\n" if class_name else ""
    found = compile("\n" * (code.co_firstlineno - 1 - bool(header)) + header + source, code.co_filename, "exec")
    for name in filter(None, (class_name, code.co_name)):
        found = next(inner for inner in found.co_consts if isinstance(inner, CodeType) and inner.co_name == name)
    return found


def _repair_module(module: str) -> None:
    vars(sys.modules[module]).update(_helpers[module])
    for name, changes in REPAIRS[module].items():
        try:
            function = inspect.unwrap(pkgutil.resolve_name(f"{module}:{name}"))
        except AttributeError:
            continue
        stock = _stock_code.setdefault(function, function.__code__)
        function.__code__ = _recompiled(stock, function.__qualname__.rpartition(".")[0], changes)


class _RepairingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if _RepairingFinder in sys.meta_path:
            _repair_module(self.name)


class _RepairingFinder:
    """Catches the modules that `import dgl` leaves for later."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in REPAIRS else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _RepairingLoader(name, spec.loader.path)
        return spec


def apply() -> None:
    """Repairs the modules that are imported already, and from now on each other one as it is imported."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _RepairingFinder)
    for module in REPAIRS.keys() & sys.modules.keys():
        _repair_module(module)


def undo() -> None:
    """Gives every function its own code back, and stops repairing."""
    if _RepairingFinder in sys.meta_path:
        sys.meta_path.remove(_RepairingFinder)
    for module in _helpers.keys() & sys.modules.keys():
        for name in _helpers[module]:
            vars(sys.modules[module]).pop(name, None)
    while _stock_code:
        function, code = _stock_code.popitem()
        function.__code__ = code
