"""Reads keys and values from a text file, by the rules of TensorFlow's TextFileInitializer."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from tensortable._arguments import checked_choice, checked_integer
from tensortable._files.numerals import fitted, parse_numbers
from tensortable._files.source import Source
from tensortable._files.text import Lines, read_lines, shown
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.words import rows_equal, take_rows
from tensortable_core.names import is_encodable
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings

TextColumn: TypeAlias = int | Literal["whole_line", "line_number"]


@dataclass(frozen=True)
class TextFile:
    """The arguments of `initialize_from_file`."""

    path: str | os.PathLike[str]
    key_column: TextColumn
    value_column: TextColumn
    delimiter: str
    vocab_size: int | None
    offset: int

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise bad_argument("path", "a str or a Path", self.path)
        for what, column in (("key_column", self.key_column), ("value_column", self.value_column)):
            if isinstance(column, str):
                checked_choice(column, f"{what}, if not a number,", ("whole_line", "line_number"))
            else:
                checked_integer(column, what, least=0)
        delimiter = self.delimiter
        if not isinstance(delimiter, str) or len(delimiter) != 1 or not is_encodable(delimiter):
            raise bad_argument("delimiter", "one character", delimiter)
        if self.vocab_size is not None:
            checked_integer(self.vocab_size, "vocab_size", least=1)
        checked_integer(self.offset, "offset")

    def read(self, spec: Spec) -> tuple[Array, Array]:
        """Returns the keys and their values."""
        field = spec.fields[0]
        if spec.is_record or field.shape or field.dtype is DType.BOOL:
            raise InvalidArgumentError(
                f"a text file gives one number or string for each key, and this is a {spec}",
                Reason.BAD_ARGUMENT,
            )
        with Source.at(self.path) as source:
            source.takes_encoding = False
            every = (text for run in read_lines(source, None) for text in run.texts)
            lines = list(islice(every, self.vocab_size))
            source.check_unchanged()
        if not lines:
            raise source.error("it is empty")
        if self.vocab_size is not None and len(lines) < self.vocab_size:
            raise source.error(f"it has {len(lines):,} lines; vocab_size is {self.vocab_size:,}")
        if b"" in lines:
            raise source.error("the line is blank", lines.index(b"") + 1)
        numbered = Lines(source, lines, range(1, len(lines) + 1))
        keys = self._column(numbered, self.key_column, spec.key_dtype, "key")
        values = self._column(numbered, self.value_column, field.dtype, "value")
        _check_repeats(source, lines, keys, values)
        return keys, values

    def _column(self, lines: Lines, column: TextColumn, dtype: DType, what: str) -> Array:
        if column == "line_number":
            if not dtype.is_integer:
                raise lines.source.error(f"a line number cannot be a {what} of {dtype}")
            first = int(self.offset)
            return fitted(range(first, first + len(lines.texts)), dtype, what, lines.error)
        cells = lines.texts if column == "whole_line" else list(self._cells(lines, int(column)))
        if not dtype.is_string:
            return parse_numbers(cells, dtype, what, lines.error)
        strings = Strings.from_bytes(dtype, cells)
        if dtype is DType.STR and (row := strings.first_invalid_utf8()) is not None:
            problem = "is not UTF-8; save the file as UTF-8, or use the dtype bytes"
            raise lines.error(f"the {what} {quoted(cells[row])} {problem}", row)
        return strings

    def _cells(self, lines: Lines, column: int) -> Iterator[bytes]:
        delimiter = self.delimiter.encode()
        for row, text in enumerate(lines.texts):
            if len(parts := text.split(delimiter)) <= column:
                wanted = f"column {column} (counting from 0) is wanted"
                splits = f"{quoted(self.delimiter)} splits {shown(text)} into {len(parts)}"
                raise lines.error(f"{wanted}, but the delimiter {splits}", row)
            yield parts[column]


def _check_repeats(source: Source, lines: list[bytes], keys: Array, values: Array) -> None:
    """Refuses a key that has two values, as the server could not name their lines."""
    last = KeyBatch(keys, np.uint64(0)).last_occurrences()
    if last is not None and not (agree := rows_equal(values, take_rows(values, last))).all():
        line = int(agree.argmin())
        raise FailedPreconditionError(
            f"{source.label}, lines {line + 1} and {last[line] + 1}: the key of "
            f"{shown(lines[line])} is repeated with another value",
            Reason.CONFLICTING_VALUES,
        )
