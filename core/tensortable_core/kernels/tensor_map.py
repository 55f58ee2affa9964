"""A TensorMap's contents, with copy-on-write."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeAlias

import numpy as np

from tensortable_core.arrays import Array, Shape, check_shape, concatenate, dtype_of, summarize
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.changes import Change, Edit, Steps
from tensortable_core.strings import Strings

Identity: TypeAlias = tuple[DType, Shape, bytes]
# It is called before bytes are taken, when it may raise, and with a negative number once freed.
Meter: TypeAlias = Callable[[int], None]
# It gets a dict that no map uses any more, and its size, and clears it. Any thread may call it.
Disposer: TypeAlias = Callable[[dict[Identity, "Entry"], int], None]

# What Python spends on an entry beside its tensors' bytes, and on its place in one dict.
_ENTRY_OVERHEAD = 600
_SLOT_OVERHEAD = 64
# A call into C holds the GIL, so none is given more entries than this.
_BLOCK = 4096


def _as_stored(array: Array) -> Array:
    """Copies an array, because the original may be a view of a whole message."""
    if isinstance(array, Strings):
        return Strings(DType.BYTES, array.shape, array.data.copy(), array.offsets.copy())
    return array.copy()


def identity_of(key: Array) -> Identity:
    """What two keys must share to be the same key."""
    if isinstance(key, Strings):
        return DType.BYTES, key.shape, key.offsets.tobytes() + key.data.tobytes()
    return dtype_of(key), key.shape, key.tobytes()


def unmetered(nbytes: int) -> None:
    """The Meter that counts nothing."""


class Entry:
    """An immutable key and value, which any number of maps can share. It is metered only once."""

    __slots__ = ("_meter", "identity", "key", "nbytes", "value")

    def __init__(self, key: Array, value: Array, meter: Meter = unmetered) -> None:
        self._meter: Meter = unmetered
        self.nbytes = 2 * key.nbytes + value.nbytes + _ENTRY_OVERHEAD
        meter(self.nbytes)
        self._meter = meter
        self.key, self.value = _as_stored(key), _as_stored(value)
        self.identity = identity_of(key)

    def __del__(self) -> None:
        self._meter(-self.nbytes)


class _Storage:
    """Entries that copies of a map share until one of the copies is written."""

    def __init__(self, entries: dict[Identity, Entry], nbytes: int) -> None:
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
        by_identity = {entry.identity: entry for entry in entries}
        nbytes = sum(entry.nbytes for entry in by_identity.values())
        return MapContents(_Storage(by_identity, nbytes), meter)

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
        # What is left of the overhead stands for each tensor's dtype and shape.
        return self.nbytes - self.size * (_ENTRY_OVERHEAD - 16)

    @property
    def _is_shared(self) -> bool:
        return len(self._storage.users) > 1

    def copy(self) -> MapContents:
        """Copies in constant time. No edit may be planned and not yet applied."""
        return MapContents(self._storage, self._meter)

    def entries(self) -> Iterable[Entry]:
        return self._storage.entries.values()

    def get(self, key: Array) -> Entry | None:
        return self._storage.entries.get(identity_of(key))

    def __contains__(self, identity: Identity) -> bool:
        return identity in self._storage.entries

    def planning_cost(self, change: Change) -> int:
        return change.nbytes + self._is_shared * self.size * _ENTRY_OVERHEAD

    def working_bytes(self, change: Change) -> int:
        return change.keys.nbytes

    def plan(self, *changes: Change) -> Edit:
        """The edit that applies the changes in order."""
        is_shared = self._is_shared and bool(changes)
        entries = [Entry(c.keys, c.values[0], self._meter) if c.values else None for c in changes]
        own = self._storage.copy() if is_shared else None

        def steps() -> Steps:
            if own:
                self._storage.users.discard(self)
                self._storage = own
                own.users.add(self)
            storage = self._storage
            for change, entry in zip(changes, entries, strict=True):
                if entry:
                    old = storage.entries.get(entry.identity)
                    storage.entries[entry.identity] = entry
                    storage.nbytes += entry.nbytes
                else:
                    old = storage.entries.pop(identity_of(change.keys), None)
                storage.nbytes -= old.nbytes if old else 0
            yield

        # Erasing is how memory is freed, so it never asks for any.
        return Edit(steps, self.size * _SLOT_OVERHEAD if is_shared and any(entries) else 0)

    def stack_keys(self, dtype: DType) -> Array:
        """All the keys as one array. They must have this dtype, and one shape."""
        keys = [entry.key for entry in self.entries()]
        if not keys:
            raise InvalidArgumentError("an empty map has no keys to stack", Reason.BAD_ARGUMENT)
        for key in keys:
            if not dtype.accepts(dtype_of(key)):
                raise InvalidArgumentError(
                    f"expected keys of {dtype}; found {summarize(key)}", Reason.BAD_DTYPE
                )
            if key.shape != keys[0].shape:
                raise InvalidArgumentError(
                    f"keys must have one shape to stack; found {keys[0].shape} and {key.shape}",
                    Reason.BAD_SHAPE,
                )
        check_shape((len(keys), *keys[0].shape), "the stack of keys")
        blocks = (keys[start : start + _BLOCK] for start in range(0, len(keys), _BLOCK))
        return concatenate([concatenate([k.reshape((1, *k.shape)) for k in b]) for b in blocks])

    def add(self, other: MapContents) -> MapContents:
        """The union of the two, with the values under shared keys added."""
        total = self._storage.copy()
        for identity, theirs in other._storage.entries.items():
            if mine := total.entries.get(identity):
                total.entries[identity] = Entry(mine.key, _sum(mine, theirs), self._meter)
            else:
                total.entries[identity] = theirs
                total.nbytes += theirs.nbytes
        return MapContents(total, self._meter)


def no_such_key(key: Array) -> InvalidArgumentError:
    return InvalidArgumentError(f"there is no key {summarize(key)}", Reason.KEY_NOT_FOUND)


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
