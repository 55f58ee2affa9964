"""The types that a field can have beyond a dtype and a shape, and their names.

They follow Arrow's model. Each can hold nulls, at any depth. packing.py has their bytes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from tensortable_core.arrays import Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.limits import MAX_RANK, MAX_TYPE_CHARACTERS
from tensortable_core.names import is_encodable

TIME_UNITS = ("s", "ms", "us", "ns")
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TOKEN = re.compile(r'\s*("(?:[^"\\]|\\.)*"|\[[^\]]*\]|\([^)]*\)|\w+|[<>:,?])')
_NUMBERS = re.compile(r"\s*-?[0-9]{1,12}\s*(?:,\s*-?[0-9]{1,12}\s*)*")
_ZONE = re.compile(r"[A-Za-z0-9_/:+-]{0,100}")


@dataclass(frozen=True)
class Plain:
    """A number, a bool or a string."""

    dtype: DType

    @property
    def stored(self) -> np.dtype[Any]:
        return self.dtype.numpy

    def __str__(self) -> str:
        return str(self.dtype)


@dataclass(frozen=True)
class Temporal:
    """A timestamp, a date, a time of day or a duration, as a count of its unit."""

    kind: str
    # "D" for a date. Dates and timestamps count from 1970 in UTC.
    unit: str
    zone: str = ""

    def __post_init__(self) -> None:
        if not _ZONE.fullmatch(self.zone):
            raise _bad_type(f"{quoted(self.zone)} is not the name of a time zone")

    @cached_property
    def stored(self) -> np.dtype[Any]:
        is_short = self.kind == "date" or (self.kind == "time" and self.unit in ("s", "ms"))
        return np.dtype(np.int32 if is_short else np.int64)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"{'M' if self.kind in ('timestamp', 'date') else 'm'}8[{self.unit}]")

    def __str__(self) -> str:
        zone = self.zone and f", {self.zone}"
        return "date" if self.kind == "date" else f"{self.kind}[{self.unit}{zone}]"


@dataclass(frozen=True)
class Decimal:
    """An integer of up to `precision` digits, divided by 10 ** scale."""

    precision: int
    scale: int

    def __post_init__(self) -> None:
        if not (1 <= self.precision <= 76 and abs(self.scale) <= 76):
            raise _bad_type(f"a decimal has 1 to 76 digits, and a scale of at most 76; got {self}")

    @cached_property
    def stored(self) -> np.dtype[Any]:
        """Two's complement, with the low bytes first."""
        return np.dtype(f"V{8 if self.precision <= 18 else 16 if self.precision <= 38 else 32}")

    def __str__(self) -> str:
        return f"decimal({self.precision}, {self.scale})"


@dataclass(frozen=True)
class FixedList:
    """Lists that all have one length: an axis of a tensor."""

    item: ColumnType
    size: int

    def __str__(self) -> str:
        item, shape = tensor_of(self)
        return f"{item}{list(shape)}"


@dataclass(frozen=True)
class List:
    """Lists of any length. The items of a map are structs of a key and a value."""

    item: ColumnType
    is_map: bool = False

    def __post_init__(self) -> None:
        # Otherwise four bytes could stand for billions of items.
        if not least_bytes(self.item):
            raise _bad_type(f"the items of a list must hold something; got {self.item}")

    def __str__(self) -> str:
        if self.is_map and isinstance(self.item, Struct):
            return f"map<{self.item.members[0]}, {self.item.members[1]}>"
        return f"list<{self.item}>"


@dataclass(frozen=True)
class Struct:
    """A group of named columns."""

    names: tuple[str, ...]
    members: tuple[ColumnType, ...]

    def __post_init__(self) -> None:
        names = self.names
        if "" in names or len(set(names)) < len(names) or not all(map(is_encodable, names)):
            raise _bad_type(f"a struct needs distinct, non-empty names; got {quoted(names)}")

    def __str__(self) -> str:
        names = (name if _WORD.fullmatch(name) else json.dumps(name) for name in self.names)
        return f"struct<{', '.join(map('{}: {}'.format, names, self.members))}>"


Scalar: TypeAlias = Plain | Temporal | Decimal
ColumnType: TypeAlias = Scalar | FixedList | List | Struct
DATE = Temporal("date", "D")


def map_type(key: ColumnType, value: ColumnType) -> List:
    return List(Struct(("key", "value"), (key, value)), is_map=True)


def tensor_type(item: ColumnType, shape: Shape) -> ColumnType:
    for size in reversed(shape):
        item = FixedList(item, size)
    return item


def tensor_of(type_: ColumnType) -> tuple[ColumnType, Shape]:
    """The type inside any fixed lists, and their sizes."""
    shape = []
    while isinstance(type_, FixedList):
        shape.append(type_.size)
        type_ = type_.item
    return type_, tuple(shape)


def children_of(type_: ColumnType) -> tuple[ColumnType, ...]:
    if isinstance(type_, Struct):
        return type_.members
    return (type_.item,) if isinstance(type_, FixedList | List) else ()


def types_within(type_: ColumnType) -> list[ColumnType]:
    """The type, and those inside it at any depth."""
    return [type_, *(each for child in children_of(type_) for each in types_within(child))]


def element_of(type_: ColumnType) -> ColumnType:
    """The type inside any lists, of fixed size or not."""
    return element_of(type_.item) if isinstance(type_, FixedList | List) else type_


def with_element(type_: ColumnType, element: ColumnType) -> ColumnType:
    """The same lists around another type."""
    if isinstance(type_, FixedList | List):
        return replace(type_, item=with_element(type_.item, element))
    return element


