"""Derives a torch.library schema from type annotations. A NamedTuple is spread into an argument for each field."""

import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

_SCALARS = {Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str"}


class Spreading(NamedTuple):
    """How a value is spread: into itself, or into the spread fields of its `record` type."""

    declarations: tuple[str, ...]  # such as "Tensor? csr_edge_ids"
    record: Any = None
    fields: tuple["Spreading", ...] = ()


def spreading_of(annotation: Any, name: str = "", is_optional: bool = False) -> Spreading:
    """How to spread a type: one in _SCALARS, or an optional, list, tuple or NamedTuple of those."""
    inner = typing.get_args(annotation)
    if type(None) in inner:
        return spreading_of(inner[0], name, True)
    if typing.get_origin(annotation) is tuple:
        return record_spreading(tuple, {f"out{number}": kind for number, kind in enumerate(inner)}, name)
    if hasattr(annotation, "_fields"):
        return record_spreading(annotation, typing.get_type_hints(annotation), name, is_optional)
    kind = f"{spreading_of(inner[0]).declarations[0]}[]" if inner else _SCALARS[annotation]
    return Spreading((f"{kind}{'?' * is_optional} {name}".strip(),))


def record_spreading(
    record: Any, annotations: Mapping[str, Any], name: str = "", is_optional: bool = False
) -> Spreading:
    """How to spread a tuple type with those fields. Their names are prefixed with `name`."""
    fields = tuple(
        spreading_of(kind, f"{name}_{field}".lstrip("_"), is_optional) for field, kind in annotations.items()
    )
    return Spreading(tuple(declaration for field in fields for declaration in field.declarations), record, fields)


def spread(spreading: Spreading, value: Any) -> list[Any]:
    """Flattens a value into an item for each declaration. A record that is None gives None for all of its fields."""
    if spreading.record is None or value is None:
        return [value] * len(spreading.declarations)
    return [item for field, part in zip(spreading.fields, value, strict=True) for item in spread(field, part)]


def gather(spreading: Spreading, items: Sequence[Any]) -> Any:
    """Rebuilds a value from the items that `spread` made of it."""
    return _take(spreading, iter(items))


def _take(spreading: Spreading, items: Iterator[Any]) -> Any:
    if spreading.record is None:
        return next(items)
    parts = [_take(field, items) for field in spreading.fields]
    if all(part is None for part in parts):
        return None
    return tuple(parts) if spreading.record is tuple else spreading.record(*parts)
