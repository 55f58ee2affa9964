"""Packs each value of a ColumnType into bytes of its own, and unpacks them, with no loop over rows.

A packed field is an ordinary column of bytes, so nothing that stores, journals or shards rows needs
to know types. All zeros, or the empty string, is a null. docs/wire-protocol.md has the layouts.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers, Shape
from tensortable_core.column_types import (
    ColumnType,
    FixedList,
    List,
    Plain,
    Struct,
    has_fixed_size,
    is_string,
    least_bytes,
    slot_count,
)
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray, mask_or_none, offsets_of

# The first byte of a value of variable size says whether it has masks.
_WITHOUT_MASKS, _WITH_MASKS = 1, 2
_LENGTH = np.dtype("<u4")


@lru_cache(maxsize=8192)
def packed_form(type_: ColumnType) -> tuple[DType, Shape]:
    """The dtype and the shape of one packed value."""
    if not has_fixed_size(type_):
        return DType.BYTES, ()
    return DType.UINT8, (least_bytes(type_) + (slot_count(type_) + 7) // 8,)


def pack(array: TypedArray) -> Array:
    return _pack_fixed(array) if has_fixed_size(array.type) else _pack_variable(array, True)


def unpack(type_: ColumnType, rows: Array) -> TypedArray:
    """Copies flat, packed rows into an array. It raises if they do not have the type's layout."""
    if isinstance(rows, Strings):
        return _Unpacker(rows).unpack(type_, True)
    return _unpack_fixed(type_, rows)


def pack_keys(parts: TypedArray) -> Strings:
    """Packs a struct that has no nulls. Keys have no first byte, so equal keys have equal bytes."""
    return _pack_variable(parts, False)


def unpack_keys(type_: Struct, keys: Strings) -> TypedArray:
    return _Unpacker(keys).unpack(type_, False)


def check_text(array: TypedArray) -> None:
    """Raises unless every `str` in the array is UTF-8."""
    if array.type == Plain(DType.STR) and array.values.first_invalid_utf8() is not None:
        raise InvalidArgumentError("a str in it is not UTF-8; bytes takes any", Reason.BAD_VALUE)
    for child in array.children:
        check_text(child)


def _bytes_of(values: Numbers) -> Numbers:
    return np.ascontiguousarray(values).view(np.uint8)


def _values_of(data: Numbers, dtype: np.dtype[Any]) -> Numbers:
    flat = data.reshape(-1)
    values: Numbers = flat != 0 if dtype.kind == "b" else flat.view(dtype)
    return values


def _nodes(array: TypedArray) -> Iterator[TypedArray]:
    yield array
    for child in array.children:
        yield from _nodes(child)


