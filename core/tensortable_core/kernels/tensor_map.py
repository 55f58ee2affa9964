"""A TensorMap's contents, with copy-on-write."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np

from tensortable_core.arrays import Array, check_shape, concatenate, dtype_of, summarize
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.changes import Change, Edit, Steps
from tensortable_core.limits import KIB, MAX_MAP_KEYS
from tensortable_core.packed_tensors import (
    checked_list,
    layout_of,
    pack,
    pieces_of,
    stacked,
    unpack,
    views_of,
)
from tensortable_core.strings import Strings

# It is called before bytes are taken, when it may raise, and with a negative number once freed.
Meter: TypeAlias = Callable[[int], None]
# It gets a dict that no map uses any more, and its size, and clears it. Any thread may call it.
Disposer: TypeAlias = Callable[[dict[bytes, "Entry"], int], None]

# Roughly the temporary memory that one key of a call takes, beside its bytes.
KEY_BYTES = 128
# What Python spends on an entry beside its tensors' bytes, and on its place in one dict.
_ENTRY_OVERHEAD = 240
_SLOT_OVERHEAD = 64
# Python's work on one entry takes as long as working through this many bytes.
_ENTRY_COST = 4 * KIB
# A call into C holds the GIL, so none is given more entries than this.
_BLOCK = 4096


def unmetered(nbytes: int) -> None:
    """The Meter that counts nothing."""


class Entry:
    """An immutable key and value, which any number of maps can share. It is metered only once."""

    __slots__ = ("_meter", "nbytes", "packed_key", "packed_value")

    def __init__(self, key: bytes, value: Sequence[bytes | memoryview], meter: Meter) -> None:
        """Takes packed tensors. The value comes in pieces, which are copied once metered."""
        self._meter: Meter = unmetered
        self.nbytes = len(key) + sum(map(len, value)) + _ENTRY_OVERHEAD
        meter(self.nbytes)
        self._meter = meter
        self.packed_key, self.packed_value = key, b"".join(value)

    @staticmethod
    def of(key: Array, value: Array, meter: Meter = unmetered) -> Entry:
        return Entry(pack(key), pieces_of(value), meter)

    @property
    def key(self) -> Array:
        return unpack(self.packed_key)

    @property
    def value(self) -> Array:
        return unpack(self.packed_value)

    def __del__(self) -> None:
        self._meter(-self.nbytes)


class _Storage:
    """Entries that copies of a map share until one of the copies is written."""

    def __init__(self, entries: dict[bytes, Entry], nbytes: int) -> None:
        self.entries = entries
        self.nbytes = nbytes
        self.users: weakref.WeakSet[MapContents] = weakref.WeakSet()
        self.dispose: Disposer | None = None

    def copy(self) -> _Storage:
        copy, items = _Storage({}, self.nbytes), iter(self.entries.items())
        for _ in range(0, len(self.entries), _BLOCK):
            copy.entries.update(islice(items, _BLOCK))
        copy.dispose = self.dispose
        return copy

    def __del__(self) -> None:
        if self.dispose:
            self.dispose(self.entries, self.nbytes)


class MapContents:
    """A map's entries, from any tensor to any tensor."""

    def __init__(self, storage: _Storage | None = None, meter: Meter = unmetered) -> None:
        self._storage = storage or _Storage({}, 0)
        self._storage.users.add(self)
        self._meter = meter

    @staticmethod
    def from_entries(entries: Iterable[Entry], meter: Meter = unmetered) -> MapContents:
        by_key = {entry.packed_key: entry for entry in entries}
        nbytes = sum(entry.nbytes for entry in by_key.values())
        return MapContents(_Storage(by_key, nbytes), meter)

    def dispose_with(self, dispose: Disposer) -> None:
        """Chooses what frees the entries, once this map and its copies are all gone."""
        self._storage.dispose = dispose

    @property
    def size(self) -> int:
        return len(self._storage.entries)

    @property
    def nbytes(self) -> int:
        """The size of the entries, including those that are shared with other maps."""
        return self._storage.nbytes

    @property
    def own_bytes(self) -> int:
        return 0 if self._is_shared else self.size * _SLOT_OVERHEAD

    @property
    def live_bytes(self) -> int:
        # What is left of the overhead stands for the framing of an entry's two tensors.
        return self.nbytes - self.size * (_ENTRY_OVERHEAD - 16)

    @property
    def reading_cost(self) -> int:
        """The cost of a job that unpacks every entry."""
        return self.nbytes + self.size * _ENTRY_COST

    @property
    def _is_shared(self) -> bool:
        return len(self._storage.users) > 1

    def copy(self) -> MapContents:
        """Copies in constant time. No edit may be planned and not yet applied."""
        return MapContents(self._storage, self._meter)

    def entries(self) -> Iterable[Entry]:
        return self._storage.entries.values()

    def get(self, keys: Sequence[bytes]) -> list[Entry | None]:
        """The entry of each packed key."""
        found: list[Entry | None] = []
        for start in range(0, len(keys), _BLOCK):
            found += map(self._storage.entries.get, keys[start : start + _BLOCK])
        return found

    def __contains__(self, key: bytes) -> bool:
        return key in self._storage.entries

    def planning_cost(self, change: Change) -> int:
        copying = self._is_shared * self.size * 2 * _ENTRY_OVERHEAD
        return change.nbytes + _key_count(change) * _ENTRY_COST + copying

    def working_bytes(self, change: Change) -> int:
        return 2 * change.keys.nbytes + _key_count(change) * KEY_BYTES

    def _new_entries(self, change: Change) -> Iterable[tuple[bytes, Entry | None]]:
        """Each key of the change, with its entry or with None to erase it."""
        if not change.values:
            return ((key, None) for key in keys_of(change))
        if not change.is_packed:
            entry = Entry.of(change.keys, change.values[0], self._meter)
            return [(entry.packed_key, entry)]
        values, entries = checked_values(change), []
        for key, value in zip(keys_of(change), views_of(values), strict=True):
            # Whatever is stored must unpack later.
            unpack(key), unpack(value)
            entries.append((key, Entry(key, (value,), self._meter)))
        return entries

    def plan(self, *changes: Change) -> Edit:
        """The edit that applies the changes in order."""
        is_shared = self._is_shared and any(map(_key_count, changes))
        entries = [pair for change in changes for pair in self._new_entries(change)]
        own = self._storage.copy() if is_shared else None

        def steps() -> Steps:
            if own:
                self._storage.users.discard(self)
                self._storage = own
                own.users.add(self)
            storage = self._storage
            for key, entry in entries:
                if entry:
                    old = storage.entries.get(key)
                    if old:
                        # The dict keeps its first key, which must not be held twice.
                        entry.packed_key = old.packed_key
                    storage.entries[key] = entry
                    storage.nbytes += entry.nbytes
                else:
                    old = storage.entries.pop(key, None)
                storage.nbytes -= old.nbytes if old else 0
            yield

        # Erasing is how memory is freed, so it never asks for any.
        stores = any(change.values for change in changes)
        return Edit(steps, self.size * _SLOT_OVERHEAD if is_shared and stores else 0)

    def stack_keys(self, dtype: DType) -> Array:
        """All the keys as one array. They must have this dtype, and one shape."""
        keys = [entry.packed_key for entry in self.entries()]
        if not keys:
            raise InvalidArgumentError("an empty map has no keys to stack", Reason.BAD_ARGUMENT)
        first = layout_of(keys[0])
        header = keys[0][: first.start]
        other = next((key for key in keys if not key.startswith(header)), None)
        for key in map(unpack, [keys[0], other] if other else keys[:1]):
            if not dtype.accepts(dtype_of(key)):
                raise InvalidArgumentError(
                    f"expected keys of {dtype}; found {summarize(key)}", Reason.BAD_DTYPE
                )
            if key.shape != first.shape:
                raise InvalidArgumentError(
                    f"keys must have one shape to stack; found {first.shape} and {key.shape}",
                    Reason.BAD_SHAPE,
                )
        check_shape((len(keys), *first.shape), "the stack of keys")
        return concatenate([stacked(keys[at : at + _BLOCK]) for at in range(0, len(keys), _BLOCK)])

    def add(self, other: MapContents) -> MapContents:
        """The union of the two, with the values under shared keys added."""
        total = self._storage.copy()
        for key, theirs in other._storage.entries.items():
            if mine := total.entries.get(key):
                value = pieces_of(_sum(mine, theirs))
                total.entries[key] = Entry(mine.packed_key, value, self._meter)
            else:
                total.entries[key] = theirs
                total.nbytes += theirs.nbytes
        return MapContents(total, self._meter)


