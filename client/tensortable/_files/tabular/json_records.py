"""Reads JSON Lines, or a JSON list of objects.

pyarrow parses the blocks that fit the types found so far. The standard library parses the
others, because pyarrow's own choice of types rounds integers and takes some text for times.
"""

import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.json import ParseOptions, ReadOptions, read_json

from tensortable._arrays.arrow_arrays import ArrowArray, ArrowType, arrow_type
from tensortable._files import json_documents
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.tabular import frame
from tensortable._files.tabular.frame import EXACT_IN_FLOAT64, Choice, Content, Frame, integer_dtype
from tensortable._files.text import text_blocks
from tensortable_core.arrays import Shape
from tensortable_core.column_types import ColumnType, List, Plain
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.limits import KIB, MAX_RANK
from tensortable_core.names import is_encodable

_SAMPLE_BYTES = 64 * KIB
_UNEVEN = "lists that are not of one shape"
_NOUNS = {bool: "true or false", str: "text"}


class _NaN(float):
    """JSON's NaN. It has a type of its own, because among integers it may be a gap."""


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{quoted(text)} is too large for a float")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=json_documents.without_repeats,
    parse_float=_finite,
    parse_constant=lambda text: _NaN(text) if text == "NaN" else float(text),
)


class _File:
    """One file of records. The entries of a list are read as its lines."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.source, self._encoding = source, encoding
        self.unit = "entry" if json_documents.is_list_of_objects(source, encoding) else "line"

    @cached_property
    def _entries(self) -> bytes:
        entries = json_documents.read_document(self.source, self._encoding, _DECODER)
        return "\n".join(map(json.dumps, entries)).encode()

    def blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Yields blocks of whole lines, each after the number of its first line."""
        if self.unit == "line":
            yield from text_blocks(self.source, self._encoding, size)
            return
        file, line = io.BytesIO(self._entries), 1
        while lines := file.readlines(size):
            yield line, b"".join(lines)
            line += len(lines)

    def objects(self, first: int, block: bytes) -> dict[str, dict[str, Any]]:
        """Parses a block into its objects, by their places, such as "line 7"."""
        objects, what = {}, "one JSON object on one line"
        for line, text in enumerate(block.splitlines(), first):
            if len(text) > json_documents.MAX_BRACKETS:
                json_documents.check_counts(self.source, text, line)
            if text.strip():
                value = json_documents.parse(self.source, text.decode(), line, _DECODER, what)
                objects[place := f"{self.unit} {line}"] = value
                if not isinstance(value, dict):
                    problem = f"{quoted(value, 40)} is not an object, as each {self.unit} must be"
                    raise self.source.error(problem, place)
        return objects

    def records(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Reads the file again, to give each object after its place."""
        return (each for run in self.blocks(_SAMPLE_BYTES) for each in self.objects(*run).items())


@dataclass
class _Column:
    """What one name has held so far."""

    shape: Shape | None = None
    # The types of its elements, in the order that they appear.
    kinds: dict[type, None] = field(default_factory=dict)
    least: int = 0
    most: int = 0
    # What it has that no dtype can hold.
    fault: str | None = None

    def add(self, values: list[Any]) -> None:
        if self.shape is None and (value := _first(values)) is not None:
            self.shape = ()
            while isinstance(value, list) and len(self.shape) <= MAX_RANK:
                self.shape, value = (*self.shape, len(value)), _first(value)
        for _ in self.shape or ():
            if set(map(type, values)) - {list, NoneType}:
                self.fault = _UNEVEN
            values = list(chain.from_iterable(each for each in values if type(each) is list))
        self.kinds |= dict.fromkeys(type(each) for each in values if each is not None)
        integers = [each for each in values if type(each) is int]
        self.least, self.most = min([self.least, *integers]), max([self.most, *integers])
        if list in self.kinds:
            self.fault = _UNEVEN
        elif not is_encodable("".join(each for each in values if type(each) is str)):
            self.fault = "half of a surrogate pair"

    def dtype(self, choice: Choice | None = None) -> DType | None:
        """Returns the dtype that holds every element as it is. With no choice, NaN is a gap."""
        kinds, largest = set(self.kinds), max(self.most, -self.least)
        has_gaps = kinds == {int, _NaN} and (not choice or choice.takes_nan_as_null(largest))
        if kinds == {int} or has_gaps:
            return integer_dtype(self.least, self.most)
        if kinds and kinds <= {int, float, _NaN}:
            return DType.FLOAT64 if largest <= EXACT_IN_FLOAT64 else None
        return DType.STR if kinds == {str} else DType.BOOL if kinds == {bool} else None

    def problem(self, choice: Choice, origin: Origin) -> str | None:
        """Says what keeps the column from loading as it is chosen, if anything does."""
        if dict in self.kinds:
            return f"an object, which loads only from Parquet or Arrow; {choice.omission(origin)}"
        if self.fault or not self.kinds or choice.dtype or self.dtype(choice):
            return self.fault
        advice = f"correct the file, or give a dtype, such as {choice.dtype_option(origin, 'str')}"
        first, *others = dict.fromkeys(_NOUNS.get(kind, "a number") for kind in self.kinds)
        if others:
            return f"{others[0]}, where it first has {first}; {advice}"
        large = quoted(max(self.least, self.most, key=abs))
        return f"{large} and other numbers, and no one dtype holds all; {advice}"

    def arrow_type(self, dtype: DType) -> ArrowType:
        return arrow_type(dtype, (0,) * len(self.shape or ()))


class JsonFrame(Frame):
    """The columns of JSON records.

    With `is_sampled`, the first records decide the names and dtypes, and `batches` raises if later
    ones need others. Otherwise a pass over all the records decides them.
    """

    is_text = True

    def __init__(
        self, origin: Source, parts: dict[str, Source], options: Options, is_sampled: bool
    ) -> None:
        self._files = {path: _File(part, options.encoding) for path, part in parts.items()}
        self._columns: dict[str, _Column] = {}
        first, self._size = next(iter(self._files.values())), _SAMPLE_BYTES
        for line, block in islice(first.blocks(self._size), 1):
            rows = self._survey(first, line, block)
            self._size = frame.text_per_batch(len(block), len(rows) or 1, len(self._columns))
        for file in () if is_sampled else self._files.values():
            for line, block in file.blocks(self._size):
                if self._parse_with_arrow(block, list(self._columns), "error") is None:
                    self._survey(file, line, block)
        if not self._columns:
            raise origin.error("it is empty, or its objects are")
        super().__init__(origin, list(self._columns), parts)
        self._width, self._found = len(self._columns), list[tuple[Choice, Content]]()

    def _survey(self, file: _File, line: int, block: bytes) -> list[dict[str, Any]]:
        """Parses a block with the standard library, and adds its values to the columns."""
        rows, by_name = list(file.objects(line, block).values()), defaultdict(list)
        for row in rows:
            for name, value in row.items():
                by_name[name].append(value)
        if len(by_name.keys() | self._columns.keys()) > (most := frame.MAX_TEXT_COLUMNS):
            raise file.source.error(f"its objects have more than {most:,} different names")
        for name, values in by_name.items():
            if not is_encodable(name):
                raise file.source.error(f"the name {quoted(name)} has half of a surrogate pair")
            self._columns.setdefault(name, _Column()).add(values)
        return rows

    def _parse_with_arrow(self, block: bytes, names: list[str], others: str) -> Any:
        """Returns arrays by name, or None unless the block is one object a line, of known types."""
        if not block.startswith(b"{") or len(block) > 2 * self._size + json_documents.MAX_BRACKETS:
            return None
        types = {}
        for name in names:
            column = self._columns[name]
            if not (dtype := column.dtype()) and (column.kinds or column.shape):
                return None
            types[name] = column.arrow_type(dtype) if dtype else pa.null()
        reading = ReadOptions(use_threads=False, block_size=len(block) + 1)
        parsing = ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior=others)
        try:
            table = read_json(pa.BufferReader(block), reading, parsing)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        if len(table) != block.count(b"\n") + (not block.endswith(b"\n")):
            return None
        arrays = dict(zip(types, table.combine_chunks().to_batches()[0].columns, strict=True))
        for name in types:
            column, numbers = self._columns[name], arrays[name]
            for _ in column.shape or ():
                numbers = numbers.values
            if column.kinds.keys() & {int, float, _NaN}:
                least, most = (each or 0 for each in pc.min_max(numbers).as_py().values())
                if pa.types.is_integer(numbers.type):
                    column.least, column.most = min(column.least, least), max(column.most, most)
                elif max(-least, most) >= EXACT_IN_FLOAT64:
                    return None  # It may be an integer that was rounded.
        return arrays

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        self._found = [(choice, self._content(choice)) for choice in choices]
        return [content for _, content in self._found]

    def _content(self, choice: Choice) -> Content:
        """Decides a column, or reads the records again to refuse the first that does not fit."""
        column = self._columns[name := self.names[choice.index]]
        if whole_problem := column.problem(choice, self.origin):
            so_far = _Column()
            for file in self._files.values():
                for place, row in file.records():
                    so_far.add([row.get(name)])
                    if problem := so_far.problem(choice, self.origin):
                        raise file.source.error(f"{choice} has {problem}", place)
            raise self.error(f"{choice} has {whole_problem}")
        dtype = column.dtype(choice) or (DType.STR if column.kinds else choice.null_dtype)
        ragged: ColumnType = Plain(choice.dtype or dtype)
        for _ in column.shape or ():
            ragged = List(ragged)
        return Content(dtype, column.shape or (), wider=ragged if column.shape else None)

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        file, names = self._files[path], [self.names[choice.index] for choice in choices]
        is_all = len(set(names)) == self._width
        for line, block in file.blocks(self._size):
            arrays = self._parse_with_arrow(block, names, "error" if is_all else "ignore")
            rows = [] if arrays else self._survey(file, line, block)
            has_new_names = is_all and len(self._columns) > self._width
            if has_new_names or any(self._content(each) != found for each, found in self._found):
                raise self.error("its later records need other columns or dtypes")
            pairs = zip(names, choices, strict=True)
            yield [arrays[name] if arrays else self._array(each, rows) for name, each in pairs]

    def _array(self, choice: Choice, rows: list[dict[str, Any]]) -> ArrowArray:
        """Converts a column's values. Those of mixed types become text, to be parsed again."""
        column = self._columns[name := self.names[choice.index]]
        values, dtype = [row.get(name) for row in rows], column.dtype(choice)
        kind, has_gaps = column.arrow_type(dtype or DType.STR), dtype and dtype.is_integer
        return pa.array(values if dtype else _as_text(values), kind, from_pandas=has_gaps)

    def place_in_part(self, path: str, row: int) -> str:
        return next(islice(self._files[path].records(), row, None), ("the end",))[0]


def _first(values: list[Any]) -> Any:
    return next((value for value in values if value is not None), None)


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None or isinstance(value, str) else json.dumps(value)
