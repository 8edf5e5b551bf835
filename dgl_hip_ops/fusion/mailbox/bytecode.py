"""Reads from a function's bytecode what it can reach outside itself, and whether it writes there."""

import dis
import functools
import re
from types import CodeType
from typing import NamedTuple

Path = tuple[str, ...]  # a variable, and the attributes that are read from it in a row

_EFFECTS = {
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), "sets an attribute"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "sets a global"),
    **dict.fromkeys(("IMPORT_NAME", "LOAD_BUILD_CLASS"), "has an import or a class"),
    # These could catch the error that gives the call up.
    **dict.fromkeys(("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH"), "has a try or a with"),
}


class Uses(NamedTuple):
    """What a function's code names, with that of the functions within it."""

    globals: set[Path]
    bound: set[Path]  # from its closure, or from the object whose method it is
    attributes: set[str]  # of all other values, which are known only as it runs
    effects: list[str]


@functools.lru_cache(maxsize=1024)
def uses_of(code: CodeType, is_method: bool) -> Uses:
    """What the code names. It is cached, and must not be changed."""
    uses = Uses(set(), set(), set(), [])
    _scan(code, {*code.co_freevars, *code.co_varnames[: min(is_method, code.co_argcount)]}, uses)
    if is_method and not code.co_argcount:
        uses.effects.append("has a method without self")
    return uses


def _scan(code: CodeType, bound: set[str], uses: Uses) -> None:
    paths: list[tuple[set[Path], list[str]]] = []
    path: list[str] | None = None  # of the value on top of the stack, if it has one
    for step in dis.get_instructions(code):
        if step.is_jump_target:
            path = None
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            (uses.attributes.add if path is None else path.append)(step.argval)
        elif step.opname == "LOAD_GLOBAL":
            paths.append((uses.globals, path := [step.argval]))
        elif "_FAST" in step.opname or "_DEREF" in step.opname:
            for action, name in _accesses(step):
                # From Python 3.13, LOAD_FAST also hands a cell to an inner function.
                is_cell = "_FAST" in step.opname and name in code.co_cellvars + code.co_freevars
                path = None
                if name in bound and action != "LOAD":
                    uses.effects.append(f"sets {name}")
                elif name in bound and not is_cell:
                    paths.append((uses.bound, path := [name]))
        elif step.opname != "EXTENDED_ARG":
            path = None
            if step.opname in _EFFECTS:
                uses.effects.append(_EFFECTS[step.opname])
    for kept, names in paths:
        kept.add(tuple(names))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _scan(inner, bound.intersection(inner.co_freevars), uses)


def _accesses(step: dis.Instruction) -> list[tuple[str, str]]:
    """Each action of an instruction on a variable, with its name. From Python 3.13 there may be two."""
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return list(zip(re.findall("LOAD|STORE|DELETE", step.opname), names, strict=True))
