"""Reads of tables and matrices: checked once, then answered in pieces of a chosen size."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensortable_core.arrays import (
    Array,
    Indices,
    Shape,
    check_shape,
    flatten,
    run_bytes,
    show_element,
    show_position,
    zeros,
)
from tensortable_core.errors import InvalidArgumentError, NotFoundError, Reason
from tensortable_core.kernels.columns import NumberColumn, rows_within, typical_row_bytes
from tensortable_core.kernels.defaults import Buckets, Default
from tensortable_core.kernels.initial_rows import InitialRows, is_random
from tensortable_core.kernels.matrix import MatrixContents, checked_ids
from tensortable_core.kernels.pooling import check_max_norm, clip_norms
from tensortable_core.kernels.rows import KEY_COST, RowContents
from tensortable_core.kernels.table import TableContents, locate_in_each
from tensortable_core.limits import MIB
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings


@dataclass(slots=True)
class Piece:
    """Arrays of one length, and where the next piece starts."""

    arrays: list[Array]
    stop: int
    hits: int = 0
    misses: int = 0


class Reading(ABC):
    def __init__(self, shape: Shape, row_bytes: int, row_cost: int) -> None:
        # What the answer has one row for. Pieces count these flat.
        self.shape = shape
        self.count = math.prod(shape)
        # The usual size of a row of the answer, and the bytes worked through to make it.
        self.row_bytes = row_bytes
        self.row_cost = row_cost
        # Enough to know, before any work, that some answers are too large.
        self.least_row_bytes = 0
        # The flat keys, if one that is missing fails the read.
        self.required_keys: Array | None = None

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

    def _stop(self, start: int, max_bytes: int, row_bytes: int) -> int:
        return min(start + max(max_bytes // max(row_bytes, 1), 1), self.count)


class _RowForEachKey(Reading):
    def __init__(self, contents: RowContents, keys: Array) -> None:
        row_bytes = max(contents.spec.row_bytes, 8)
        if contents.spec.has_text:
            row_bytes = typical_row_bytes(contents.values, contents.size)
        super().__init__(
            keys.shape, row_bytes, row_bytes + KEY_COST + keys.nbytes // (keys.size or 1)
        )
        for field in contents.spec.fields:
            check_shape(keys.shape + field.shape, "the answer")
        self.least_row_bytes = contents.spec.row_bytes
        self._contents = contents
        self._keys = flatten(keys)
        self._has_text = contents.spec.has_text

    def _locate(self, start: int, max_bytes: int) -> Indices:
        stop = self._stop(start, max_bytes, self._contents.spec.row_bytes)
        whole = start == 0 and stop == self.count
        return self._contents.locate(self._keys if whole else self._keys[start:stop])


class Find(_RowForEachKey):
    """Its pieces are the values of each field, and then the mask if it was asked for."""

    def __init__(
        self,
        table: TableContents,
        keys: Array,
        defaults: Mapping[str, Array],
        oov_buckets: int = 0,
        oov_start: int | None = None,
        *,
        with_mask: bool = False,
    ) -> None:
        table.spec.check_keys(keys)
        super().__init__(table, keys)
        self._table, self._with_mask = table, with_mask
        # From locate_together(), for the next piece.
        self._rows: Indices | None = None
        if defaults and oov_buckets:
            raise InvalidArgumentError(
                "give defaults or OOV buckets, not both", Reason.BAD_ARGUMENT
            )
        self._fillers: Sequence[Default | Buckets | InitialRows] = (
            [Buckets(table, oov_buckets, oov_start, self._keys)]
            if oov_buckets
            else fillers_for(table.spec, keys, defaults)
        )
        if not self._fillers:
            self.required_keys = self._keys
        for field in table.spec.fields if self._has_text else ():
            if isinstance(given := defaults.get(field.name), Strings):
                text = given.data.size * field.width // (given.size or 1)
                self.row_cost += text
                self.row_bytes += text

    def piece(self, start: int, max_bytes: int) -> Piece:
        columns = self._contents.values
        rows, self._rows = self._rows, None
        if rows is None:
            rows = self._locate(start, max_bytes)
        if self._has_text:
            span = slice(start, start + len(rows))
            default_bytes = (rows < 0) * sum(filler.text_bytes(span) for filler in self._fillers)
            rows = rows[: rows_within(max_bytes, columns, rows, default_bytes)]
        span = slice(start, start + len(rows))
        missing = (rows < 0).nonzero()[0]
        if len(missing) and not self._fillers:
            raise missing_key(self._keys, self.shape, start + int(missing[0]), "pass a default")
        arrays: list[Array] = [column.take(rows) for column in columns]
        if len(missing):
            pairs = zip(self._fillers, arrays, strict=True)
            arrays = [filler.fill(values, missing, span) for filler, values in pairs]
        if self._with_mask:
            arrays.append(rows >= 0)
        return Piece(arrays, span.stop, len(rows) - len(missing), len(missing))


def locate_together(readings: Sequence[Reading]) -> None:
    """Speeds up readings that are about to be made whole, with no write in between."""
    finds = [
        (each, each._keys)
        for each in readings
        if isinstance(each, Find) and not isinstance(each._keys, Strings) and each.count
    ]
    located = locate_in_each([find._table for find, _ in finds], [keys for _, keys in finds])
    for (find, _), rows in zip(finds, located, strict=True):
        find._rows = rows


def fillers_for(
    spec: Spec, keys: Array, defaults: Mapping[str, Array]
) -> list[Default | InitialRows]:
    """What gives each field's values to a missing key. None of them, if that is an error."""
    if not defaults and is_random(spec):
        return [InitialRows(spec, flatten(keys))]
    return [
        Default(
            field,
            defaults[field.name] if field.name in defaults else zeros(field.dtype, ()),
            keys.shape,
        )
        for field in (spec.fields if defaults or spec.initializer else ())
    ]


