"""Keys and values from a text file, by the rules of TensorFlow's TextFileInitializer."""

from __future__ import annotations

import codecs
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from tensortable._arguments import bad_argument, checked_choice, checked_integer
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.words import rows_equal, take_rows
from tensortable_core.names import is_encodable
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings

TextColumn: TypeAlias = int | Literal["whole_line", "line_number"]

# Stricter than Python's int() and float(), which take "1_000".
_INTEGER = re.compile(rb"\s*[+-]?[0-9]{1,400}\s*")
_FINITE = re.compile(rb"\s*[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_NOT_FINITE = re.compile(rb"\s*[+-]?(inf|infinity|nan)\s*", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b\x08"
# UTF-32 first, as its little-endian mark starts with UTF-16's.
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


@dataclass(frozen=True)
class TextFile:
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
        """The keys and their values."""
        field = spec.fields[0]
        if spec.is_record or field.shape or field.dtype is DType.BOOL:
            raise InvalidArgumentError(
                f"a text file gives one number or string for each key, and this is a {spec}",
                Reason.BAD_ARGUMENT,
            )
        lines = self._lines()
        keys = self._column(lines, self.key_column, spec.key_dtype, "key")
        values = self._column(lines, self.value_column, field.dtype, "value")
        self._check_repeats(lines, keys, values)
        return keys, values

    def _lines(self) -> list[bytes]:
        data = self._as_utf8(self._bytes())
        if b"\n" not in data and b"\r" in data.rstrip(b"\r"):
            raise self._error("its lines end in CR alone; save it with LF or CRLF line ends")
        lines = data.replace(b"\r\n", b"\n").removesuffix(b"\r").rstrip(b"\n").split(b"\n")
        if lines == [b""]:
            raise self._error("it is empty")
        if self.vocab_size is not None:
            if len(lines) < self.vocab_size:
                raise self._error(f"it has {len(lines):,} lines; vocab_size is {self.vocab_size:,}")
            del lines[self.vocab_size :]
        if b"" in lines:
            raise self._error("the line is blank", lines.index(b""))
        return lines

    def _bytes(self) -> bytes:
        try:
            data = Path(self.path).read_bytes()
        except (OSError, ValueError) as error:
            raise self._error(f"cannot read it: {getattr(error, 'strerror', error)}") from None
        if data.startswith(_GZIP_MAGIC):
            raise self._error("it is compressed with gzip; unpack it first")
        return data

    def _as_utf8(self, data: bytes) -> bytes:
        for marks, encoding in _WIDE_ENCODINGS:
            # A token of raw bytes may start like a mark, but then the line ends are not wide.
            if data.startswith(marks) and (b"\0" in data or b"\n" not in data):
                try:
                    return data.decode(encoding).encode()
                except UnicodeDecodeError:
                    continue
        if (
            data.count(b"\n\0") == data.count(b"\n") > 0
            or data.count(b"\0\n") == data.count(b"\n") > 1
        ):
            raise self._error("it looks like damaged or unmarked UTF-16; save it as UTF-8")
        return data.removeprefix(codecs.BOM_UTF8)

    def _column(self, lines: list[bytes], column: TextColumn, dtype: DType, what: str) -> Array:
        if column == "line_number":
            if not dtype.is_integer:
                raise self._error(f"a line number cannot be a {what} of {dtype}")
            first = int(self.offset)
            return self._fitted(list(range(first, first + len(lines))), dtype, what)
        cells = lines if column == "whole_line" else self._cells(lines, int(column))
        if dtype.is_string:
            strings = Strings.from_bytes(dtype, cells)
            if dtype is DType.STR and (line := strings.first_invalid_utf8()) is not None:
                problem = "is not UTF-8; save the file as UTF-8, or use the dtype bytes"
                raise self._error(f"the {what} {quoted(cells[line])} {problem}", line)
            return strings
        for line, cell in enumerate(cells):
            if not (_INTEGER if dtype.is_integer else _FINITE).fullmatch(cell) and not (
                dtype.is_float and _NOT_FINITE.fullmatch(cell)
            ):
                raise self._error(f"the {what} {_shown(cell)} is not a number of {dtype}", line)
        if dtype.is_integer:
            return self._fitted(list(map(int, cells)), dtype, what)
        with np.errstate(over="ignore"):
            numbers = np.array(list(map(float, cells))).astype(dtype.numpy)
        for line in (abs(numbers) == math.inf).nonzero()[0].tolist():
            if _FINITE.fullmatch(cells[line]):
                raise self._error(
                    f"the {what} {_shown(cells[line])} is too large for {dtype}", line
                )
        return numbers

    def _cells(self, lines: list[bytes], column: int) -> list[bytes]:
        delimiter, cells = self.delimiter.encode(), []
        for line, text in enumerate(lines):
            parts = text.split(delimiter)
            if len(parts) <= column:
                raise self._error(
                    f"column {column} (counting from 0) is wanted, but the delimiter "
                    f"{quoted(self.delimiter)} splits {_shown(text)} into {len(parts)}",
                    line,
                )
            cells.append(parts[column])
        return cells

    def _fitted(self, numbers: list[int], dtype: DType, what: str) -> Array:
        limits = np.iinfo(dtype.numpy)
        for extreme in (min(numbers), max(numbers)):
            if not limits.min <= extreme <= limits.max:
                problem = f"the {what} {quoted(extreme)} does not fit in {dtype}"
                raise self._error(problem, numbers.index(extreme))
        return np.array(numbers, dtype.numpy)

    def _check_repeats(self, lines: list[bytes], keys: Array, values: Array) -> None:
        """The server would refuse these too, but it cannot name the lines."""
        last = KeyBatch(keys, np.uint64(0)).last_occurrences()
        if last is not None and not (agree := rows_equal(values, take_rows(values, last))).all():
            line = int(agree.argmin())
            raise FailedPreconditionError(
                f"{self._name}, lines {line + 1} and {last[line] + 1}: the key of "
                f"{_shown(lines[line])} is repeated with another value",
                Reason.CONFLICTING_VALUES,
            )

    @property
    def _name(self) -> str:
        return f"the file {quoted(os.fspath(self.path), 300)}"

    def _error(self, problem: str, line: int | None = None) -> InvalidArgumentError:
        where = self._name if line is None else f"{self._name}, line {line + 1}"
        return InvalidArgumentError(f"{where}: {problem}", Reason.BAD_FILE)


def _shown(text: bytes) -> str:
    return quoted(text.decode(errors="replace"))
