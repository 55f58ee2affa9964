"""Reads of tables and matrices, which a server, a cluster and a mirror all run.

A Read is prepared once, like a database's prepared statement: it has a call's options, checked
against a specification. Each call opens it on some contents and keys, which gives a Cursor. The
cursor gives the answer in pieces of a chosen size.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortable_core.arrays import (
    Array,
    Indices,
    Numbers,
    Shape,
    check_shape,
    show_position,
    zeros,
)
from tensortable_core.errors import InvalidArgumentError, NotFoundError, Reason
from tensortable_core.fields import Field
from tensortable_core.kernels.buckets import Buckets
from tensortable_core.kernels.columns import Readable, rows_within, typical_row_bytes
from tensortable_core.kernels.initial_rows import initial_rows, is_random
from tensortable_core.kernels.matrix import checked_ids
from tensortable_core.kernels.rows import KEY_COST, RowContents
from tensortable_core.kernels.table import TableContents, locate_in_each
from tensortable_core.kernels.words import fill_rows, take_rows
from tensortable_core.limits import KIB, MAX_ELEMENTS, MAX_RANK
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings

# An array, as numpy would turn a scalar into one at each use.
_ZERO = np.array(0)
# Rows are clipped or pooled this much at a time, while they are still in cache.
CACHE_BLOCK_BYTES = 512 * KIB


@dataclass(slots=True)
class Piece:
    """A run of an answer's rows: an array for each field, and then any mask."""

    arrays: list[Array]
    # Where the next piece starts.
    stop: int
    hits: int = 0
    misses: int = 0


