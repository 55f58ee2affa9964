"""Columns built by appending, in memory or wherever a workspace puts them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tensortable_core.arrays import Array, Numbers, Shape, row_spans, run_bytes
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import HUGE_PAGE_BYTES, Buffer
from tensortable_core.kernels.columns import Column, column_from, spans_from
from tensortable_core.kernels.words import Words
from tensortable_core.limits import MIB
from tensortable_core.strings import Strings


class Sink(Protocol):
    """One array, written from start to end."""

    def append(self, rows: Numbers) -> None: ...

    def finish(self) -> Buffer: ...


class Workspace:
    """Where new contents are built. `reserve` is called before memory is taken, and may raise."""

    def __init__(self, reserve: Callable[[int], None] = lambda nbytes: None) -> None:
        self.reserve = reserve

    def sink(self, dtype: Any, row_shape: Shape) -> Sink:
        return _MemorySink(Buffer.zeros(dtype, row_shape), self.reserve)

    def zeros(self, dtype: Any, row_shape: Shape, rows: int) -> Buffer:
        """Room that is written in any order, as an index is. The caller reserves it."""
        return Buffer.zeros(dtype, row_shape, rows)


class _MemorySink:
    """A Sink that appends to a buffer in memory."""

    def __init__(self, buffer: Buffer, reserve: Callable[[int], None]) -> None:
        self._buffer = buffer
        self._reserve = reserve
        self._filled = 0

    def append(self, rows: Numbers) -> None:
        end = self._filled + len(rows)
        room = self._room_for(end)
        self._reserve(self._buffer.growth(room))
        self._buffer.grow(room)
        self._buffer.array[self._filled : end] = rows
        self._filled = end

    def _room_for(self, rows: int) -> int:
        """The capacity to grow to, in whole huge pages once large, as part of one is slow."""
        growth = self._buffer.growth(rows)
        if not growth or self._buffer.nbytes < 8 * HUGE_PAGE_BYTES:
            return rows
        nbytes = self._buffer.nbytes + growth
        return (nbytes + -nbytes % HUGE_PAGE_BYTES) // self._buffer.array[0:1].nbytes

    def finish(self) -> Buffer:
        self._buffer.resize(self._filled)
        return self._buffer


def buffer_layouts(field: Field) -> list[tuple[Any, Shape]]:
    """The dtype and row shape of each of a column's buffers."""
    if field.dtype.is_string:
        return [(np.int64, (2,)), (np.uint64, ())]
    return [(field.dtype.numpy, field.shape)]


def null_column(field: Field, rows: int, space: Workspace) -> Column:
    """A column of zeros or of empty strings, in memory."""
    space.reserve(rows * field.row_bytes)
    counts = [rows * field.width, 1] if field.dtype.is_string else [rows]
    layouts = zip(buffer_layouts(field), counts, strict=True)
    return column_from(field, [Buffer.zeros(*layout, count) for layout, count in layouts])


class ColumnsBuilder:
    """Builds a column for each of these fields, all of one length."""

    def __init__(self, fields: Sequence[Field], workspace: Workspace) -> None:
        self._builders = [_ColumnBuilder(field, workspace) for field in fields]
        self.rows = 0

    def append(self, arrays: Sequence[Array]) -> None:
        for span in row_spans(arrays, run_bytes(4 * MIB, len(arrays))):
            for builder, array in zip(self._builders, arrays, strict=True):
                builder.append(array[span])
        self.rows += len(arrays[0])

    def finish(self) -> list[Column]:
        return [builder.finish() for builder in self._builders]


class _ColumnBuilder:
    """Builds one field's column."""

    def __init__(self, field: Field, workspace: Workspace) -> None:
        self._field = field
        self._sinks = [workspace.sink(*layout) for layout in buffer_layouts(field)]
        self._words = 1
        if field.dtype.is_string:
            self._sinks[1].append(np.zeros(self._words, np.uint64))

    def append(self, rows: Array) -> None:
        if not isinstance(rows, Strings):
            self._sinks[0].append(rows)
            return
        packed = Words.pack(rows)
        self._sinks[0].append(spans_from(packed, self._words))
        self._sinks[1].append(packed.words)
        self._words += len(packed.words)

    def finish(self) -> Column:
        return column_from(self._field, [sink.finish() for sink in self._sinks])
