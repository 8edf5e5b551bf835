"""One CSV file: its ids, and its features as tensors."""

import ast
import csv
import io
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import torch
from dgl.base import dgl_warning
from dgl.data.csv_dataset_base import DefaultDataParser
from torch import Tensor

from dgl_hip_ops.plugin.data_files import check_unique

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NAN, _INFINITY = re.compile(r"(?i)[+-]?\bnan\b"), re.compile(r"(?i)\binf(inity)?\b")
# What may be one number as well as a list. Where commas separate the cells, "0,25" is DGL's way to write a list.
GROUPED = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_WITH_COMMA = rf"{GROUPED}|[+-]?(\d*,\d+([eE][+-]?\d+)?|\d{{1,3}}(\.\d{{3}})+,\d+)"


def as_id(text: str) -> int | Decimal | str:
    """The exact number that a cell spells, so that 1 and 1.0 are one id, or else its text."""
    return int(text) if text.isdecimal() else Decimal(text) if _NUMBER.fullmatch(text) else text


class Table:
    """The cells of a file as text, without blanks around them and without its empty rows and columns."""

    def __init__(self, path: Path, separator: str) -> None:
        # Given a header, pandas renames repeated columns, and shifts all of them if the rows have a cell too many.
        as_text = {"header": None, "dtype": str, "na_filter": False, "encoding": "utf-8-sig"}
        cells = pd.read_csv(path, sep=separator, skipinitialspace=separator != " ", **as_text)
        cells = cells.fillna("").apply(lambda column: column.str.strip())
        is_filled = cells != ""
        cells = cells.loc[is_filled.any(axis="columns"), is_filled.any(axis="index")]
        if cells.empty:
            raise ValueError("it has no header")
        given = set(cells.iloc[0])  # of a file that pandas has saved twice, it has a name that pandas made up
        names = [
            name or f"Unnamed: {place}" + ".1" * (f"Unnamed: {place}" in given) for place, name in cells.iloc[0].items()
        ]
        check_unique("column", names)
        self.path, self.separator = path, separator
        self.cells = cells.iloc[1:].set_axis(names, axis="columns")

    def __len__(self) -> int:
        return len(self.cells)

    def refuse(self, column: pd.Series, is_bad: Any, cause: str) -> None:
        """Raises for the first cell of the column that `is_bad` marks. That has a boolean for each row."""
        if is_bad.any():
            row = np.argmax(is_bad)
            raise ValueError(f"row {column.index[row] + 1}, column {column.name!r}: {column.iloc[row]!r} {cause}")

    def pop_ids(self, name: str) -> pd.Series:
        """Takes a column of ids out of the table."""
        if name not in self.cells:
            raise ValueError(
                f"it has no column {name!r}. With the separator {self.separator!r}, its first row is {list(self.cells)}"
            )
        column = self.cells.pop(name)
        self.refuse(column, column == "", "is no id")
        self.refuse(column, column == name, "repeats the header")
        return column

    def features(self, parser: Any) -> dict[str, Tensor]:
        """What `parser` makes of the remaining columns: a tensor for each name, with a row for each of the table's."""
        frame = pd.DataFrame(index=range(len(self)))
        if len(self.cells.columns):  # pandas infers the types that it would for a clean file
            with io.BytesIO() as clean:
                self.cells.to_csv(clean, index=False, quoting=csv.QUOTE_ALL)
                clean.seek(0)
                frame = pd.read_csv(clean, low_memory=False)
        tensors = {}
        for name, values in (self._numbers(frame) if type(parser) is DefaultDataParser else parser(frame)).items():
            tensor = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
            if len(self) == 1 and tensor.shape[:1] != (1,):  # parsers that follow DGL's guide squeeze their columns
                tensor = tensor[None]
            if tensor.shape[:1] != (len(self),):
                raise ValueError(f"the parser's {name!r} has the shape {tuple(tensor.shape)}, for {len(self)} rows")
            tensors[name] = tensor.float() if tensor.dtype == torch.float64 else tensor
        return tensors

    def _numbers(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Parses the columns as the default parser does: every cell is a number or a boolean, or a list of those."""
        arrays = {}
        for name, column in self.cells.items():
            if name.startswith("Unnamed: "):
                dgl_warning("Unnamed column is found. Ignored...")
                continue
            self.refuse(column, column == "", "is no number. For a value that is missing, write nan")
            array = frame[name].to_numpy()
            arrays[name] = array if array.dtype.kind in "bif" else self._lists(column, frame[name].isna().to_numpy())
        return arrays

    def _lists(self, column: pd.Series, is_nan: np.ndarray) -> np.ndarray:
        """The values of a column that pandas left as text."""
        doubtful = GROUPED if self.separator == "," else _WITH_COMMA
        if (column.str.fullmatch(f"{doubtful}|{_NUMBER.pattern}") | is_nan).all():
            cause = "may be one number or a list. Write a number as 1234.5, and a list as [1, 2]"
            self.refuse(column, column.str.contains(","), cause)
        rows: list[Any] = [_literal(text) for text in column]
        is_bad = np.array([row is None for row in rows], bool)
        # NA and TRUE are fine among numbers and booleans, so another cell is likelier to be at fault.
        for blamed in (is_bad & ~is_nan & ~column.str.fullmatch("(?i)true|false").to_numpy(bool), is_bad):
            self.refuse(column, blamed, "is neither a number nor a list of numbers. Other values need a parser")
        shapes = [row.shape for row in rows]
        if len(set(shapes)) > 1:
            cause = f"has another number of values than the first row's {column.iloc[0]!r}"
            self.refuse(column, np.array([shape != shapes[0] for shape in shapes]), cause)
        return np.array(rows)


def _literal(text: str) -> np.ndarray | None:
    """The number or the list that a cell spells in Python, if any. Spreadsheets write (5) for -5, so that is none."""
    try:
        text, nans = _NAN.subn("None", _INFINITY.sub("1e999", text))
        value = np.array(ast.literal_eval(text), float if nans else None)
    except (SyntaxError, TypeError, ValueError):
        return None
    return value if value.dtype.kind in "bif" and (value.ndim or not text.startswith("(")) else None
