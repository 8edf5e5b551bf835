"""Derives a torch.library schema from type annotations. A NamedTuple is spread into an argument for each field."""

import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

_SCALARS = {Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str"}


class Layout(NamedTuple):
    """How a value is spread: into itself, or into the spread fields of its `record` type."""

    declarations: tuple[str, ...]  # such as "Tensor? csr_edge_ids"
    record: Any = None
    fields: tuple["Layout", ...] = ()


def layout_of(annotation: Any, name: str = "", is_optional: bool = False) -> Layout:
    """For the types in _SCALARS, and for optionals, lists, tuples and NamedTuples of them."""
    inner = typing.get_args(annotation)
    if type(None) in inner:
        return layout_of(inner[0], name, True)
    if typing.get_origin(annotation) is tuple:
        return record_layout(tuple, {f"out{number}": kind for number, kind in enumerate(inner)}, name)
    if hasattr(annotation, "_fields"):
        return record_layout(annotation, typing.get_type_hints(annotation), name, is_optional)
    kind = f"{layout_of(inner[0]).declarations[0]}[]" if inner else _SCALARS[annotation]
    return Layout((f"{kind}{'?' * is_optional} {name}".strip(),))


def record_layout(record: Any, annotations: Mapping[str, Any], name: str = "", is_optional: bool = False) -> Layout:
    """For a tuple type with those fields. Their names are prefixed with `name`."""
    fields = tuple(layout_of(kind, f"{name}_{field}".lstrip("_"), is_optional) for field, kind in annotations.items())
    return Layout(tuple(declaration for field in fields for declaration in field.declarations), record, fields)


def spread(layout: Layout, value: Any) -> list[Any]:
    """An item for each declaration. A record that is None gives None for all of its fields."""
    if layout.record is None or value is None:
        return [value] * len(layout.declarations)
    return [item for field, part in zip(layout.fields, value, strict=True) for item in spread(field, part)]


def gather(layout: Layout, items: Sequence[Any]) -> Any:
    """Undoes `spread`."""
    return _take(layout, iter(items))


def _take(layout: Layout, items: Iterator[Any]) -> Any:
    if layout.record is None:
        return next(items)
    parts = [_take(field, items) for field in layout.fields]
    if all(part is None for part in parts):
        return None
    return tuple(parts) if layout.record is tuple else layout.record(*parts)
