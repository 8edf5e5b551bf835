"""What the readers of data sets share: errors that name a file, and the record of what a result was made from."""

import contextlib
import functools
import hashlib
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from dgl import DGLError

_RECORD_VERSION = 1


class FileError(DGLError, RuntimeError):
    """A data set's file is invalid. dgl.data raises the first of these two types, and GraphBolt the second."""


@contextlib.contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Turns an error in the block into a FileError about `path`, unless it names a file already."""
    try:
        yield
    except Exception as error:
        if isinstance(error, FileError) or (isinstance(error, OSError) and error.filename):
            raise
        raise FileError(f"{path}: {error}") from error


def check_unique(what: str, values: Iterable[Hashable]) -> None:
    """Raises for a value that is repeated."""
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"the {what} {value!r} appears {count} times")


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The MD5 of each of these files that exists. GraphBolt's own records hold MD5s too."""
    found = {}
    for name in dict.fromkeys(names):
        if (folder / name).is_file():
            digest = hashlib.md5(usedforsecurity=False)
            with (folder / name).open("rb") as file:
                for block in iter(functools.partial(file.read, 1 << 20), b""):
                    digest.update(block)
            found[name] = digest.hexdigest()
    return found


def write_record(path: Path, **record: Any) -> None:
    """Writes a record of plain values, with a version number, as JSON."""
    path.write_text(json.dumps({"version": _RECORD_VERSION, **record}, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    """What `write_record` stored. It is empty if the file is missing, damaged or of another version."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        if (record := json.loads(path.read_text())).get("version") == _RECORD_VERSION:
            return record
    return {}
