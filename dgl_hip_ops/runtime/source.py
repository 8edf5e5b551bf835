"""Puts a kernel file, its headers and its parameters together into one translation unit."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the kernels inside the package; a checkout holds them beside it.
KERNELS = next(path for path in (_PACKAGE / "kernels", _PACKAGE.parent / "kernels") if path.is_dir())

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def _inline(name: str, seen: set[str]) -> str:
    if name in seen:
        return ""
    seen.add(name)
    text = (
        (KERNELS / ("include" if name.endswith(".cuh") else "") / name)
        .read_text(encoding="utf-8")
        .replace("#pragma once", "")
    )

    def include(match: re.Match[str]) -> str:
        next_line = text.count("\n", 0, match.end()) + 2
        return f'{_inline(match[1], seen)}\n#line {next_line} "{name}"'

    return f'#line 1 "{name}"\n{_INCLUDE.sub(include, text)}'


@functools.cache
def _with_headers(name: str) -> str:
    return _inline(f"{name}.cu", set())


def assemble(name: str, parameters: Mapping[str, str | int]) -> str:
    """A kernel file's text with its parameters and headers. The text alone decides the binary, and keys the cache."""
    defines = "".join(f"#define {key} {value}\n" for key, value in parameters.items())
    return defines + _with_headers(name)
