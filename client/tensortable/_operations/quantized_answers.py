"""The answer of a read whose rows come quantised."""

from __future__ import annotations

from typing import Any, Protocol

from tensortable_core.arrays import Shape, flatten
from tensortable_core.kernels.quantized_reads import QuantizedRead


class Collector(Protocol):
    """Takes the parts of an answer, and gives its arrays."""

    # How many arrays each part has.
    array_count: int

    def add(self, arrays: list[Any], *, is_new: bool = False) -> None: ...

    def result(self) -> list[Any]: ...


class QuantizedAnswer:
    """Finishes the read on each part as it comes, and hands that on to the answer of the whole."""

    def __init__(self, read: QuantizedRead, keys: Any, shape: Shape, whole: Collector) -> None:
        """`keys` may be None if the read has no initial rows to make."""
        self._read, self._whole = read, whole
        self._keys: Any = None if keys is None else flatten(keys)
        self._shape = shape
        self.array_count = 1 + read.has_mask
        self._done = 0

    def add(self, arrays: list[Any], *, is_new: bool = False) -> None:
        span = slice(self._done, self._done + len(arrays[0]))
        self._done = span.stop
        self._whole.add(self._read.finish(arrays, self._keys, self._shape, span), is_new=True)

    def result(self) -> list[Any]:
        return self._whole.result()
