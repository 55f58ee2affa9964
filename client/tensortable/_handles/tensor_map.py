"""The handle of a TensorMap."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray

from tensortable._handles.handle import Handle, target_of
from tensortable._operations import maps
from tensortable._tracing import traced_methods


@traced_methods
class TensorMap(Handle):
    """A map from whole tensors to tensors. Keys are equal when dtype, shape and bytes are.

    A Python int is an int64 scalar, a float is a float64 one, and strings come back as bytes.
    """

    def insert(
        self,
        key: ArrayLike,
        value: ArrayLike,
        *,
        overwrite: bool = True,
        timeout: float | None = None,
    ) -> bool:
        """Whether it stored the value."""
        return self._attempt(timeout, maps.insert, key, value, overwrite=overwrite)

    def lookup(self, key: ArrayLike, *, timeout: float | None = None) -> NDArray[Any]:
        """A missing key raises InvalidArgumentError, as in TensorFlow."""
        return self._attempt(timeout, maps.lookup, key)

    def erase(self, key: ArrayLike, *, timeout: float | None = None) -> None:
        """A missing key raises InvalidArgumentError, as in TensorFlow."""
        self._attempt(timeout, maps.erase, key)

    def has_key(self, key: ArrayLike, *, timeout: float | None = None) -> bool:
        return self._attempt(timeout, maps.has_key, key)

    def keys(self, *, timeout: float | None = None) -> list[NDArray[Any]]:
        return self._attempt(timeout, maps.entries, with_values=False)[0]

    def items(self, *, timeout: float | None = None) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        keys, values = self._attempt(timeout, maps.entries, with_values=True)
        return list(zip(keys, values, strict=True))

    def stack_keys(self, key_dtype: DTypeLike, *, timeout: float | None = None) -> NDArray[Any]:
        """The keys along a new first axis. There must be some, of this dtype and one shape."""
        return self._attempt(timeout, maps.stack_keys, key_dtype)

    def copy(self, name: str | None = None, *, timeout: float | None = None) -> TensorMap:
        """A map with the same entries, which shares their storage until either is written."""
        return TensorMap(self._session, self._attempt(timeout, maps.copy, name))

    def add(self, other: TensorMap, *, timeout: float | None = None) -> TensorMap:
        """A private map with the union of the keys, and the values under shared keys added."""
        theirs = target_of(other, self._session, "other")
        return TensorMap(self._session, maps.add(self._begin(timeout), self._target, theirs))

    def zeros_like(self, *, timeout: float | None = None) -> TensorMap:
        """A private empty map, which is the zero of `add`."""
        return TensorMap(self._session, maps.zeros_like(self._begin(timeout), self._target))

    def encode(self, *, timeout: float | None = None) -> bytes:
        """The map as versioned bytes, for `Client.decode_map`."""
        return self._attempt(timeout, maps.encode)
