"""The tables that hold feature views, and the reads and writes of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import pyarrow as pa

from tensortable import Client, InvalidArgumentError, NotFoundError, Table
from tensortable.adapters import spec_of

T = TypeVar("T")

# Feast ends a view's name with a colon in a reference to a feature, so no feature has this name.
EVENT_TIME = "feast:event_time"
EVENT_TIME_TYPE = pa.timestamp("us", "UTC")


class Read(NamedTuple):
    """Some features of some entities, from one table."""

    table: str
    keys: list[bytes]
    features: Sequence[str]


class ViewTables:
    """Each table has a view's entities as keys, their event times, and a field for each feature.

    Tables and fields are made when they are first needed, as Feast writes some views that it never
    applies. What does not exist reads as nulls.
    """

    def __init__(self, client: Client, shards: int, ttl: float | None) -> None:
        self.client, self._shards, self._ttl = client, shards, ttl
        self._handles: dict[str, Table] = {}

    def apply(self, name: str, features: Iterable[str]) -> None:
        """Brings a table's fields and settings up to date."""
        self._handles.pop(name, None)
        table = self._writable(name, list(features))
        if table.info().ttl != self._ttl:
            table.configure(ttl=self._ttl)

    def write(self, name: str, keys: list[bytes], rows: pa.Table) -> None:
        """Stores the columns given, in each row that is no older than the stored one."""
        self._retrying(lambda: self._writable(name, rows.column_names).update(keys, rows))

    def read(self, reads: Sequence[Read]) -> list[pa.Table]:
        """The event times and the stored features of each read, in one round trip."""
        return self._retrying(lambda: self._read(reads))

    def delete(self, is_unwanted: Callable[[str], bool]) -> None:
        for info in self.client.list_resources():
            if info.name and is_unwanted(info.name):
                self._handles.pop(info.name, None)
                with contextlib.suppress(NotFoundError):
                    self.client.open_table(info.name).delete()

    def _read(self, reads: Sequence[Read]) -> list[pa.Table]:
        batch, tables = self.client.batch(), [self._open(it.table, it.features) for it in reads]
        for read, table in zip(reads, tables, strict=True):
            if table is not None:
                fields = _fields_of(table) & {EVENT_TIME, *read.features}
                batch.find_arrow(table, read.keys, fields=sorted(fields))
        found = iter(batch.run())
        return [
            _no_rows(len(read.keys)) if table is None else next(found)
            for read, table in zip(reads, tables, strict=True)
        ]

    def _open(self, name: str, features: Iterable[str]) -> Table | None:
        """The table, if it exists. It asks the server only if the handle lacks a feature."""
        table = self._handles.get(name)
        if table is None or not _fields_of(table).issuperset(features):
            try:
                table = self._handles[name] = self.client.open_table(name)
            except NotFoundError:
                return None
        return table

    def _writable(self, name: str, features: Sequence[str]) -> Table:
        table = self._open(name, features)
        if table is None:
            table = self._handles[name] = self.client.create_table(
                name,
                key_dtype="bytes",
                value_dtype={EVENT_TIME: EVENT_TIME_TYPE},
                event_time=EVENT_TIME,
                ttl=self._ttl,
                shards=self._shards,
            )
        fields = _fields_of(table)
        if new := [feature for feature in features if feature not in fields]:
            table.add_fields(dict.fromkeys(new, pa.binary()))
        return table

    def _retrying(self, call: Callable[[], T]) -> T:
        """Another process may have deleted a table, or made it again with fewer fields."""
        try:
            return call()
        except (NotFoundError, InvalidArgumentError):
            self._handles.clear()
            return call()


def _fields_of(table: Table) -> set[str]:
    return {field.name for field in spec_of(table).fields}


def _no_rows(count: int) -> pa.Table:
    return pa.table({EVENT_TIME: pa.nulls(count, EVENT_TIME_TYPE)})
