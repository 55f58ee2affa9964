"""The handle of a TensorMap."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray

from tensortable._handles.handle import Handle, target_of
from tensortable._plans import maps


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
        return self._attempt(
            lambda _, reach: maps.insert(reach, key, value, overwrite=overwrite), timeout
        )

    def lookup(self, key: ArrayLike, *, timeout: float | None = None) -> NDArray[Any]:
        """A missing key raises InvalidArgumentError, as in TensorFlow."""
        return self._attempt(lambda _, reach: maps.lookup(reach, key), timeout)

    def erase(self, key: ArrayLike, *, timeout: float | None = None) -> None:
        """A missing key raises InvalidArgumentError, as in TensorFlow."""
        self._attempt(lambda _, reach: maps.erase(reach, key), timeout)

    def has_key(self, key: ArrayLike, *, timeout: float | None = None) -> bool:
        return self._attempt(lambda _, reach: maps.has_key(reach, key), timeout)

    def keys(self, *, timeout: float | None = None) -> list[NDArray[Any]]:
        return self._attempt(lambda _, reach: maps.entries(reach, with_values=False), timeout)[0]

    def items(self, *, timeout: float | None = None) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        keys, values = self._attempt(
            lambda _, reach: maps.entries(reach, with_values=True), timeout
        )
        return list(zip(keys, values, strict=True))

    def stack_keys(self, key_dtype: DTypeLike, *, timeout: float | None = None) -> NDArray[Any]:
        """The keys along a new first axis. There must be some, of this dtype and one shape."""
        return self._attempt(lambda _, reach: maps.stack_keys(reach, key_dtype), timeout)

    def copy(self, name: str | None = None, *, timeout: float | None = None) -> TensorMap:
        """A map with the same entries, which shares their storage until either is written."""
        target = self._attempt(lambda context, reach: maps.copy(context, reach, name), timeout)
        return TensorMap(self._session, target)

    def add(self, other: TensorMap, *, timeout: float | None = None) -> TensorMap:
        """A private map with the union of the keys, and the values under shared keys added."""
        theirs = target_of(other, self._session, "other")
        target = self._run(lambda context: maps.add(context, self._target, theirs), timeout)
        return TensorMap(self._session, target)

    def zeros_like(self, *, timeout: float | None = None) -> TensorMap:
        """A private empty map, which is the zero of `add`."""
        target = self._run(lambda context: maps.zeros_like(context, self._target), timeout)
        return TensorMap(self._session, target)

    def encode(self, *, timeout: float | None = None) -> bytes:
        """The map as versioned bytes, for `Client.decode_map`."""
        return self._attempt(lambda _, reach: maps.encode(reach), timeout)
