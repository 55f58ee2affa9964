"""Arrays of strings, as bytes and offsets. numpy's own S and U arrays drop trailing NULs."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortable_core.dtypes import DType


@dataclass(frozen=True, slots=True, eq=False)
class Strings:
    """An array of strings. Element i, in row-major order, is data[offsets[i]:offsets[i + 1]].

    offsets[0] is 0.
    """

    dtype: DType
    shape: tuple[int, ...]
    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @staticmethod
    def from_lengths(dtype: DType, data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> Strings:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        return Strings(dtype, (len(lengths),), data, offsets)

    @staticmethod
    def from_bytes(dtype: DType, items: Sequence[bytes]) -> Strings:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return Strings.from_lengths(dtype, np.frombuffer(b"".join(items), np.uint8), lengths)

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.offsets.nbytes

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Strings:
        start, stop, _ = rows.indices(len(self))
        width = self.size // max(len(self), 1)
        offsets = self.offsets[start * width : stop * width + 1]
        data = self.data[offsets[0] : offsets[-1]]
        return Strings(self.dtype, (stop - start, *self.shape[1:]), data, offsets - offsets[0])

    def reshape(self, shape: tuple[int, ...]) -> Strings:
        return Strings(self.dtype, shape, self.data, self.offsets)

    def copy(self) -> Strings:
        return Strings(self.dtype, self.shape, self.data.copy(), self.offsets.copy())

    def element(self, position: int) -> bytes:
        return self.data[self.offsets[position] : self.offsets[position + 1]].tobytes()

    def to_bytes(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def to_objects(self) -> NDArray[Any]:
        """An object array of `str` or `bytes`, as the dtype says."""
        items = self.to_bytes()
        objects = np.empty(self.size, object)
        objects[:] = list(map(bytes.decode, items)) if self.dtype is DType.STR else items
        return objects.reshape(self.shape)

    def first_invalid_utf8(self) -> int | None:
        """The position of the first element that is not UTF-8, if there is one."""
        if not self.data.size or self.data.max() < 0x80:
            return None
        # The whole can be valid while a character is cut in two between neighbours.
        starts = self.offsets[(self.offsets > 0) & (self.offsets < self.data.size)]
        bad_bytes: list[int] = (starts[self.data.take(starts) & 0xC0 == 0x80][:1] - 1).tolist()
        try:
            codecs.decode(self.data.data, "utf-8")
        except UnicodeDecodeError as error:
            bad_bytes.append(error.start)
        if not bad_bytes:
            return None
        position = int(self.offsets.searchsorted(min(bad_bytes), "right")) - 1
        # A stray continuation byte after a whole character is the later element's fault.
        while self.element(position).decode(errors="ignore").encode() == self.element(position):
            position += 1
        return position