class Contains(Reading):
    def __init__(self, table: TableContents, keys: Array) -> None:
        table.spec.check_keys(keys)
        super().__init__(keys.shape, 1, KEY_COST + keys.nbytes // (keys.size or 1))
        self.least_row_bytes = 1
        self._table = table
        self._keys = flatten(keys)

    def piece(self, start: int, max_bytes: int) -> Piece:
        stop = self._stop(start, max_bytes, 1)
        found = self._table.locate(self._keys[start:stop]) >= 0
        hits = int(np.count_nonzero(found))
        return Piece([found], stop, hits, len(found) - hits)


class Lookup(_RowForEachKey):
    def __init__(self, matrix: MatrixContents, ids: Array, max_norm: float | None) -> None:
        super().__init__(matrix, checked_ids(ids, matrix.size))
        # It has no key to find.
        self.row_cost -= KEY_COST
        check_max_norm(max_norm)
        if max_norm is not None:
            float_column(matrix, "max_norm")
        self._max_norm = max_norm

    def piece(self, start: int, max_bytes: int) -> Piece:
        columns = self._contents.values
        rows = self._locate(start, max_bytes)
        if self._has_text:
            rows = rows[: rows_within(max_bytes, columns, rows)]
        values = columns[0].take(rows)
        if self._max_norm is not None and not isinstance(values, Strings):
            clip_norms(values, self._max_norm)
        return Piece([values], start + len(rows), hits=len(rows))


class Scan(Reading):
    """Its pieces are any keys, the values, and any state that is wanted. It counts row numbers."""

    def __init__(self, contents: RowContents, *, with_state: bool = False) -> None:
        self._columns = contents.stored_columns if with_state else contents.columns
        row_bytes = typical_row_bytes(self._columns, contents.size)
        super().__init__((contents.end,), row_bytes, row_bytes)
        self.fields = [column.field for column in self._columns]
        # A good size for a piece.
        self.piece_bytes = run_bytes(MIB, len(self._columns))
        self.progress, self.size = contents.progress, contents.count()
        self._contents = contents

    def piece(self, start: int, max_bytes: int) -> Piece:
        rows, stop = self._contents.rows_from(start, max_bytes, self._columns)
        return Piece([column.take(rows) for column in self._columns], stop)


def float_column(contents: RowContents, purpose: str) -> NumberColumn:
    column = contents.values[0]
    is_float = column.field.dtype.is_float and not contents.spec.is_record
    if not (is_float and isinstance(column, NumberColumn)):
        raise InvalidArgumentError(
            f"{purpose} needs rows of floats; this is a {contents.spec}", Reason.BAD_DTYPE
        )
    return column


def missing_key(flat_keys: Array, shape: Shape, position: int, remedy: str) -> NotFoundError:
    return NotFoundError(
        f"the key {show_element(flat_keys, position)} at {show_position(shape, position)} is "
        f"missing; to allow that, {remedy}",
        Reason.KEY_NOT_FOUND,
    )