def _pack_fixed(array: TypedArray) -> Numbers:
    """Each row has its scalars, and then a bit for each place that can be null."""
    count, start, bit = array.count, 0, 0
    rows = np.zeros((count, *packed_form(array.type)[1]), np.uint8)
    if not count:
        return rows
    nodes = list(_nodes(array))
    for node in nodes:
        if node.values is not None and (width := node.values.nbytes // count):
            _items(rows, start, width)[:] = _bytes_of(node.values).view(f"V{width}")
            start += width
    if len(nodes) == 1:
        rows[:, start] = True if array.valid is None else array.valid
    elif array.has_nulls:
        valid = np.ones((count, slot_count(array.type)), np.bool_)
        for node in nodes:
            if node.valid is not None:
                valid[:, bit : bit + node.count // count] = node.valid.reshape(count, -1)
            bit += node.count // count
        rows[:, start:] = np.packbits(valid, axis=1, bitorder="little")
    else:
        rows[:, start:] = _full_bitmap(array.type)
    if array.valid is not None and len(nodes) > 1:
        rows[~array.valid] = 0
    return rows


def _items(rows: Numbers, start: int, width: int) -> Numbers:
    """A view of some bytes of each row as one item, which numpy copies several times faster."""
    return rows[:, start : start + width].view(f"V{width}")[:, 0]


def _full_bitmap(type_: ColumnType) -> Numbers:
    return np.packbits(np.ones(slot_count(type_), np.bool_), bitorder="little")


def _unpack_fixed(type_: ColumnType, rows: Numbers) -> TypedArray:
    count, bitmap = len(rows), rows[:, least_bytes(type_) :]
    start = bit = 0
    valid = None
    if not isinstance(type_, FixedList | Struct):
        valid = bitmap != 0
    elif (bitmap != _full_bitmap(type_)).any():
        valid = np.unpackbits(bitmap, axis=1, bitorder="little").view(np.bool_)

    def read(node: ColumnType, per_row: int) -> TypedArray:
        nonlocal start, bit
        mask = None if valid is None else mask_or_none(valid[:, bit : bit + per_row].reshape(-1))
        bit += per_row
        if isinstance(node, FixedList):
            children: tuple[TypedArray, ...] = (read(node.item, per_row * node.size),)
        elif isinstance(node, Struct):
            children = tuple(read(member, per_row) for member in node.members)
        else:
            assert not isinstance(node, List)
            width = per_row * node.stored.itemsize
            data = _items(rows, start, width).copy() if width and count else np.zeros(0, np.uint8)
            start += width
            values = _values_of(data.view(np.uint8), node.stored)
            return TypedArray(node, count * per_row, mask, values)
        return TypedArray(node, count * per_row, mask, children=children)

    return read(type_, 1)


def _sums(values: Any, counts: Indices) -> Indices:
    """The sum of each row's values, where row i has the next counts[i] of them."""
    if len(values) == len(counts) and counts.all():
        return np.asarray(values, np.int64)
    return np.diff(offsets_of(values).take(offsets_of(counts)))


def _selector(starts: Indices, sizes: Indices, total: int) -> Indices | Mask:
    """Selects runs of bytes that are in order and do not overlap, out of `total` bytes."""
    ends = sizes.cumsum()
    chosen = int(ends[-1]) if len(ends) else 0
    # A mask is the quicker for each byte, but one for each of many small sections would not be.
    if 8 * chosen < total:
        positions: Indices = (starts - ends + sizes).repeat(sizes) + np.arange(chosen)
        return positions
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts, starts + sizes, total
    is_run = np.zeros(len(edges) - 1, np.bool_)
    is_run[1::2] = True
    return is_run.repeat(edges[1:] - edges[:-1])


class _Section(NamedTuple):
    """One of an array's buffers, of which row i has the next sizes[i] bytes."""

    # None stands for a mask with no nulls.
    data: Numbers | None
    sizes: Indices
    is_mask: bool = False


def _sections(
    array: TypedArray, counts: Indices, kept: Mask | None, *, is_outermost: bool = False
) -> Iterator[_Section]:
    """The buffers of the `kept` values, of which each row has `counts`."""

    def of_kept(values: Numbers) -> Numbers:
        return _bytes_of(values if kept is None else values[kept])

    if not is_outermost:
        yield _Section(None if array.valid is None else of_kept(array.valid), counts, True)
    if isinstance(array.type, FixedList):
        size = array.type.size
        yield from _sections(array.children[0], counts * size, _repeated(kept, size))
    elif isinstance(array.type, Struct):
        for member in array.children:
            yield from _sections(member, counts, kept)
    elif array.children or is_string(array.type):
        lengths = np.diff(array.offsets) if array.children else array.values.lengths
        if lengths.max(initial=0) >> 32:
            raise InvalidArgumentError("a length in it is 2**32 or more", Reason.OVER_LIMIT)
        # A string that is the whole value has the rest of its bytes.
        if array.children or not is_outermost:
            yield _Section(of_kept(lengths.astype(_LENGTH)), counts * _LENGTH.itemsize)
        totals = _sums(lengths if kept is None else lengths[kept], counts)
        if array.children:
            yield from _sections(array.children[0], totals, None)
        else:
            yield _Section(array.values.data, totals)
    else:
        yield _Section(of_kept(array.values), counts * array.values.itemsize)


def _repeated(mask: Mask | None, times: int) -> Mask | None:
    return None if mask is None else mask.repeat(times)


def _pack_variable(array: TypedArray, has_marks: bool) -> Strings:
    """Each row has its first byte, and then its part of each buffer, from the outermost on."""
    counts = np.ones(array.count, np.int64) if array.valid is None else array.valid.astype(np.int64)
    sections = list(_sections(array, counts, array.valid, is_outermost=True))
    has_masks = np.zeros(array.count, np.bool_)
    for data, sizes, is_mask in sections:
        if is_mask and data is not None:
            has_masks |= _sums(data == 0, sizes) > 0
    if has_masks.any():
        sections = [_for_rows(each, has_masks) if each.is_mask else each for each in sections]
    else:
        sections = [each for each in sections if not each.is_mask]
    if has_marks:
        marks = np.where(has_masks, _WITH_MASKS, _WITHOUT_MASKS).astype(np.uint8)
        sections.insert(0, _Section(marks[counts > 0], counts))
    offsets = offsets_of(sum((each.sizes for each in sections), np.zeros_like(counts)))
    packed, positions = np.empty(offsets[-1], np.uint8), offsets[:-1].copy()
    for data, sizes, _ in sections:
        packed[_selector(positions, sizes, len(packed))] = 1 if data is None else data
        positions += sizes
    return Strings(DType.BYTES, (array.count,), packed, offsets)


def _for_rows(section: _Section, rows: Mask) -> _Section:
    data = None if section.data is None else section.data[rows.repeat(section.sizes)]
    return _Section(data, section.sizes * rows)


class _Unpacker:
    """Reads values of variable size side by side, one buffer after another."""

    def __init__(self, rows: Strings) -> None:
        self._data = rows.data
        self._positions, self._ends = rows.offsets[:-1].copy(), rows.offsets[1:]
        # None if no row has masks.
        self._has_masks: Mask | None = None

    def unpack(self, type_: ColumnType, has_marks: bool) -> TypedArray:
        kept, counts = None, np.ones(len(self._ends), np.int64)
        if has_marks:
            is_valid = self._positions < self._ends
            kept, counts = mask_or_none(is_valid), is_valid.astype(np.int64)
            marks = self._data.take(self._positions[is_valid])
            self._positions += counts
            if (marks != _WITHOUT_MASKS).any():
                if not np.isin(marks, (_WITHOUT_MASKS, _WITH_MASKS)).all():
                    raise _malformed(type_)
                self._has_masks = _spread(marks == _WITH_MASKS, kept)
        try:
            if isinstance(type_, Plain):
                lengths = self._ends - self._positions
                strings = Strings.from_lengths(type_.dtype, self._take(lengths), lengths)
                return TypedArray(type_, len(counts), kept, strings)
            array = self._read(type_, counts, kept, kept)
        except IndexError:
            raise _malformed(type_) from None
        if (self._positions != self._ends).any():
            raise _malformed(type_)
        return array

    def _check_left(self, counts: Indices, size: int) -> None:
        if size and (counts > (self._ends - self._positions) // size).any():
            raise IndexError

    def _take(self, sizes: Indices) -> Numbers:
        """The next bytes of each row."""
        self._check_left(sizes, 1)
        taken = self._data[_selector(self._positions, sizes, len(self._data))]
        self._positions += sizes
        return taken

    def _read_child(self, type_: ColumnType, counts: Indices, kept: Mask | None) -> TypedArray:
        valid = kept
        if self._has_masks is not None:
            self._check_left(counts, least_bytes(type_))
            marked = self._take(counts * self._has_masks) != 0
            valid = np.ones(counts.sum(), np.bool_)
            valid[self._has_masks.repeat(counts)] = marked
            valid = mask_or_none(_spread(valid, kept))
        return self._read(type_, counts, kept, valid)

    def _read(
        self, type_: ColumnType, counts: Indices, kept: Mask | None, valid: Mask | None
    ) -> TypedArray:
        """Reads `counts` values of each row. They fill the `kept` places, and the rest are null."""
        self._check_left(counts, least_bytes(type_))
        count = int(counts.sum()) if kept is None else len(kept)
        if isinstance(type_, FixedList):
            items = self._read_child(type_.item, counts * type_.size, _repeated(kept, type_.size))
            return TypedArray(type_, count, valid, children=(items,))
        if isinstance(type_, Struct):
            members = tuple(self._read_child(member, counts, kept) for member in type_.members)
            return TypedArray(type_, count, valid, children=members)
        if not (isinstance(type_, List) or is_string(type_)):
            values = _values_of(self._take(counts * type_.stored.itemsize), type_.stored)
            return TypedArray(type_, count, valid, _spread(values, kept))
        lengths = self._take(counts * _LENGTH.itemsize).view(_LENGTH).astype(np.int64)
        totals, offsets = _sums(lengths, counts), offsets_of(_spread(lengths, kept))
        if isinstance(type_, Plain):
            strings = Strings(type_.dtype, (count,), self._take(totals), offsets)
            return TypedArray(type_, count, valid, strings)
        assert isinstance(type_, List)
        items = self._read_child(type_.item, totals, None)
        if type_.is_map and not (items.valid is None and items.children[0].valid is None):
            raise IndexError
        return TypedArray(type_, count, valid, None, offsets, (items,))


def _spread(values: Numbers, kept: Mask | None) -> Numbers:
    """The values in the kept places, and zeros in the others."""
    if kept is None:
        return values
    spread = np.zeros(len(kept), values.dtype)
    spread[kept] = values
    return spread


def _malformed(type_: ColumnType) -> InvalidArgumentError:
    return InvalidArgumentError(f"it is not a packed {quoted(str(type_))}", Reason.BAD_MESSAGE)
