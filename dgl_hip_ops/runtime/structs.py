"""Reads the declaration of a struct from kernel source, and makes a function that fills it by name.

Each field is a pointer, an i64, a u64, a double, an `enum NAME : i64` or another such struct, so there is no padding.
Pointers and numbers may be arrays. The packer leaves out a last one whose length is a name: the caller appends it.
"""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

Packer = Callable[..., bytes]
Address = Callable[[Tensor], int]

_NUMBER_CODES = {"i64": "q", "u64": "q", "double": "d"}  # a u64 is given as the int64 with its bits


def _fields(source: str, name: str) -> Iterator[tuple[str, str, int]]:
    """Each field's type ("*" for any pointer), name, and length if it is an array. Methods must follow the fields."""
    (body,) = re.findall(rf"^struct {name} {{(.*?)(?:DEVICE|}};)", source, re.DOTALL | re.MULTILINE)
    for declaration in re.sub(r"//.*|\bconst\b", "", body).split(";")[:-1]:
        for declarator in declaration.split(","):
            field, length = re.findall(r"(\w+)(?:\[(\w+)])?", declarator)[-1]
            if not length.isidentifier():
                yield "*" if "*" in declarator else declaration.split()[0], field, int(length or 0)


def _enum(source: str, name: str) -> dict[str, int]:
    members = re.findall(r"\w+", "".join(re.findall(rf"^enum {name} : i64 {{(.*?)}};", source, re.MULTILINE)))
    return {member.lower(): value for value, member in enumerate(members)}


def size_of(source: str, name: str) -> int:
    """The size in bytes of a field's type or a struct."""
    if name == "*" or name in _NUMBER_CODES or _enum(source, name):
        return 8
    return sum(size_of(source, kind) * (length or 1) for kind, _, length in _fields(source, name))


def make_packer(source: str, name: str, address: Address, checked_address: Address) -> Packer:
    """Makes the function that packs a struct. It takes a keyword for each field, and one that is left out is zero.

    A pointer is given as a contiguous tensor or None, an enum by its member's name in lower case, a struct as bytes,
    and an array as its first items. The result holds bare addresses, so the caller must keep the tensors till launch.
    """
    scope: dict[str, Any] = {"__name__": __name__, "_address": address, "_checked": checked_address, "Tensor": Tensor}
    fields = []  # the parameter, the value to pack, and its code
    for kind, field, length in _fields(source, name):
        if length:
            items, code = (f"map(_checked, {field})", "Q") if kind == "*" else (field, _NUMBER_CODES[kind])
            fields.append((f"{field}=()", f"*{items}, *[0] * ({length} - len({field}))", f"{length}{code}"))
        elif kind == "*":
            pointer = (
                f"{field}.__class__ is Tensor and _address({field}) or _checked({field})"  # the check costs a call
            )
            fields.append((f"{field}=None", f"0 if {field} is None else {pointer}", "Q"))
        elif kind in _NUMBER_CODES:
            fields.append((f"{field}=0", field, _NUMBER_CODES[kind]))
        elif members := _enum(source, kind):
            scope[kind] = members
            fields.append((f"{field}={next(iter(members))!r}", f"{kind}[{field}]", "q"))
        else:
            fields.append((f"{field}=b''", field, f"{size_of(source, kind)}s"))
    parameters, values, codes = zip(*fields, strict=True)
    scope["_pack"] = struct.Struct("".join(codes)).pack
    # Generated, as a namedtuple's constructor is: a loop over the fields would cost more than the launch.
    exec(f"def {name}(*, {', '.join(parameters)}): return _pack({', '.join(values)})", scope)
    packer: Packer = scope[name]
    return packer
