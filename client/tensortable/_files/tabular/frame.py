"""The interface that every source of columns provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tensortable._arrays.arrow_arrays import ArrowArray, ArrowType
from tensortable._files.layout import Layout
from tensortable._files.origin import Origin
from tensortable._files.rows import GuessedHeader
from tensortable_core.arrays import Shape
from tensortable_core.column_types import ColumnType
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.fields import Field
from tensortable_core.limits import KIB, MAX_RECORD_FIELDS, MIB, PART_BYTES

MAX_BATCH_ROWS = 1 << 16
# Each column of a text file has its dtype worked out, which costs about as much as 1,000 cells.
MAX_TEXT_COLUMNS = 4 * MAX_RECORD_FIELDS
# A float64 holds every integer up to this one.
EXACT_IN_FLOAT64 = 1 << 53
# The names that nothing but a column of keys has. A saved key is "_key" if a field is "key".
KEY_NAME = re.compile(r"(?i:_*key|id|uid|uuid|sku|\w+_id)|[a-z]+(Id|ID)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Choice:
    """A column that is to be read, and what the user said about it."""

    index: int
    name: str
    is_key: bool = False
    dtype: DType | None = None
    fill: Any = None
    # Whether it is to be part of a vector, which text cannot be.
    is_stacked: bool = False
    # The whole type that it is to have, if the user or the table that it goes into says so.
    target: Field | None = None
    is_event_time: bool = False

    def __str__(self) -> str:
        return f"the {'key ' * self.is_key}column {quoted(self.name)}"

    @property
    def null_dtype(self) -> DType:
        """The dtype of the column if it has only nulls."""
        if isinstance(self.fill, str | bytes):
            return self.dtype or (DType.STR if isinstance(self.fill, str) else DType.BYTES)
        own = dtype_from_numpy(np.asarray(self.fill).dtype) if np.isscalar(self.fill) else None
        return self.dtype or own or DType.INT64

    def takes_nan_as_null(self, largest: int) -> bool:
        """Says whether NaN among integers is a gap, and not a reason to make them floats."""
        if self.dtype:
            return self.dtype.is_integer
        return self.fill is not None or largest > EXACT_IN_FLOAT64

    def omission(self, origin: Origin) -> str:
        option = origin.option("key_column" if self.is_key else "value_columns")
        return f"choose other columns with {option}"

    def dtype_option(self, origin: Origin, dtype: str) -> str:
        if self.is_key:
            return origin.option("key_dtype", dtype)
        return self.option(origin, "value_dtype", dtype)

    def option(self, origin: Origin, name: str, value: object) -> str:
        """Spells an option that applies to this column alone."""
        given = quoted(f"{self.name}={value}") if origin.has_flags else {self.name: value}
        return origin.option(name, given)


@dataclass(frozen=True)
class Content:
    """What a column holds."""

    dtype: DType
    shape: Shape = ()
    # Set where numbers in text need more than parsing. Any other mark separates thousands.
    decimal_mark: str | None = None
    is_uuid: bool = False
    # Set if its values are not tensors of a dtype. The dtype and the shape then mean nothing.
    type: ColumnType | None = None
    # The type to fall back on, if some rows turn out not to fit the dtype and the shape.
    wider: ColumnType | None = field(default=None, compare=False)
    # Whether it is known to have a null, before any row is converted.
    has_nulls: bool = field(default=False, compare=False)
    # Its type in the source, and whether the source's schema allows nulls.
    arrow_type: ArrowType = field(default=None, compare=False)
    is_nullable: bool = field(default=True, compare=False)


class Frame(ABC):
    """Named columns that lie in one or more parts, and are read in batches of Arrow arrays."""

    # False where the names are only the columns' numbers.
    is_named = True
    # How many of the first columns are the levels of a pandas index.
    index_levels = 0
    # A column of unnamed integers from a pandas index. It is no value unless it is asked for.
    row_labels: int | None = None
    # Why the first column may not be the key, if there is a reason.
    key_doubt: str | None = None
    # Whether it is CSV or TSV, which has no other way to write a null than an empty cell.
    has_cells = False
    # Whether its columns' types come from reading text.
    is_text = False
    # Set if `save` wrote it.
    layout: Layout | None = None
    # Whether it is complete even with no rows.
    states_its_dtypes = False
    guessed_header: GuessedHeader | None = None
    # Whether it is only a schema, so that no row can show which types it needs.
    is_empty = False

    def __init__(self, origin: Origin, names: list[str], paths: Iterable[str] = ("",)) -> None:
        """`paths` are those of the parts within their folder. A single file's is ""."""
        self.origin, self.names = origin, list(names)
        # The contents that are known without reading any row, by column.
        self.stated: dict[int, Content] = {}
        self._first_rows = dict.fromkeys(paths, -1)
        self._partitions: dict[int, dict[str, Any]] = {}
        for name, values in _partitions(self._first_rows).items():
            if name not in names:
                is_text = all(isinstance(value, str) for value in values.values())
                self.stated[len(self.names)] = Content(DType.STR if is_text else DType.INT64)
                self._partitions[len(self.names)] = values
                self.names.append(name)

    def contents(self, choices: Sequence[Choice]) -> list[Content]:
        """Says what each column holds, which may take a pass over the rows."""
        unstated = [choice for choice in choices if choice.index not in self.stated]
        found = iter(self.find_contents(unstated) if unstated else ())
        return [self.stated.get(choice.index) or next(found) for choice in choices]

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        """Does the work of `contents`, in a frame that has columns that are not stated."""
        raise NotImplementedError

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        """Yields an array for each column, from the first row on. No batch is empty."""
        stored = [choice for choice in choices if choice.index not in self._partitions]
        row = 0
        for path in self._first_rows:
            self._first_rows[path] = row
            for arrays in self.read_part(path, stored or [Choice(0, self.names[0])]):
                if count := len(arrays[0]):
                    row, rest = row + count, iter(arrays)
                    yield [
                        pa.repeat(self._partitions[each.index].get(path), count)
                        if each.index in self._partitions
                        else next(rest)
                        for each in choices
                    ]

    @abstractmethod
    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]: ...

    def place(self, row: int) -> str:
        """Says where a row lies that has been read, such as "line 7"."""
        path, row = self.locate(row)
        return self.place_in_part(path, row) + (f" of {quoted(path, 200)}" if path else "")

    def locate(self, row: int) -> tuple[str, int]:
        """Returns the part of a row that has been read, and its position there."""
        starts = reversed(self._first_rows.items())
        return next((path, row - first) for path, first in starts if 0 <= first <= row)

    def place_in_part(self, path: str, row: int) -> str:
        return f"row {row + 1}"

    def error(self, problem: str, row: int | None = None) -> InvalidArgumentError:
        return self.origin.error(problem, None if row is None else self.place(row))


