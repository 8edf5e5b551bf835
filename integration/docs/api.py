"""The API reference. Signatures are read from the source, since Python's own form of them varies with its version."""

import ast
import importlib
import inspect
import re

MODULES = ("dgl_hip_ops", "dgl_hip_ops.ops", "dgl_hip_ops.pyg", "dgl_hip_ops.plugin.graphbolt")
_NOT_FOR_USERS = {"supply"}  # the start-up hook calls it
_WIDTH = 100


def _signature(value):
    node = ast.parse(inspect.getsource(value)).body[0]
    if isinstance(node, ast.FunctionDef):
        start, parameters, end = f"def {node.name}(", ast.unparse(node.args), f") -> {ast.unparse(node.returns)}"
    else:  # the parameters of its __init__, or else its public fields
        init = [ast.unparse(x.args).removeprefix("self, ") for x in node.body if getattr(x, "name", "") == "__init__"]
        fields = [ast.unparse(x) for x in node.body if isinstance(x, ast.AnnAssign) and x.target.id[0] != "_"]
        start, parameters, end = f"class {node.name}(", ", ".join(init or fields), ")"
    parameters = parameters.replace("=", " = ")  # each has an annotation
    if len(start + parameters + end) > _WIDTH:
        parameters = "\n    " + re.sub(r", (?=[*\w]+[:,])", ",\n    ", parameters) + ",\n"
    return start + parameters + end


def _members(kind):
    """The public properties and methods that we define, each with its docstring."""
    for base in kind.__mro__:
        for name, member in vars(base).items() if base.__module__.startswith("dgl_hip_ops") else ():
            if name[0] != "_" and hasattr(member, "__get__"):
                call = f"({', '.join([*inspect.signature(member).parameters][1:])})" if callable(member) else ""
                yield f"- `{name}{call}`" + (f": {' '.join(member.__doc__.split())}" if member.__doc__ else "")


def _entry(name, value):
    # "py", since test_docs.py runs what is marked "python".
    parts = [f"### {name}", f"```py\n{_signature(value)}\n```", inspect.getdoc(value)]
    if inspect.isclass(value):
        parts.append("\n".join(_members(value)))
    return re.sub(r"docs/(\w+\.md)", r"[\1](\1)", "\n\n".join(filter(None, parts)))


def reference():
    parts = []
    for module in map(importlib.import_module, MODULES):
        names = [name for name in module.__all__ if name not in _NOT_FOR_USERS]
        parts += [f"## {module.__name__}", *(_entry(name, getattr(module, name)) for name in names)]
    return "\n\n".join(parts)
