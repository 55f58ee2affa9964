"""Writes to a table whose results may depend on the rows that are stored."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensortable_core.arrays import Array, Indices, Mask, Numbers
from tensortable_core.errors import NotFoundError, Reason, quoted
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.columns import typical_row_bytes
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.kernels.writes import Store, Write
from tensortable_core.spec import Spec


class Upsert(Write):
    """Stores some or all of a record's fields, unless the stored row has a later event time.

    The fields go by name, because the table may gain others while the write waits.
    """

    def __init__(
        self, spec: Spec, keys: Array, values: Mapping[str, Array], *, keeps_others: bool
    ) -> None:
        super().__init__(Change(keys, list(values.values())))
        self.values, self._keeps_others = values, keeps_others
        self.reads_rows = keeps_others or bool(spec.event_time)

    def cost(self, contents: Contents) -> int:
        return super().cost(contents) + self._other_bytes(contents)

    def working_bytes(self, contents: Contents) -> int:
        return super().working_bytes(contents) + 2 * self._other_bytes(contents)

    def _other_bytes(self, table: Contents) -> int:
        """Roughly the size of the fields that are left out."""
        assert isinstance(table, TableContents)
        others = [column for column in table.values if column.field.name not in self.values]
        return len(self.given.keys) * typical_row_bytes(others, table.size) if others else 0

    def resolved(self, table: Contents) -> Write:
        assert isinstance(table, TableContents)
        spec, keys, values = table.spec, self.given.keys, dict(self.values)
        if self.reads_rows:
            rows = table.locate(keys)
            if spec.event_time in values:
                times = spec.event_times(values[spec.event_time])
                wins = _is_newest(keys, times) & _is_current(table, rows, times)
                if len(kept := wins.nonzero()[0]) < len(rows):
                    keys, rows = take_rows(keys, kept), rows.take(kept)
                    values = {name: take_rows(array, kept) for name, array in values.items()}
            if self._keeps_others:
                values |= self._stored_fields(table, keys, rows)
        return Store(Change(keys, spec.with_nulls(values, keys)))

    def _stored_fields(self, table: TableContents, keys: Array, rows: Indices) -> dict[str, Array]:
        """The fields that are left out, as they are stored. A new key's are null."""
        missing, stored = (rows < 0).nonzero()[0], {}
        for column in table.values:
            if (name := column.field.name) in self.values:
                continue
            if len(missing) and not table.spec.may_be_null(column.field):
                raise NotFoundError(
                    f"the key {table.spec.show_key(keys, int(missing[0]))} is missing, and a new "
                    f"row needs the field {quoted(name)}, which cannot be null",
                    Reason.KEY_NOT_FOUND,
                )
            stored[name] = array = column.take(rows)
            if isinstance(array, np.ndarray):
                array[missing] = 0
        return stored


class IfAbsent(Write):
    """Makes a store for only the keys that have no row. The first of a repeated key wins."""

    reads_rows = True

    def __init__(self, store: Write) -> None:
        super().__init__(store.given)
        self._store = store
        # Once it is planned: whether each key was stored.
        self.is_stored: Mask = np.zeros(0, np.bool_)

    def cost(self, contents: Contents) -> int:
        return 2 * self._store.cost(contents)

    def working_bytes(self, contents: Contents) -> int:
        return self._store.working_bytes(contents) + self.given.nbytes

    def resolved(self, table: Contents) -> Write:
        assert isinstance(table, TableContents)
        keys, values, store = self.given.keys, self.given.values, self._store
        if isinstance(store, Upsert):
            values = table.spec.with_nulls(store.values, keys)
        self.is_stored = (table.locate(keys) < 0) & _is_first(keys)
        if len(kept := self.is_stored.nonzero()[0]) < len(keys):
            keys, values = take_rows(keys, kept), [take_rows(array, kept) for array in values]
        return Store(Change(keys, values))


def _is_first(keys: Array) -> Mask:
    """Whether each key is the first of its repeats."""
    last = KeyBatch(keys, np.uint64(0)).last_occurrences()
    is_first = np.full(len(keys), last is None)
    if last is not None:
        is_first[np.unique(last, return_index=True)[1]] = True
    return is_first


def _is_newest(keys: Array, times: Numbers) -> Mask:
    """Whether each row has the latest time among those with its key, and is the last that does."""
    last = KeyBatch(keys, np.uint64(0)).last_occurrences()
    is_newest = np.ones(len(times), np.bool_)
    if last is not None:
        order = times.argsort(kind="stable")
        order = order.take(last.take(order).argsort(kind="stable"))
        is_newest[order[:-1]] = np.diff(last.take(order)) != 0
    return is_newest


def _is_current(table: TableContents, rows: Indices, times: Numbers) -> Mask:
    """Whether each time is at least that of the stored row, if there is one."""
    spec, is_current = table.spec, rows < 0
    present = (~is_current).nonzero()[0]
    stored = spec.event_times(table.values[spec.event_field_number].take(rows.take(present)))
    is_current[present] = times.take(present) >= stored
    return is_current
