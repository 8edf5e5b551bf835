"""Patches that change a piece of a function's text.

The function is compiled again and gets the new code. So its signature, its line numbers and every name bound to it
stay, and a call costs nothing more.
"""

import inspect
import linecache
import sys
from types import CodeType
from typing import Any

from dgl_hip_ops.patching import journal
from dgl_hip_ops.patching.registry import Kind, TargetMissingError, declare, lookup

_edited: dict[CodeType, str] = {}  # the text of each code that was compiled here


def _text_of(code: CodeType, is_method: bool) -> str:
    """The text of a function. inspect.getsource would take longer than all the rest of an edit."""
    lines, indent = linecache.getlines(code.co_filename), " " * (8 if is_method else 4)
    end = max(line or 0 for _, _, line in code.co_lines())
    while end < len(lines) and lines[end].startswith((indent, "\n")):
        end += 1
    return "".join(lines[code.co_firstlineno - 1 : end])


def _recompiled(code: CodeType, class_name: str, changes: dict[str, str]) -> CodeType:
    text = _edited.get(code) or _text_of(code, bool(class_name))
    for old, new in changes.items():
        if old not in text:
            raise TargetMissingError(f"its text lacks {old!r}")
        text = text.replace(old, new)
    # A method is compiled inside a class of the same name, which super() and private names depend on.
    header = f"class {class_name}:\n" if class_name else ""
    found = compile("\n" * (code.co_firstlineno - 1 - bool(header)) + header + text, code.co_filename, "exec")
    for name in filter(None, (class_name, code.co_name)):
        found = next(inner for inner in found.co_consts if isinstance(inner, CodeType) and inner.co_name == name)
    _edited[found] = text
    return found


def edits(kind: Kind, target: str, reason: str, changes: dict[str, str], **helpers: object) -> None:
    """Replaces each key of `changes` by its value, in the text of the function where it is defined.

    Each lies within one line. The new text sees the function's own names and the `helpers`.
    """
    if any("\n" in old + new for old, new in changes.items()):
        raise ValueError(f"an edit of {target} would move its lines")

    def change(owner: Any, name: str) -> None:
        function = inspect.unwrap(lookup(owner, name))
        code = _recompiled(function.__code__, function.__qualname__.rpartition(".")[0], changes)
        for helper, value in helpers.items():
            journal.assign(sys.modules[function.__module__], helper, value)
        journal.assign(function, "__code__", code)

    declare(target, kind, reason, change)
