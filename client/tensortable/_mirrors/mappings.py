"""A file as an array: read-only, or with edits and room to grow that only this process sees."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensortable_core.arrays import Shape
from tensortable_core.kernels.buffer import HUGE_PAGE_BYTES, Buffer, RoomyBuffer

# A smaller file is read. A mapping may cost a file descriptor, and cannot be empty.
_LEAST_MAPPED_BYTES = 16 * mmap.PAGESIZE
# Python names neither of these.
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


class Memory(NamedTuple):
    """A file's bytes, and any room after them."""

    data: mmap.mmap | bytes | bytearray
    nbytes: int


def map_shared(path: Path) -> Memory:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < _LEAST_MAPPED_BYTES:
            return Memory(data := file.read(), len(data))
        return Memory(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), len(mapping))


def map_with_room(path: Path) -> Memory:
    """Maps the file copy-on-write, at the start of private memory that is three times as long.

    Only the pages that this process writes take memory of its own.
    """
    with path.open("rb") as file:
        if (nbytes := os.fstat(file.fileno()).st_size) < _LEAST_MAPPED_BYTES:
            return Memory(data := bytearray(file.read()), len(data))
        size, flags = 3 * nbytes + 2 * HUGE_PAGE_BYTES, mmap.MAP_PRIVATE | _MAP_NORESERVE
        # A length in whole huge pages has Linux align the mapping to them.
        room = mmap.mmap(-1, size - size % HUGE_PAGE_BYTES, flags=flags)
        if nbytes >= 8 * HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                room.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(room))
        access = mmap.PROT_READ | mmap.PROT_WRITE
        # This replaces the first pages of `room`, which unmaps the file too when it is dropped.
        if _system_mmap()(start, nbytes, access, flags | _MAP_FIXED, file.fileno(), 0) != start:
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
        return Memory(room, nbytes)


@functools.cache
def _system_mmap() -> Any:
    """The C library's mmap, as Python's cannot choose the address."""
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return function


def view(memory: Memory, dtype: Any, row_shape: Shape, rows: int | None) -> Buffer:
    width = math.prod(row_shape)
    row_bytes = np.dtype(dtype).itemsize * width
    if rows is None:
        rows = memory.nbytes // row_bytes
    if len(memory.data) == memory.nbytes:
        return Buffer(np.frombuffer(memory.data, dtype).reshape(rows, *row_shape))
    room = len(memory.data) // row_bytes
    array = np.frombuffer(memory.data, dtype, room * width).reshape(room, *row_shape)
    return RoomyBuffer(array, rows)
