"""JSON Lines. Python parses it, as Arrow rounds large integers and turns text into times."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from tensortable._files.arrow_arrays import ArrowArray, arrow_type
from tensortable._files.options import Options
from tensortable._files.source import Source
from tensortable._files.tabular.arrow_types import dtype_of_fill
from tensortable._files.tabular.frame import EXACT_IN_FLOAT64, Choice, Content, Frame
from tensortable._files.tabular.records import Dialect, whole_records
from tensortable._files.text import text_blocks
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.limits import MAX_RANK, MAX_RECORD_FIELDS
from tensortable_core.names import is_encodable

_LINES = Dialect(",", has_quotes=False)
_LONG_EXPONENT = re.compile(rb"[eE]\+?[0-9]{3}")
_NOUNS = {bool: "true or false", int: "a number", float: "a number", str: "text", dict: "an object"}


@dataclass
class _Found:
    """What one column has held so far."""

    shape: tuple[int, ...] | None = None
    # The first line with each type of element.
    lines: dict[type, int] = field(default_factory=dict)
    least: int = 0
    most: int = 0
    # The first row of another shape: its line, and what it has.
    uneven: tuple[int, str] | None = None

    def add(self, value: Any, line: int) -> None:
        if self.shape == () and type(value) in self.lines:
            if type(value) is int and not self.least <= value <= self.most:
                self.least, self.most = min(self.least, value), max(self.most, value)
            return
        level, shape = [value], list[int]()
        while list in (types := set(map(type, level)) - {type(None)}):
            level = [item for item in level if item is not None]
            if len(types) > 1 or len(set(map(len, level))) > 1 or len(shape) == MAX_RANK:
                self.uneven = self.uneven or (line, "lists that are not of one shape")
                return
            shape.append(len(level[0]))
            level = list(chain.from_iterable(level))
        if self.shape is None:
            self.shape = tuple(shape)
        elif self.shape != tuple(shape) and not self.uneven:
            self.uneven = (line, f"the shape {tuple(shape)}, where earlier rows have {self.shape}")
        for kind in types:
            self.lines.setdefault(kind, line)
        if int in types:
            integers = [item for item in level if type(item) is int]
            self.least, self.most = min(self.least, *integers), max(self.most, *integers)

    def natural_dtype(self) -> DType | None:
        """None unless one dtype holds every element as it is."""
        types = set(self.lines)
        if types == {int} and self.least >= -(1 << 63) and self.most < 1 << 63:
            return DType.INT64
        if types == {int}:
            return DType.UINT64 if self.least >= 0 and self.most < 1 << 64 else None
        if types in ({float}, {int, float}):
            return DType.FLOAT64 if max(self.most, -self.least) <= EXACT_IN_FLOAT64 else None
        return DType.STR if types == {str} else DType.BOOL if types == {bool} else None


class JsonLinesFrame(Frame):
    def __init__(self, source: Source, options: Options) -> None:
        self.origin, self._source, self._encoding = source, source, options.encoding
        self._found: dict[str, _Found] = {}
        for line, row in chain.from_iterable(self._runs()):
            for name, value in row.items():
                found = self._found.get(name) or self._new_column(name, line)
                if value is not None:
                    found.add(value, line)
        if not self._found:
            raise source.error("it is empty")
        self.names = list(self._found)

    def _new_column(self, name: str, line: int) -> _Found:
        if len(self._found) > 4 * MAX_RECORD_FIELDS:
            raise self.origin.error("its objects have too many different names for columns", line)
        if not is_encodable(name):
            raise self.origin.error(f"the name {quoted(name)} has half of a surrogate pair", line)
        return self._found.setdefault(name, _Found())

    def contents(self, choices: Sequence[Choice]) -> list[Content]:
        return [self._content(choice, self._found[self.names[choice.index]]) for choice in choices]

    def _content(self, choice: Choice, found: _Found) -> Content:
        origin, shape = self.origin, found.shape or ()
        option = origin.option("key_column" if choice.is_key else "value_columns")
        omit = f"choose the columns with {option}"
        if found.uneven:
            raise origin.error(
                f"{choice} has {found.uneven[1]}; pad them, or {omit}", found.uneven[0]
            )
        if dict in found.lines:
            problem = f"{choice} has an object, which a table cannot hold; {omit}"
            raise origin.error(problem, found.lines[dict])
        if dtype := found.natural_dtype():
            return Content(dtype, shape)
        if not found.lines:
            return Content(choice.dtype or dtype_of_fill(choice.fill), shape)
        if choice.dtype:
            return Content(DType.STR, shape)
        first, last = min(found.lines, key=found.lines.__getitem__), list(found.lines)[-1]
        if others := [kind for kind in found.lines if _NOUNS[kind] != _NOUNS[first]]:
            last = others[0]
            problem = f"{_NOUNS[last]}, where line {found.lines[first]} has {_NOUNS[first]}"
        else:
            problem = f"{quoted(max(found.least, found.most, key=abs))}, and no one dtype holds all"
        raise origin.error(
            f"{choice} has {problem}; correct the file, or give a dtype, such as "
            f"{choice.dtype_option(origin, 'str')}",
            found.lines[last],
        )

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        for run in self._runs():
            yield [self._array(self.names[choice.index], choice, run) for choice in choices]

    def _array(
        self, name: str, choice: Choice, run: list[tuple[int, dict[str, Any]]]
    ) -> ArrowArray:
        found, values = self._found[name], [row.get(name) for _, row in run]
        dtype = found.natural_dtype()
        kind = arrow_type(dtype or DType.STR)
        for _ in found.shape or ():
            kind = pa.list_(kind)
        try:
            return pa.array(values if dtype else _as_text(values), kind)
        except UnicodeError as error:
            text = getattr(error, "object", "")
            line = next((line for line, row in run if text in _leaves(row.get(name))), None)
            raise self.origin.error(f"{choice} has half of a surrogate pair", line) from None

    def place(self, row: int) -> str:
        for run in self._runs():
            if row < len(run):
                return f"line {run[row][0]}"
            row -= len(run)
        return "its end"

    def _runs(self) -> Iterator[list[tuple[int, dict[str, Any]]]]:
        blocks = text_blocks(self._source, self._encoding)
        for first, text in whole_records(blocks, _LINES, self.origin):
            lines = enumerate(text.splitlines(), first)
            decoder = _CAREFUL if _LONG_EXPONENT.search(text) else _QUICK
            yield [
                (number, self._parse(decoder, line, number))
                for number, line in lines
                if line.strip()
            ]

    def _parse(self, decoder: json.JSONDecoder, line: bytes, number: int) -> dict[str, Any]:
        try:
            row = decoder.decode(line.decode())
        except (ValueError, RecursionError) as error:
            cause = error
            if isinstance(error, json.JSONDecodeError):
                cause = ValueError(f"{error.msg.removesuffix(' at')} at character {error.colno}")
            problem = f"{quoted(line.decode(), 40)} is not one JSON object on one line: {cause}"
            raise self.origin.error(problem, number) from None
        if not isinstance(row, dict):
            problem = f"{quoted(line.decode(), 40)} is not an object, as each line must be"
            raise self.origin.error(problem, number)
        return row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError("it has a name twice")
    return row


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{quoted(text)} is too large for a float")
    return number


_QUICK = json.JSONDecoder(object_pairs_hook=_object)
_CAREFUL = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite)


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _leaves(value: Any) -> list[Any]:
    return (
        [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list) else [value]
    )
