"""Reads JSON Lines, or a JSON list of objects.

pyarrow parses the blocks that fit the types found so far. The standard library parses the
others, because pyarrow's own choice of types rounds integers and takes some text for times.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.json import ParseOptions, ReadOptions, read_json

from tensortable._files import json_documents
from tensortable._files.arrow_arrays import ArrowArray, ArrowType, arrow_type
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.tabular import frame
from tensortable._files.tabular.frame import EXACT_IN_FLOAT64, Choice, Content, Frame, integer_dtype
from tensortable._files.text import text_blocks, text_head
from tensortable_core.arrays import Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.limits import KIB, MAX_RANK
from tensortable_core.names import is_encodable

_SAMPLE_BYTES, _ENTRIES = 64 * KIB, 4096
# Objects by the number of their line, or of their entry in a list.
_Objects: TypeAlias = dict[int, dict[str, Any]]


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
    """One file of records."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.source, self._encoding = source, encoding
        self._is_list = bool(re.match(rb"\s*\[\s*\{", text_head(source, encoding)))
        self.unit = "entry" if self._is_list else "line"

    @cached_property
    def _entries(self) -> list[Any]:
        return list(json_documents.read_document(self.source, self._encoding, _DECODER))

    def runs(self, size: int) -> Iterator[tuple[bytes, Callable[[], _Objects]]]:
        """Yields blocks of lines, each with its parser. A list has entries and no text."""
        if self._is_list:
            for start in range(0, len(self._entries), _ENTRIES):
                entries = dict(enumerate(self._entries[start : start + _ENTRIES], start + 1))
                yield b"", partial(self._checked, entries)
            return
        for line, block in text_blocks(self.source, self._encoding, size):
            if len(block) > 2 * size:
                for number, text in enumerate(block.splitlines(), line):
                    json_documents.check_counts(self.source, text, number)
            yield block, partial(self._parse, block, line)

    def objects(self, size: int) -> Iterator[tuple[int, dict[str, Any]]]:
        return (each for _, parse in self.runs(size) for each in parse().items())

    def _parse(self, block: bytes, first: int) -> _Objects:
        lines = (each for each in enumerate(block.splitlines(), first) if each[1].strip())
        parse = partial(json_documents.parse, self.source, what="one JSON object on one line")
        return self._checked({line: parse(text.decode(), line, _DECODER) for line, text in lines})

    def _checked(self, values: dict[int, Any]) -> _Objects:
        for number, value in values.items():
            if not isinstance(value, dict):
                problem = f"{quoted(value, 40)} is not an object, as each {self.unit} must be"
                raise self.source.error(problem, f"{self.unit} {number}")
        return values


@dataclass
class _Column:
    """What one name has held so far."""

    shape: Shape | None = None
    # The types of its elements, in the order that they appear.
    kinds: dict[type, None] = field(default_factory=dict)
    least: int = 0
    most: int = 0

    def add(self, values: list[Any]) -> None:
        if self.shape is None and (value := _first(values)) is not None:
            self.shape = ()
            while isinstance(value, list) and len(self.shape) <= MAX_RANK:
                self.shape, value = (*self.shape, len(value)), _first(value)
        self.kinds |= dict.fromkeys(map(type, leaves := _leaves(values)))
        integers = [leaf for leaf in leaves if type(leaf) is int]
        self.least, self.most = min([self.least, *integers]), max([self.most, *integers])

    def dtype(self, choice: Choice | None = None) -> DType | None:
        """Returns the dtype that holds every element as it is. With no choice, NaN is a gap."""
        kinds, largest = set(self.kinds), max(self.most, -self.least)
        has_gaps = kinds == {int, _NaN} and (not choice or choice.takes_nan_as_null(largest))
        if kinds == {int} or has_gaps:
            return integer_dtype(self.least, self.most)
        if kinds and kinds <= {int, float, _NaN}:
            return DType.FLOAT64 if largest <= EXACT_IN_FLOAT64 else None
        return DType.STR if kinds == {str} else DType.BOOL if kinds == {bool} else None

    def arrow_type(self, dtype: DType) -> ArrowType:
        kind = arrow_type(dtype)
        for _ in self.shape or ():
            kind = pa.list_(kind)
        return kind


