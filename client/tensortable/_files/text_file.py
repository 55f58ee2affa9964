"""Reads keys and values from a text file, by the rules of TensorFlow's TextFileInitializer."""

import os
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from tensortable._arguments import checked_choice, checked_integer
from tensortable._files.numerals import fitted, parse_numbers
from tensortable._files.source import Source
from tensortable._files.text import read_lines, shown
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
        keys = self._column(source, lines, self.key_column, spec.key_dtype, "key")
        values = self._column(source, lines, self.value_column, field.dtype, "value")
        _check_repeats(source, lines, keys, values)
        return keys, values

    def _column(
        self, source: Source, lines: list[bytes], column: TextColumn, dtype: DType, what: str
    ) -> Array:
        def error(problem: str, row: int) -> Exception:
            return source.error(f"the {what} {problem}", row + 1)

        if column == "line_number":
            if not dtype.is_integer:
                raise source.error(f"a line number cannot be a {what} of {dtype}")
            first = int(self.offset)
            return fitted(range(first, first + len(lines)), dtype, error)
        cells = lines if column == "whole_line" else self._cells(source, lines, int(column))
        if not dtype.is_string:
            return parse_numbers(cells, dtype, error)
        strings = Strings.from_bytes(dtype, cells)
        if dtype is DType.STR and (row := strings.first_invalid_utf8()) is not None:
            problem = "is not UTF-8; save the file as UTF-8, or use the dtype bytes"
            raise error(f"{quoted(cells[row])} {problem}", row)
        return strings

    def _cells(self, source: Source, lines: list[bytes], column: int) -> list[bytes]:
        delimiter, cells = self.delimiter.encode(), []
        for line, text in enumerate(lines, 1):
            parts = text.split(delimiter)
            if len(parts) <= column:
                raise source.error(
                    f"column {column} (counting from 0) is wanted, but the delimiter "
                    f"{quoted(self.delimiter)} splits {shown(text)} into {len(parts)}",
                    line,
                )
            cells.append(parts[column])
        return cells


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
