"""Arrays that grow."""

from __future__ import annotations

import contextlib
import math
import mmap
from typing import Any

import numpy as np

from tensortable_core.arrays import Numbers, Shape
from tensortable_core.limits import MIB

# From this size an array gets a mapping of its own. It then grows without a copy (on Linux), and
# goes back to the system when dropped, whatever the allocator would have kept.
_OWN_MAPPING_BYTES = MIB
_HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")
HUGE_PAGE_BYTES = 2 * MIB
# Linux 6.1 added this advice, and Python has no name for it.
_MADV_COLLAPSE = 25


class Buffer:
    """Room for rows of one dtype and shape. New room holds zeros."""

    def __init__(self, array: Numbers) -> None:
        self.array = array
        self._row_bytes = array.itemsize * math.prod(array.shape[1:])
        self._mapping: mmap.mmap | None = None

    @staticmethod
    def zeros(dtype: Any, row_shape: Shape = (), rows: int = 0) -> Buffer:
        buffer = Buffer(np.zeros((0, *row_shape), dtype))
        buffer.resize(rows)
        return buffer

    @staticmethod
    def copy_of(array: Numbers) -> Buffer:
        """A buffer with these rows that, unlike Buffer(array), grows without copying them."""
        buffer = Buffer.zeros(array.dtype, array.shape[1:], len(array))
        buffer.array[...] = array
        return buffer

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def growth(self, rows: int) -> int:
        """The bytes that grow(rows) would add."""
        return (self._capacity_for(rows) - len(self.array)) * self._row_bytes

    def grow(self, rows: int) -> None:
        """Makes room for `rows` rows in all. Nobody may be reading."""
        self.resize(self._capacity_for(rows))

    def _capacity_for(self, rows: int) -> int:
        capacity = len(self.array)
        if rows <= capacity:
            return capacity
        return max(
            rows, capacity + (capacity if self.nbytes < _OWN_MAPPING_BYTES else capacity // 8)
        )

    def resize(self, rows: int) -> None:
        """Sets the number of rows, without a copy if the array's mapping can be resized."""
        if rows == len(self.array):
            return
        shape, dtype = (rows, *self.array.shape[1:]), self.array.dtype
        size = rows * self._row_bytes
        if size >= _OWN_MAPPING_BYTES and self._remap(shape):
            return
        mapping = _new_mapping(size) if size >= _OWN_MAPPING_BYTES else None
        array = np.zeros(shape, dtype) if mapping is None else _view(mapping, dtype, shape)
        kept = min(rows, len(self.array))
        array[:kept] = self.array[:kept]
        self.array, self._mapping = array, mapping

    def _remap(self, shape: Shape) -> bool:
        """Resizes the array's own mapping, and says whether that was possible."""
        if self._mapping is None:
            return False
        old_shape, dtype = self.array.shape, self.array.dtype
        # Shrinking keeps the rest of the last page, which later growth would bring back.
        self.array[shape[0] :].reshape(-1).view(np.uint8)[: mmap.PAGESIZE] = 0
        # A mapping refuses to move while any view of it is alive, ours included.
        del self.array
        try:
            _resize(self._mapping, shape[0] * self._row_bytes)
        except (AttributeError, BufferError, OSError, SystemError):
            self.array = _view(self._mapping, dtype, old_shape)
            return False
        self.array = _view(self._mapping, dtype, shape)
        return True


class RoomyBuffer(Buffer):
    """The first rows of a larger array, into which it grows without a copy while there is room."""

    def __init__(self, room: Numbers, rows: int) -> None:
        super().__init__(room[:rows])
        self._room: Numbers | None = room

    def resize(self, rows: int) -> None:
        if self._room is not None and len(self.array) <= rows <= len(self._room):
            self.array = self._room[:rows]
        else:
            super().resize(rows)
            self._room = None


def _new_mapping(size: int) -> mmap.mmap:
    """Maps zeroed memory, in huge pages where the system has them."""
    try:
        mapping = mmap.mmap(-1, _in_whole_huge_pages(size), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot map {size:,} bytes") from error
    if _HAS_HUGE_PAGES:
        mapping.resize(size)
        # Random reads of a large table otherwise spend much of their time on TLB misses.
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def _resize(mapping: mmap.mmap, size: int) -> None:
    old_size = len(mapping)
    if size > old_size:
        mapping.resize(_in_whole_huge_pages(size))
    mapping.resize(size)
    # The old end was filled with small pages, as a huge one did not fit there.
    seam = old_size - old_size % HUGE_PAGE_BYTES
    if _HAS_HUGE_PAGES and seam < old_size and seam + HUGE_PAGE_BYTES <= size:
        with contextlib.suppress(OSError):
            mapping.madvise(_MADV_COLLAPSE, seam, HUGE_PAGE_BYTES)


def _in_whole_huge_pages(size: int) -> int:
    """Rounds a size up so that Linux aligns the mapping, which otherwise loses its huge pages."""
    return size + -size % HUGE_PAGE_BYTES if _HAS_HUGE_PAGES else size


def _view(mapping: mmap.mmap, dtype: Any, shape: Shape) -> Numbers:
    return np.frombuffer(mapping, dtype).reshape(shape)
