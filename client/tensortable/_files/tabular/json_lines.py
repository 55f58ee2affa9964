"""JSON Lines. One pass decides the dtypes, and a second reads the rows."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from tensortable._files.arrow_arrays import ArrowArray, arrow_type
from tensortable._files.options import Options
from tensortable._files.source import Source
from tensortable._files.tabular.arrow_types import dtype_of_fill
from tensortable._files.tabular.frame import EXACT_IN_FLOAT64, Choice, Content, Frame
from tensortable._files.tabular.json_objects import Objects, parse_lines
from tensortable._files.tabular.records import Dialect, whole_records
from tensortable._files.text import text_blocks
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.limits import MAX_RANK, MAX_RECORD_FIELDS
from tensortable_core.names import is_encodable

_LINES = Dialect(",", has_quotes=False)
# Rows that are looked at together. If they have anything new, they are looked at one by one.
_GROUP_ROWS = 256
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

    def add_all(self, values: list[Any], lines: list[int]) -> None:
        if not self._add_if_usual(values):
            for value, line in zip(values, lines, strict=True):
                if value is not None:
                    self.add(value, line)

    def _add_if_usual(self, values: list[Any]) -> bool:
        """If they have the known shape and known types, no line needs to be noted."""
        level = [value for value in values if value is not None]
        for size in self.shape or ():
            if not (set(map(type, level)) <= {list} and set(map(len, level)) <= {size}):
                return False
            level = list(chain.from_iterable(level))
        types = set(map(type, level)) - {type(None)}
        if not types <= self.lines.keys():
            return False
        self._widen(level, types)
        return True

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
        self._widen(level, types)

    def _widen(self, level: list[Any], types: set[type]) -> None:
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
        for rows, lines in self._runs(is_checked=False):
            for start in range(0, len(rows), _GROUP_ROWS):
                group = slice(start, start + _GROUP_ROWS)
                self._survey(rows[group], lines[group])
        if not self._found:
            raise source.error("it is empty")
        self.names = list(self._found)

    def _survey(self, rows: list[dict[str, Any]], lines: list[int]) -> None:
        names = set[str]().union(*rows)
        # A pass for each name pays only if most rows have it.
        if names <= self._found.keys() and len(names) * len(rows) <= 4 * sum(map(len, rows)):
            for name in names:
                self._found[name].add_all(_column(rows, name), lines)
            return
        for row, line in zip(rows, lines, strict=True):
            for name, value in row.items():
                found = self._found.get(name) or self._new_column(name, line)
                if value is not None:
                    found.add(value, line)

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

    def _array(self, name: str, choice: Choice, run: Objects) -> ArrowArray:
        found, values = self._found[name], _column(run.rows, name)
        dtype = found.natural_dtype()
        kind = arrow_type(dtype or DType.STR)
        for _ in found.shape or ():
            kind = pa.list_(kind)
        try:
            return pa.array(values if dtype else _as_text(values), kind)
        except UnicodeError as error:
            text = getattr(error, "object", "")
            pairs = zip(run.lines, values, strict=True)
            line = next((line for line, value in pairs if text in _leaves(value)), None)
            raise self.origin.error(f"{choice} has half of a surrogate pair", line) from None

    def place(self, row: int) -> str:
        for run in self._runs():
            if row < len(run.lines):
                return f"line {run.lines[row]}"
            row -= len(run.lines)
        return "its end"

    def _runs(self, *, is_checked: bool = True) -> Iterator[Objects]:
        blocks = text_blocks(self._source, self._encoding)
        for first, text in whole_records(blocks, _LINES, self.origin):
            yield parse_lines(text, first, self.origin, is_checked=is_checked)


def _column(rows: list[dict[str, Any]], name: str) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _leaves(value: Any) -> list[Any]:
    return (
        [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list) else [value]
    )