def checked_keys(keys: Array) -> Strings:
    """A call's list of packed keys."""
    packed = checked_list(keys, "keys")
    check_key_count(len(packed))
    return packed


def check_key_count(count: int) -> None:
    if count > MAX_MAP_KEYS:
        raise InvalidArgumentError(
            f"a call on a map has at most {MAX_MAP_KEYS:,} keys", Reason.OVER_LIMIT
        )


def checked_values(change: Change) -> Strings:
    """The list of packed values in a change that stores many entries."""
    values = checked_list(change.values[0], "values")
    if len(values) != (count := len(checked_keys(change.keys))):
        raise InvalidArgumentError(
            f"expected a value for each of {count:,} keys; got {len(values):,}", Reason.BAD_SHAPE
        )
    return values


def keys_of(change: Change) -> list[bytes]:
    """The change's keys, packed."""
    return checked_keys(change.keys).to_bytes() if change.is_packed else [pack(change.keys)]


def _key_count(change: Change) -> int:
    return change.keys.size if change.is_packed else 1


def no_such_key(key: bytes) -> InvalidArgumentError:
    return InvalidArgumentError(f"there is no key {summarize(unpack(key))}", Reason.KEY_NOT_FOUND)


def _sum(left: Entry, right: Entry) -> Array:
    """The sum of two entries' values, which must have one numeric dtype and one shape."""
    first, second = left.value, right.value
    dtypes = dtype_of(first), dtype_of(second)
    if isinstance(first, Strings) or isinstance(second, Strings) or DType.BOOL in dtypes:
        problem, reason = "must be numbers", Reason.BAD_DTYPE
    elif dtypes[0] is not dtypes[1]:
        problem, reason = "must have one dtype", Reason.BAD_DTYPE
    elif first.shape != second.shape:
        problem, reason = "must have one shape", Reason.BAD_SHAPE
    else:
        with np.errstate(all="ignore"):
            return np.asarray(first + second)
    raise InvalidArgumentError(
        f"to be added, the values under the key {summarize(left.key)} {problem}; "
        f"got {dtypes[0]} {first.shape} and {dtypes[1]} {second.shape}",
        reason,
    )