class Cursor(ABC):
    """One run of a read, on certain contents and keys."""

    # The answer has a row for each element of this shape. Pieces count them flat.
    shape: Shape
    count: int
    # The typical size of a row of the answer, and the bytes worked through to make it.
    row_bytes: int
    row_cost: int
    # A lower bound, by which an answer that is too large is refused before any work.
    least_row_bytes = 0
    # The flat keys, if one that is missing fails the read.
    required_keys: Array | None = None
    # The fields of the answer's arrays, and whether any has strings. A pool leaves these empty.
    fields: Sequence[Field] = ()
    has_text = False

    @abstractmethod
    def piece(self, start: int, max_bytes: int) -> Piece:
        """As many rows from `start` as fit in `max_bytes`, and at least one if any is left."""

    def pieces(self, max_bytes: int) -> Iterator[Piece]:
        """The whole answer, in one or more pieces. For contents that nobody is writing."""
        piece = self.piece(0, max_bytes)
        yield piece
        while piece.stop < self.count:
            piece = self.piece(piece.stop, max_bytes)
            yield piece

    def _stop(self, start: int, max_bytes: int) -> int:
        return min(start + max(max_bytes // self.row_bytes, 1), self.count)


class Read(ABC):
    """A prepared read. It never changes, so calls and threads may share it."""

    spec: Spec
    # The answer has an array for each of these fields, and then a mask if `has_mask`.
    fields: tuple[Field, ...]
    has_mask = False

    @abstractmethod
    def open(self, contents: RowContents, keys: Array, *bags: Array | None) -> Cursor:
        """Checks one call's arrays, and reads nothing. `bags` are a pool's offsets and weights."""


class KeyRead(Read):
    """A read whose answer has one row for each key."""

    # The bytes that finding a key works through, and that defaults add to a row of strings.
    key_cost = KEY_COST
    default_bytes = 0
    requires_keys = False
    # Whether a missing key's row, or its error, depends on its place among the keys.
    needs_positions = False

    def __init__(self, spec: Spec, numbers: Sequence[int]) -> None:
        """`numbers` are the places of the answer's fields among those of the specification."""
        self.spec, self.numbers = spec, numbers
        self.fields = fields = tuple(spec.fields[number] for number in numbers)
        self.has_text = any(field.dtype.is_string for field in fields)
        self.row_bytes = sum(field.row_bytes for field in fields) if fields else 1
        # Integer keys of this dtype, rank and number need no further check.
        self._key_dtype = spec.key_dtype.numpy if spec.key_dtype.is_integer else None
        shapes = [field.shape for field in fields] or [()]
        self._max_rank = MAX_RANK - max(map(len, shapes))
        self._max_keys = MAX_ELEMENTS // max(math.prod(filter(None, shape)) for shape in shapes)

    def check(self, keys: Array, size: int) -> None:
        """Refuses keys that do not suit the read, on a resource of this size."""
        if keys.dtype is not self._key_dtype:
            self.spec.check_keys(keys)
        if keys.ndim > self._max_rank or not 0 < keys.size <= self._max_keys:
            self._check_answer_shape(keys)

    def _check_answer_shape(self, keys: Array) -> None:
        for field in self.fields:
            check_shape(keys.shape + field.shape, "the answer")

    def open(self, contents: RowContents, keys: Array, *bags: Array | None) -> Cursor:
        self.check(keys, contents.size)
        return KeyCursor(self, contents, keys)

    def columns_in(self, contents: RowContents) -> list[Readable]:
        return [contents.values[number] for number in self.numbers]

    def text_bytes_of_defaults(self, rows: Indices, span: slice) -> Indices | None:
        return None

    @abstractmethod
    def gather(self, cursor: KeyCursor, rows: Indices, span: slice) -> Piece:
        """The answer for the cursor's keys in the span, which are in these rows or missing."""


class KeyCursor(Cursor):
    """The cursor of a KeyRead."""

    def __init__(self, read: KeyRead, contents: RowContents, keys: Array) -> None:
        self._read, self.contents, self.fields = read, contents, read.fields
        self.shape, self.count = keys.shape, keys.size
        self.keys = keys if keys.ndim == 1 else keys.reshape((keys.size,))
        row_bytes = self.least_row_bytes = read.row_bytes
        if read.has_text:
            self.has_text = True
            row_bytes = typical_row_bytes(read.columns_in(contents), contents.size)
            row_bytes += read.default_bytes
        self.row_bytes = row_bytes or 1
        self.row_cost = row_bytes + read.key_cost + keys.nbytes // (keys.size or 1)
        self.required_keys = self.keys if read.requires_keys else None
        # The rows of all the keys, if locate_together() has found them.
        self.rows: Indices | None = None

    def piece(self, start: int, max_bytes: int) -> Piece:
        read, rows, self.rows = self._read, self.rows, None
        if rows is None:
            stop = start + (max_bytes // (read.row_bytes or 1) or 1)
            is_whole = not start and stop >= self.count
            keys = self.keys if is_whole else self.keys[start : min(stop, self.count)]
            rows = self.contents.locate(keys)
        if read.has_text:
            defaults = read.text_bytes_of_defaults(rows, slice(start, start + len(rows)))
            rows = rows[: rows_within(max_bytes, read.columns_in(self.contents), rows, defaults)]
        return read.gather(self, rows, slice(start, start + len(rows)))


class Find(KeyRead):
    """The values of a table's keys, with a default, a bucket or an initial row for missing ones."""

    def __init__(
        self,
        spec: Spec,
        defaults: Mapping[str, Array],
        buckets: Buckets | None = None,
        *,
        with_mask: bool = False,
        selected: Sequence[str] = (),
    ) -> None:
        if defaults and buckets:
            raise InvalidArgumentError(
                "give defaults or OOV buckets, not both", Reason.BAD_ARGUMENT
            )
        super().__init__(spec, spec.field_numbers(selected))
        self.selected = tuple(selected)
        self.has_mask, self.buckets = with_mask, buckets
        self._has_initial_rows = not (defaults or buckets) and is_random(spec)
        has_defaults = defaults or (spec.initializer and not (buckets or self._has_initial_rows))
        self.requires_keys = not (defaults or buckets or spec.initializer)
        # For each field: a scalar, one row, or one row for each key.
        self._defaults: list[Any] = []
        self._per_key: list[tuple[Field, Array]] = []
        for field in self.fields if has_defaults else ():
            array = defaults[field.name] if field.name in defaults else zeros(field.dtype, ())
            field.check_storable(array, field.noun("default"))
            self._defaults.append(array)
            if array.shape not in ((), field.shape):
                self._per_key.append((field, array))
            if isinstance(array, Strings):
                self.default_bytes += array.data.size * field.width // (array.size or 1)
        self.needs_positions = self.requires_keys or bool(self._per_key)
        self._has_default_text = any(isinstance(a, Strings) and a.data.size for a in self._defaults)

    def check(self, keys: Array, size: int) -> None:
        KeyRead.check(self, keys, size)
        for field, array in self._per_key:
            if array.shape != keys.shape + field.shape:
                raise InvalidArgumentError(
                    f"{field.noun('default')} must be a scalar, one row of {field.shape}, or one "
                    f"row for each key, {keys.shape + field.shape}; got {array.shape}",
                    Reason.BAD_SHAPE,
                )

    def open(self, contents: RowContents, keys: Array, *bags: Array | None) -> Cursor:
        self.check(keys, contents.size)
        if self.buckets:
            assert isinstance(contents, TableContents)
            self.buckets.check(contents)
        return KeyCursor(self, contents, keys)

    def text_bytes_of_defaults(self, rows: Indices, span: slice) -> Indices | None:
        if not self._has_default_text:
            return None
        sizes = np.zeros(len(rows), np.int64)
        for field, array in zip(self.fields, self._defaults, strict=False):
            if isinstance(array, Strings) and array.shape in ((), field.shape):
                sizes += array.data.size * (1 if array.ndim else field.width)
            elif isinstance(array, Strings):
                lengths = _rows_in(span, field, array).lengths
                sizes += lengths.reshape(len(rows), field.width).sum(axis=1)
        return sizes * (rows < 0)

    def gather(self, cursor: KeyCursor, rows: Indices, span: slice) -> Piece:
        columns = cursor.contents.values
        arrays: list[Array] = [columns[number].take(rows) for number in self.numbers]
        if self.spec.quantization:
            arrays[0] = self.spec.dequantized(arrays[0])
        missing = (rows < _ZERO).nonzero()[0]
        if len(missing) and self.buckets:
            keys = take_rows(cursor.keys[span], missing)
            assert isinstance(arrays[0], np.ndarray)
            arrays[0][missing] = self.buckets.ids_of(keys, cursor.contents.size)
        elif len(missing):
            self.fill(arrays, missing, cursor.keys, cursor.shape, span)
        if self.has_mask:
            arrays.append(rows >= 0)
        return Piece(arrays, span.stop, len(rows) - len(missing), len(missing))

    def fill(
        self, arrays: list[Any], missing: Indices, flat_keys: Array, shape: Shape, span: slice
    ) -> None:
        """Gives the keys at the `missing` positions of the span their values, or raises."""
        if self.requires_keys:
            position = span.start + int(missing[0])
            raise missing_key(self.spec, flat_keys, shape, position, "pass a default")
        if self._has_initial_rows:
            arrays[0][missing] = initial_rows(self.spec, take_rows(flat_keys[span], missing))
        for number, field in enumerate(self.fields if self._defaults else ()):
            default = self._defaults[number]
            if self._per_key and default.shape not in ((), field.shape):
                default = take_rows(_rows_in(span, field, default), missing)
            if not isinstance(default, Strings):
                arrays[number][missing] = default
            # Missing keys have empty strings already.
            elif default.data.size:
                arrays[number] = fill_rows(arrays[number], missing, default)


def _rows_in(span: slice, field: Field, default: Any) -> Any:
    """The span's part of a default that has one row for each key."""
    count = math.prod(default.shape[: default.ndim - len(field.shape)])
    return default.reshape((count, *field.shape))[span]


class Contains(KeyRead):
    """Whether a table has each key."""

    has_mask = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, ())

    def gather(self, cursor: KeyCursor, rows: Indices, span: slice) -> Piece:
        hits = int(np.count_nonzero(found := rows >= 0))
        return Piece([found], span.stop, hits, len(rows) - hits)


class Lookup(KeyRead):
    """The rows of an embedding's ids."""

    key_cost = 0

    def __init__(self, spec: Spec, max_norm: float | None) -> None:
        super().__init__(spec, (0,))
        check_max_norm(max_norm)
        if max_norm is not None:
            check_floats(spec, "max_norm")
        self.max_norm = max_norm

    def check(self, keys: Array, size: int) -> None:
        checked_ids(keys, size)
        if keys.ndim > self._max_rank or not 0 < keys.size <= self._max_keys:
            self._check_answer_shape(keys)

    def gather(self, cursor: KeyCursor, rows: Indices, span: slice) -> Piece:
        values = cursor.contents.values[0].take(rows)
        if self.spec.quantization:
            values = self.spec.dequantized(values)
        if self.max_norm is not None and not isinstance(values, Strings):
            clip_norms(values, self.max_norm)
        return Piece([values], span.stop, len(rows))


def locate_together(cursors: Sequence[Cursor]) -> None:
    """Probes the tables of several cursors in one pass, which pays numpy's fixed costs once.

    Each must then be read whole, with no write in between.
    """
    chosen, tables, keys = [], [], []
    for cursor in cursors:
        if not (type(cursor) is KeyCursor and cursor.count):
            continue
        if type(cursor.contents) is TableContents and isinstance(cursor.keys, np.ndarray):
            chosen.append(cursor)
            tables.append(cursor.contents)
            keys.append(cursor.keys)
    for each, rows in zip(chosen, locate_in_each(tables, keys), strict=True):
        each.rows = rows


def check_floats(spec: Spec, purpose: str) -> None:
    if not spec.is_plain_floats:
        raise InvalidArgumentError(
            f"{purpose} needs rows of floats; this is a {spec}", Reason.BAD_DTYPE
        )


def missing_key(
    spec: Spec, flat_keys: Array, shape: Shape, position: int, remedy: str
) -> NotFoundError:
    return NotFoundError(
        f"the key {spec.show_key(flat_keys, position)} at {show_position(shape, position)} is "
        f"missing; to allow that, {remedy}",
        Reason.KEY_NOT_FOUND,
    )


def check_max_norm(max_norm: float | None) -> None:
    if max_norm is not None and not max_norm >= 0:
        raise InvalidArgumentError(f"max_norm must be 0 or more; got {max_norm}", Reason.BAD_VALUE)


def clip_norms(rows: Numbers, max_norm: float) -> None:
    """Scales down, in place, each row whose L2 norm is over `max_norm`. Others keep their bits."""
    if not rows.size:
        return
    flat = rows.reshape(len(rows), -1)
    step = max(CACHE_BLOCK_BYTES // (8 * flat.shape[1]), 1)
    with np.errstate(all="ignore"):
        for start in range(0, len(flat), step):
            wide = flat[start : start + step].astype(np.float64)
            norms = np.sqrt(np.einsum("ij,ij->i", wide, wide))
            # Squares of float64 can overflow or vanish, which the slower hypot avoids.
            extreme = ~((norms > 1e-150) & (norms < 1e150))
            norms[extreme] = np.hypot.reduce(wide[extreme], axis=1, initial=0)
            over = (norms > max_norm).nonzero()[0]
            flat[start + over] = wide[over] / norms[over, None] * max_norm