def _partitions(paths: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Finds the columns that folders such as "country=NO" add, with their values by path."""
    found: dict[str, dict[str, Any]] = {}
    for path in paths:
        for folder in path.split("/")[:-1]:
            name, equals, value = map(unquote, folder.partition("="))
            if equals and name:
                found.setdefault(name, {}).update({} if value == _NULL_PARTITION else {path: value})
    for name, texts in found.items():
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", text) for text in texts.values()):
            found[name] = {path: int(text) for path, text in texts.items()}
    return found


def integer_dtype(least: int, most: int) -> DType | None:
    """Returns the 64-bit dtype that holds a range, if one does."""
    if least >= -(1 << 63) and most < 1 << 63:
        return DType.INT64
    return DType.UINT64 if least >= 0 and most < 1 << 64 else None


def are_numbered(names: list[str]) -> bool:
    """Says whether these are the names that pandas gives to the columns of a matrix."""
    return names == [str(number) for number in range(len(names))]


def rows_per_batch(nbytes: int, rows: int, columns: int) -> int:
    """Chooses few enough rows to stay in the cache, and enough to outweigh each column's cost."""
    wanted = min(max(3 * PART_BYTES, 64 * KIB * columns), 32 * MIB)
    return max(1, min(MAX_BATCH_ROWS, wanted * rows // max(nbytes, 1)))


def text_per_batch(size: int, rows: int, columns: int) -> int:
    """Chooses the characters in a batch, from a sample of `rows` that has `size` characters."""
    return rows_per_batch(max(size, 8 * rows * columns), rows, columns) * (size // rows + 1)