class JsonFrame(Frame):
    """The columns of JSON records.

    With `is_sampled`, the first records decide the names and dtypes, and `batches` raises if later
    ones need others. Otherwise a pass over all the records decides them.
    """

    def __init__(
        self, origin: Source, parts: dict[str, Source], options: Options, is_sampled: bool
    ) -> None:
        self._files = {path: _File(part, options.encoding) for path, part in parts.items()}
        self._columns: dict[str, _Column] = {}
        self._size = _SAMPLE_BYTES
        for block, parse in islice(next(iter(self._files.values())).runs(self._size), 1):
            self._survey(origin, objects := parse())
            self._size = frame.text_per_batch(len(block), len(objects) or 1, len(self._columns))
        for file in () if is_sampled else self._files.values():
            for block, parse in file.runs(self._size):
                if self._parse_with_arrow(block, list(self._columns), "error") is None:
                    self._survey(origin, parse())
        if not self._columns:
            raise origin.error("it is empty, or its objects are")
        super().__init__(origin, list(self._columns), parts)
        self._width, self._found = len(self._columns), list[tuple[Choice, Content]]()

    def _survey(self, origin: Origin, objects: _Objects) -> None:
        by_name = defaultdict(list)
        for row in objects.values():
            for name, value in row.items():
                by_name[name].append(value)
        if len(by_name.keys() | self._columns.keys()) > (most := frame.MAX_TEXT_COLUMNS):
            raise origin.error(f"its objects have more than {most:,} different names")
        for name, values in by_name.items():
            if not is_encodable(name):
                raise origin.error(f"the name {quoted(name)} has half of a surrogate pair")
            self._columns.setdefault(name, _Column()).add(values)

    def _parse_with_arrow(self, block: bytes, names: list[str], others: str) -> Any:
        """Returns arrays by name, or None unless the block is one object a line, of known types."""
        types = {}
        for name in names:
            column = self._columns[name]
            if not (dtype := column.dtype()) and (column.kinds or column.shape):
                return None
            types[name] = column.arrow_type(dtype) if dtype else pa.null()
        if not block.startswith(b"{"):
            return None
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
            column, elements = self._columns[name], arrays[name]
            for _ in column.shape or ():
                elements = elements.values
            if column.kinds.keys() & {int, float, _NaN}:
                least, most = (each or 0 for each in pc.min_max(elements).as_py().values())
                if pa.types.is_integer(elements.type):
                    column.add([least, most])
                elif max(-least, most) >= EXACT_IN_FLOAT64:
                    return None  # It may be an integer that was rounded.
        return arrays

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        self._found = [(choice, self._content(choice)) for choice in choices]
        return [content for _, content in self._found]

    def _content(self, choice: Choice) -> Content:
        """Decides a column, or refuses the first value that does not fit."""
        origin, column = self.origin, self._columns[self.names[choice.index]]
        if dict in column.kinds:
            option = origin.option("key_column" if choice.is_key else "value_columns")
            problem = f"an object, which a table cannot hold; choose the columns with {option}"
            raise self._refusal(choice, problem, lambda leaf: isinstance(leaf, dict))
        if not column.kinds:
            return Content(choice.null_dtype, column.shape or ())
        if (dtype := column.dtype(choice)) or choice.dtype:
            return Content(dtype or DType.STR, column.shape or ())
        advice = f"correct the file, or give a dtype, such as {choice.dtype_option(origin, 'str')}"
        first, *others = dict.fromkeys(map(_noun, column.kinds))
        if others:
            problem = f"{others[0]}, where it first has {first}; {advice}"
            raise self._refusal(choice, problem, lambda leaf: _noun(type(leaf)) != first)
        large = max(column.least, column.most, key=abs)
        problem = f"{quoted(large)}, and no one dtype holds all; {advice}"
        raise self._refusal(choice, problem, lambda leaf: leaf == large)

    def _refusal(
        self, choice: Choice, problem: str, is_at_fault: Callable[[Any], bool]
    ) -> Exception:
        """Reads the records again, to name the first that has an element at fault."""
        for file in self._files.values():
            for number, row in file.objects(self._size):
                if any(map(is_at_fault, _leaves([row.get(self.names[choice.index])]))):
                    return file.source.error(f"{choice} has {problem}", f"{file.unit} {number}")
        return self.error(f"{choice} has {problem}")

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        file, names = self._files[path], [self.names[choice.index] for choice in choices]
        is_all = len(set(names)) == self._width
        for block, parse in file.runs(self._size):
            objects: _Objects = {}
            arrays = self._parse_with_arrow(block, names, "error" if is_all else "ignore")
            if arrays is None:
                self._survey(self.origin, objects := parse())
            has_new_names = is_all and len(self._columns) > self._width
            if has_new_names or any(self._content(each) != found for each, found in self._found):
                raise self.error("its later records need other columns or dtypes")
            if arrays is None:
                yield [self._array(file, choice, objects) for choice in choices]
            else:
                yield [arrays[name] for name in names]

    def _array(self, file: _File, choice: Choice, objects: _Objects) -> ArrowArray:
        """Converts a column's values, or refuses the first that Arrow cannot hold."""
        name = self.names[choice.index]
        column, values = self._columns[name], [row.get(name) for row in objects.values()]
        dtype, depth = column.dtype(choice), len(column.shape or ())
        # Arrow would take text for a list of its characters.
        if _depths_differ(values, depth):
            number = next(n for n, row in objects.items() if _depths_differ([row.get(name)], depth))
            problem = f"{choice} has lists that are not of one shape"
            raise file.source.error(problem, f"{file.unit} {number}")
        kind, has_gaps = column.arrow_type(dtype or DType.STR), dtype and dtype.is_integer
        try:
            return pa.array(values if dtype else _as_text(values), kind, from_pandas=has_gaps)
        except UnicodeError:
            problem = "half of a surrogate pair"
            raise self._refusal(choice, problem, lambda leaf: not is_encodable(str(leaf))) from None

    def place_in_part(self, path: str, row: int) -> str:
        file = self._files[path]
        return f"{file.unit} {next(islice(file.objects(self._size), row, None), (0,))[0]}"


def _noun(kind: type) -> str:
    return {bool: "true or false", str: "text"}.get(kind, "a number")


def _first(values: list[Any]) -> Any:
    return next((value for value in values if value is not None), None)


def _leaves(values: list[Any]) -> list[Any]:
    """Flattens nested lists, and drops the nulls."""
    while list in set(map(type, values)):
        values = [leaf for each in values for leaf in (each if type(each) is list else [each])]
    return [value for value in values if value is not None]


def _depths_differ(values: list[Any], depth: int) -> bool:
    """Says whether any element lies under more or fewer lists than `depth`."""
    for _ in range(depth):
        if set(map(type, values)) - {list, type(None)}:
            return True
        values = [item for each in values for item in each or ()]
    return list in set(map(type, values))


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None or isinstance(value, str) else json.dumps(value)
