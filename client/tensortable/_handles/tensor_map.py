"""The handle of a TensorMap."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.tensor_lists import to_packed
from tensortable._arrays.typed_outputs import NO_DEFAULT
from tensortable._files import map_files
from tensortable._files.writers.destination import Destination
from tensortable._handles.handle import Handle, target_of
from tensortable._handles.rows import Saved
from tensortable._operations import maps, writes
from tensortable._progress import ProgressOption, showing
from tensortable._tracing import traced_methods
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.strings import Strings

Many: TypeAlias = Iterable[ArrayLike]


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

    def insert_many(
        self, keys: Many, values: Many, *, overwrite: bool = True, timeout: float | None = None
    ) -> NDArray[np.bool_]:
        """As `insert` for each key in turn, in one atomic call. It gives whether each was stored.

        The keys, and the values, are a list of any tensors, or one array with a slice for each.
        """
        packed = self._packed(keys, "key"), self._packed(values, "value")
        return self._attempt(timeout, maps.insert_many, *packed, overwrite=overwrite)

    def lookup_many(
        self, keys: Many, default: Any = NO_DEFAULT, *, timeout: float | None = None
    ) -> list[Any]:
        """A list of the keys' values, as of one instant.

        A missing key gets `default` itself, even None. Without one it raises as in `lookup`.
        """
        return self._attempt(timeout, maps.lookup_many, self._packed(keys, "key"), default)

    def erase_many(
        self, keys: Many, *, missing_ok: bool = False, timeout: float | None = None
    ) -> None:
        """Erases all the keys or none. A missing key raises as in `erase`, unless `missing_ok`."""
        self._attempt(timeout, maps.erase_many, self._packed(keys, "key"), missing_ok=missing_ok)

    def _packed(self, given: Many, noun: str) -> Strings:
        """Packs before any attempt, as an iterator can be read only once."""
        try:
            return to_packed(given, noun)
        except InvalidArgumentError as error:
            raise error.about(self._target.label) from None

    def has_key(self, key: ArrayLike, *, timeout: float | None = None) -> bool:
        return self._attempt(timeout, maps.has_key, key)

    def __contains__(self, key: ArrayLike) -> bool:
        return self.has_key(key)

    def head(
        self, n: int = 5, *, timeout: float | None = None
    ) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Up to `n` of the pairs that `items` gives."""
        limit = checked_integer(n, "n", least=0)
        keys, values = self._attempt(timeout, maps.entries, with_values=True, limit=limit)
        return list(zip(keys, values, strict=True))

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

    def configure(self, *, replicas: int, timeout: float | None = None) -> None:
        """Changes the count of replicas, as `Table.configure` does."""
        self._attempt(timeout, writes.configure, replicas=replicas)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> None:
        """Writes the entries of one instant to a path or a URL, for `Client.load_map`.

        The file has the bytes of `encode`, and appears only when it is complete. `timeout` bounds
        each step.
        """
        self._save(path, progress=progress, timeout=timeout)

    def _save(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool = False,
        since: bytes | None = None,
        format: str | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> Saved:
        if state or since is not None:
            raise InvalidArgumentError(
                "a map has no checkpoints or increments", Reason.BAD_ARGUMENT
            )
        destination = Destination(path, state=False)
        map_files.check_name(destination.name, format)
        with showing(progress, "Saving", self.name) as counted, destination.writing() as file:
            responses = self._attempt(timeout, maps.open_entries)
            count = map_files.write(responses, file, destination.name, counted)
        return Saved(destination.name, map_files.FORMAT, count, destination.nbytes)