def map_scalars(type_: ColumnType, change: Callable[[ColumnType], ColumnType]) -> ColumnType:
    """The same lists and structs, around what `change` gives for each of the other types."""
    if isinstance(type_, Struct):
        return replace(type_, members=tuple(map_scalars(each, change) for each in type_.members))
    if isinstance(type_, FixedList | List):
        return replace(type_, item=map_scalars(type_.item, change))
    return change(type_)


def is_string(type_: ColumnType) -> bool:
    return isinstance(type_, Plain) and type_.dtype.is_string


def has_fixed_size(type_: ColumnType) -> bool:
    """Whether all its values take the same room, as it has no string or list at any depth."""
    is_variable = isinstance(type_, List) or is_string(type_)
    return not is_variable and all(map(has_fixed_size, children_of(type_)))


def least_bytes(type_: ColumnType) -> int:
    """The bytes of a value whose strings and lists are empty, and so only lengths."""
    if isinstance(type_, List) or is_string(type_):
        return 4
    if isinstance(type_, FixedList):
        return type_.size * least_bytes(type_.item)
    if isinstance(type_, Struct):
        return sum(map(least_bytes, type_.members))
    return type_.stored.itemsize


def slot_count(type_: ColumnType) -> int:
    """The places that can be null in a value whose lists are empty."""
    if isinstance(type_, FixedList):
        return 1 + type_.size * slot_count(type_.item)
    return 1 + (sum(map(slot_count, type_.members)) if isinstance(type_, Struct) else 0)


def type_name(type_: ColumnType) -> str:
    """The name of a field's type. "?" tells a dtype that holds nulls from one that does not."""
    return f"{type_}?" if isinstance(tensor_of(type_)[0], Plain) else str(type_)


def check_type_names(names: Iterable[str]) -> None:
    """Limits the work of reading all the types of one specification."""
    if sum(map(len, names)) > MAX_TYPE_CHARACTERS:
        raise _bad_type(f"a table's types have at most {MAX_TYPE_CHARACTERS:,} characters in all")


@lru_cache(maxsize=256)
def parse_type(text: str) -> ColumnType:
    """The type that a name such as "list<float32>" stands for."""
    check_type_names([text])
    parser = _Parser(text)
    type_ = parser.read_type(0)
    parser.expect("")
    return type_


class _Parser:
    """Reads the name of a type, from left to right."""

    def __init__(self, text: str) -> None:
        self._text, self._position, self._token = text, 0, ""
        self._take()

    def _take(self) -> str:
        """Returns the next token, which is empty at the end."""
        token, match = self._token, _TOKEN.match(self._text, self._position)
        if match:
            self._token, self._position = match[1], match.end()
        elif self._text[self._position :].strip():
            raise self._error()
        else:
            self._token = ""
        return token

    def _error(self) -> InvalidArgumentError:
        return _bad_type(
            f"{quoted(self._text)} is not a type; examples are float32, str?, float32[64]?, date, "
            "timestamp[us, UTC], time[us], duration[s], decimal(10, 2), list<str>, "
            "map<str, int64> and struct<a: int64, b: str>"
        )

    def expect(self, token: str) -> None:
        if self._take() != token:
            raise self._error()

    def _numbers(self, opening: str) -> tuple[int, ...]:
        token = self._take()
        if not (token.startswith(opening) and _NUMBERS.fullmatch(token[1:-1])):
            raise self._error()
        return tuple(map(int, token[1:-1].split(",")))

    def read_type(self, depth: int) -> ColumnType:
        if depth > MAX_RANK:
            raise _too_deep()
        type_ = self._read_base(self._take(), depth + 1)
        if self._token.startswith("["):
            if min(shape := self._numbers("[")) < 0:
                raise self._error()
            if depth + _depth_of(type_) + len(shape) > MAX_RANK:
                raise _too_deep()
            type_ = tensor_type(type_, shape)
        if self._token == "?":
            self._take()
        return type_

    def _read_base(self, word: str, depth: int) -> ColumnType:
        if word.upper() in DType.__members__:
            return Plain(DType[word.upper()])
        if word == "date":
            return DATE
        if word in ("timestamp", "time", "duration") and self._token.startswith("["):
            unit, _, zone = (part.strip() for part in self._take()[1:-1].partition(","))
            if unit in TIME_UNITS and (word == "timestamp" or not zone):
                return Temporal(word, unit, zone)
        elif word == "decimal" and len(numbers := self._numbers("(")) == 2:
            return Decimal(*numbers)
        elif word in ("list", "map", "struct"):
            self.expect("<")
            type_ = self._read_struct(depth) if word == "struct" else self._read_list(word, depth)
            self.expect(">")
            return type_
        raise self._error()

    def _read_list(self, word: str, depth: int) -> List:
        first = self.read_type(depth)
        if word == "list":
            return List(first)
        self.expect(",")
        return map_type(first, self.read_type(depth))

    def _read_struct(self, depth: int) -> Struct:
        names: list[str] = []
        members = []
        while self._token != ">":
            if names:
                self.expect(",")
            name = self._take()
            try:
                names.append(name if _WORD.fullmatch(name) else json.loads(name) + "")
            except (ValueError, TypeError, RecursionError):
                raise self._error() from None
            self.expect(":")
            members.append(self.read_type(depth))
        return Struct(tuple(names), tuple(members))


def _depth_of(type_: ColumnType) -> int:
    return max((1 + _depth_of(child) for child in children_of(type_)), default=0)


def _too_deep() -> InvalidArgumentError:
    return _bad_type(f"a type nests at most {MAX_RANK} deep")


def _bad_type(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_DTYPE)
