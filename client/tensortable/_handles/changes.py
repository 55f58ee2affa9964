"""The changes of a table or an embedding, as users iterate over them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tensortable._arrays.outputs import exported, exported_as_arrow, keys_as_numpy
from tensortable._operations.changes import FeedReader, Update
from tensortable._transport.deadlines import is_cancelled
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import TensorTableError
from tensortable_core.fields import Field
from tensortable_core.kernels import changes
from tensortable_core.kernels.copies import as_read
from tensortable_core.kernels.net_changes import NetChanges
from tensortable_core.kernels.pending import joined
from tensortable_core.kernels.words import take_rows
from tensortable_core.spec import Kind, Spec

_ROW_NUMBER = Field("", DType.INT64)


class Change:
    """One write, or one part of the contents that follow a reset.

    To apply it, forget all rows if `reset`, drop the `removed` keys, and store `values` under
    `keys`. No key appears twice. An embedding's keys are its ids.
    """

    def __init__(
        self, update: Update, writes: list[changes.Change], cursor: bytes, *, reset: bool = False
    ) -> None:
        self.reset = reset
        # Pass it to `changes` to go on after this change.
        self.cursor = cursor
        # False from a reset until the last part of its contents. Until then, rows may be missing.
        self.complete = update.is_complete
        self._spec = update.spec
        arrays, self._removed = _merged(update.spec, writes)
        self._arrays: list[Array] = as_read(update.spec, arrays)

    @cached_property
    def keys(self) -> NDArray[Any]:
        return keys_as_numpy(self._spec, self._arrays[0])

    @cached_property
    def values(self) -> NDArray[Any]:
        """The keys' whole rows, as `export` gives them. If one has a null, use `to_arrow`."""
        arrays = self._arrays[self._spec.kind is Kind.EMBEDDING :]
        return exported(self._spec, [arrays], len(arrays[0]), "use to_arrow")[-1]

    @cached_property
    def removed(self) -> NDArray[Any]:
        """The keys that were removed, expired or evicted. Some may have had no row."""
        return keys_as_numpy(self._spec, self._removed)

    def to_arrow(self) -> Any:
        """The keys and the values as a `pyarrow.Table`, as `export_arrow` gives them."""
        return exported_as_arrow(self._spec, [self._arrays])

    def __repr__(self) -> str:
        reset = "reset, " if self.reset else ""
        return f"<Change: {reset}{len(self._arrays[0]):,} stored, {len(self._removed):,} removed>"


class Changes(Iterator[Change]):
    """What `changes` gives. After an error, such as a timeout, `next` goes on from the same place.

    It holds nothing on the server, so it needs no closing. One thread at a time may iterate.
    """

    def __init__(self, reader: FeedReader, *, follow: bool) -> None:
        self._reader, self._follow = reader, follow
        self._ready: deque[Change] = deque()
        self._is_closed = False

    def __next__(self) -> Change:
        self._fill()
        if not self._ready:
            raise StopIteration
        return self._ready.popleft()

    def close(self) -> None:
        """Ends the iteration. A `next` that waits on another thread ends within a second."""
        self._is_closed = True
        self._ready.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _fill(self) -> None:
        """Reads until a change is ready or there will be none. A cancellation loses nothing."""
        reader = self._reader
        while not (self._ready or self._is_closed or is_cancelled()):
            if reader.has_caught_up and not self._follow:
                return
            cursor, was_complete = reader.cursor, reader.is_complete
            try:
                if (update := reader.read(wait=self._follow)) and not self._is_closed:
                    self._ready += list(_changes_in(update, was_complete=was_complete))
            except BaseException as error:
                # A KeyboardInterrupt or a MemoryError can come once the reader has moved on.
                if not (self._ready or isinstance(error, TensorTableError)):
                    reader.seek(cursor)
                raise


def _merged(spec: Spec, writes: list[changes.Change]) -> tuple[list[Array], Array]:
    """The keys and values that the writes leave stored, and the keys that they leave removed."""
    # Numbers stand in for the rows, or each removed key would take a whole blank row.
    net, count = NetChanges(spec.key_field, [_ROW_NUMBER]), 0
    for write in writes:
        numbers: list[Array] = [np.arange(count, count + len(write.keys))] if write.values else []
        net.add(changes.Change(write.keys, numbers, evicted=write.evicted))
        count += sum(map(len, numbers))
    (keys, sources), is_removed = net.result()
    stores = [[write.keys, *write.values] for write in writes if write.values]
    if not stores:
        fields = spec.key_field, *spec.stored_fields[spec.kind is Kind.TABLE :]
        return [field.zeros((0,)) for field in fields], keys
    arrays = list(map(joined, zip(*stores, strict=True)))
    if len(kept := np.asarray(sources)[~is_removed]) < count:
        arrays = [take_rows(array, kept) for array in arrays]
    return arrays, take_rows(keys, is_removed.nonzero()[0])


def _changes_in(update: Update, *, was_complete: bool) -> Iterator[Change]:
    if was_complete and not update.reset:
        for write, cursor in zip(update.writes, update.cursors(), strict=True):
            if len(write.keys) or write.evicted is not None:
                yield Change(update, [write], cursor)
    elif update.reset or update.contents or update.writes or update.is_complete:
        # There is no cursor between a part and the writes that come with it.
        writes = [*filter(None, [update.contents]), *update.writes]
        yield Change(update, writes, update.cursor, reset=update.reset)
