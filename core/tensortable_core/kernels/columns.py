"""Columns: the values of one field, addressed by row number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.words import PaddedWords, Words, elements_of, word_counts
from tensortable_core.limits import KIB
from tensortable_core.strings import Strings

_REPACK_WORDS = 1 << 16
_PUT_BYTES = 256 * KIB


class Readable(Protocol):
    """What reads need of a column. During a long write, they get those of its overlay."""

    field: Field
    heap_bytes: int
    garbage_bytes: int

    def take(self, rows: Indices) -> Array: ...

    def lengths(self, rows: Indices) -> Indices: ...


class NumberColumn:
    """A field of numbers, as one array with a row for each row number."""

    def __init__(self, field: Field, values: Buffer) -> None:
        self.field = field
        self.buffers = [values]
        self._values = values
        # Only strings have bytes outside their rows.
        self.heap_bytes = self.garbage_bytes = 0

    def lengths(self, rows: Indices) -> Indices:
        """The bytes of text in each row."""
        return np.zeros(len(rows), np.int64)

    def take(self, rows: Indices) -> Numbers:
        """Copies the rows. Row -1 gives arbitrary values, for the caller to replace."""
        if not len(self._values.array):
            return np.zeros((len(rows), *self.field.shape), self.field.dtype.numpy)
        return self._values.array.take(rows, axis=0, mode="clip")

    def growth(self, rows: int, incoming: Array) -> int:
        """The bytes that grow() would add."""
        return self._values.growth(rows)

    def grow(self, rows: int, incoming: Array) -> None:
        """Makes room for `rows` rows in all, and for put() to store `incoming`."""
        self._values.grow(rows)

    def put(self, rows: Indices, values: Array, end: int = 0) -> None:
        """Stores values in these rows, which must be distinct. Rows below `end` are not new."""
        array = self._values.array
        if self.field.width < 2 or not len(rows):
            array[rows] = values
            return
        # As single items, rows are stored more than twice as fast as by indexing.
        item = np.dtype((np.void, self.field.row_bytes))
        items = np.ascontiguousarray(values, array.dtype).reshape(-1).view(item)
        stored, step = array.reshape(-1).view(item), _PUT_BYTES // item.itemsize or 1
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            # A processor overlaps the cache misses of reads far better than those of writes, so
            # reading first halves the time. Reading a new row would cost its memory its huge page.
            if end and step > 1:
                stored[:end].take(block, mode="clip")
            stored.put(block, items[start : start + step])

    def clear(self, rows: Indices) -> None:
        """Does nothing, because only strings hold memory outside their rows."""


class StringColumn:
    """Each element is a (start, length) in a heap of words, to which new strings are appended.

    Word 0 belongs to no string, so a zeroed element is both unused and a valid empty string.
    """

    def __init__(self, field: Field, spans: Buffer, heap: Buffer) -> None:
        self.field = field
        self.buffers = [spans, heap]
        self._spans = spans
        self._heap = heap
        self.heap_bytes = heap.nbytes
        self.garbage_bytes = 0

    def _spans_of(self, rows: Indices) -> Indices:
        if not len(self._spans.array):
            return np.zeros((len(rows) * self.field.width, 2), np.int64)
        return self._spans.array.take(elements_of(rows, self.field.width), axis=0, mode="clip")

    def lengths(self, rows: Indices) -> Indices:
        """The bytes of text in each row."""
        lengths, width = self._spans_of(rows)[:, 1], self.field.width
        totals: Indices = lengths if width == 1 else lengths.reshape(len(rows), width).sum(1)
        return totals

    def take(self, rows: Indices) -> Strings:
        """Copies the rows. Row -1 gives empty strings."""
        spans = self._spans_of(rows)
        lengths = spans[:, 1] * (rows >= 0).repeat(self.field.width)
        words = Words.gather(self._heap.array, spans[:, 0], lengths)
        return words.unpack(self.field.dtype, (len(rows), *self.field.shape))

    def holds(self, rows: Indices, strings: PaddedWords) -> Mask:
        """Whether each row of a scalar field equals the corresponding string."""
        spans = self._spans_of(rows)
        return strings.equal_in(self._heap.array, spans[:, 0], spans[:, 1])

    def growth(self, rows: int, incoming: Array) -> int:
        spans = self._spans.growth(rows * self.field.width)
        return spans + self._heap.growth(self._words_with(incoming))

    def grow(self, rows: int, incoming: Array) -> None:
        self._spans.grow(rows * self.field.width)
        self._heap.grow(self._words_with(incoming))

    def _words_with(self, incoming: Array) -> int:
        assert isinstance(incoming, Strings)
        return self.heap_bytes // 8 + int(word_counts(incoming.lengths).sum())

    def put(self, rows: Indices, values: Array, end: int = 0) -> None:
        assert isinstance(values, Strings)
        packed = Words.pack(values)
        start = self.heap_bytes // 8
        self.clear(rows)
        self._heap.array[start : start + len(packed.words)] = packed.words
        self._spans.array[elements_of(rows, self.field.width)] = spans_from(packed, start)
        self.heap_bytes += packed.words.nbytes

    def clear(self, rows: Indices) -> None:
        spans = self._spans_of(rows)
        self.garbage_bytes += 8 * int(word_counts(spans[:, 1])[spans[:, 0] > 0].sum())
        self._spans.array[elements_of(rows, self.field.width)] = 0

    def repack(self) -> Iterator[None]:
        """Plans to slide the live strings down over the garbage, and gives the steps that do it.

        Nobody may be reading during a step. Between two steps, each row reads as it did before.
        """
        spans, heap = self._spans.array, self._heap.array
        elements = spans[:, 0].nonzero()[0]
        elements = elements.take(spans[elements, 0].argsort())
        ends = word_counts(spans[elements, 1]).cumsum()

        def steps() -> Iterator[None]:
            done, filled = 0, 1
            while done < len(elements):
                stop = max(int(ends.searchsorted(filled + _REPACK_WORDS)), done + 1)
                block = elements[done:stop]
                packed = Words.gather(heap, spans[block, 0], spans[block, 1])
                heap[filled : filled + len(packed.words)] = packed.words
                spans[block] = spans_from(packed, filled)
                done, filled = stop, filled + len(packed.words)
                yield
            self.heap_bytes, self.garbage_bytes = 8 * filled, 0

        return steps()


Column: TypeAlias = NumberColumn | StringColumn


def spans_from(packed: Words, first_word: int) -> Indices:
    return np.stack([packed.starts + first_word, packed.lengths], axis=1)


def column_from(field: Field, buffers: Sequence[Buffer]) -> Column:
    return (StringColumn if field.dtype.is_string else NumberColumn)(field, *buffers)


def columns_nbytes(columns: Sequence[Column]) -> int:
    return sum(buffer.nbytes for column in columns for buffer in column.buffers)


def typical_row_bytes(columns: Sequence[Readable], rows: int) -> int:
    """The mean size of a row of these columns, and at least 8."""
    text = sum(column.heap_bytes - column.garbage_bytes for column in columns) // max(rows, 1)
    return max(sum(column.field.row_bytes for column in columns) + text, 8)


def rows_within(
    max_bytes: int, columns: Sequence[Readable], rows: Indices, other_bytes: Indices | None = None
) -> int:
    """How many of these rows fit in `max_bytes`, sized before they are read. At least one."""
    sizes = np.full(len(rows), sum(column.field.row_bytes for column in columns))
    for column in columns:
        if column.heap_bytes:
            sizes += column.lengths(rows) * (rows >= 0)
    if other_bytes is not None:
        sizes += other_bytes
    return min(max(int(sizes.cumsum().searchsorted(max_bytes, "right")), 1), len(rows))
