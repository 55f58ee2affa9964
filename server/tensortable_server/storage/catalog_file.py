"""The catalog's SQLite database: resources, their names, and the receipts of changes to names."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.limits import MIB
from tensortable_core.proto import resource_pb2
from tensortable_core.spec import Spec
from tensortable_core.wire.codec import parse
from tensortable_core.wire.specs import spec_from_message, spec_to_message
from tensortable_server.receipts import Receipt
from tensortable_server.storage.disk import FILE_MODE
from tensortable_server.storage.volume import (
    Volume,
    damaged,
    disk_full,
    raise_if_shortage,
    reading,
    shown,
)

CATALOG = "catalog.sqlite"
# This file is deleted when the disk is full, so that SQLite can record the deletes that free it.
_BALLAST = "ballast"
_BALLAST_BYTES = MIB

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS resources"
    " (uid TEXT PRIMARY KEY, container TEXT, spec BLOB, checksum TEXT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS names (container TEXT, name BLOB, uid TEXT, checksum TEXT,"
    " PRIMARY KEY (container, name)) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS receipts (writer BLOB PRIMARY KEY, sequence TEXT, expires REAL,"
    " reply BLOB, checksum TEXT) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS receipts_by_expiry ON receipts (expires)",
)

_Row = tuple[str | bytes | float, ...]


@dataclass
class Listing:
    """A resource's entry in the catalog. One with no names is waiting to be deleted."""

    uid: str
    container: str
    spec: Spec
    names: list[str] = field(default_factory=list)


def _checksummed(*values: str | bytes | float) -> _Row:
    # SQLite checks its pages' structure, but would not notice a changed byte of a value.
    texts = [v.hex() if isinstance(v, bytes | float) else str(v) for v in values]
    return (*values, xxhash.xxh3_64_hexdigest(" ".join(texts).encode()))


class CatalogFile:
    """Reads and changes the catalog's database, from any thread."""

    def __init__(self, volume: Volume, directory: Path, *, create: bool) -> None:
        self._volume = volume
        self.path = directory / CATALOG
        self._lock = threading.Lock()
        self._forgotten: list[str] = []
        # SQLite would let everyone read a new file, and does not say why it cannot open one.
        with (volume.recoverable_errors if create else reading)(self.path):
            os.close(os.open(self.path, os.O_RDONLY | (os.O_CREAT if create else 0), FILE_MODE))
        try:
            self._database = sqlite3.connect(
                self.path, isolation_level=None, check_same_thread=False
            )
            self._database.execute("PRAGMA synchronous = EXTRA")
            self._database.execute("PRAGMA fullfsync = ON")
        except (sqlite3.Error, UnicodeDecodeError) as error:
            self._raise_if_unopened(error)
            raise damaged(self.path, f"cannot be opened: {error}") from None
        if create:
            self._transact(lambda: [self._database.execute(statement) for statement in _SCHEMA])

    def read(self) -> tuple[list[Listing], list[Receipt]]:
        """Verifies the database, and gives all its resources and receipts."""
        try:
            (verdict,) = self._database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise ValueError(verdict)
            listings = {
                uid: Listing(uid, container, spec_from_message(parse(resource_pb2.Spec, spec)))
                for uid, container, spec in self._rows("resources")
            }
            for _, name, uid in self._rows("names"):
                listings[uid].names.append(name.decode())
            receipts = [
                Receipt(writer, int(sequence), expires, reply)
                for writer, sequence, expires, reply in self._rows("receipts")
            ]
        except (sqlite3.Error, InvalidArgumentError, ValueError, KeyError) as error:
            self._raise_if_unopened(error)
            raise damaged(self.path, f"is damaged: {error}") from None
        return list(listings.values()), receipts

    def _rows(self, table: str) -> list[list[Any]]:
        rows = self._database.execute(f"SELECT * FROM {table}").fetchall()
        if any(row != _checksummed(*row[:-1]) for row in rows):
            raise ValueError(f"a row of {table} fails its checksum")
        return [row[:-1] for row in rows]

    def add_resource(self, uid: str, container: str, spec: Spec) -> None:
        """Lists a resource before its folder is made, so an unlisted folder is never ours."""
        row = _checksummed(uid, container, spec_to_message(spec).SerializeToString())
        self.keep_ballast()
        # It is there already if it gains fields, or an earlier attempt could not make the folder.
        self._transact(
            lambda: self._database.execute("REPLACE INTO resources VALUES (?, ?, ?, ?)", row)
        )

    def forget_resource(self, uid: str) -> None:
        """Unlists a resource whose folder is gone, as part of the next transaction."""
        with self._lock:
            self._forgotten.append(uid)

    def relink(
        self, container: str, uids: Mapping[str, str | None], receipt: Receipt | None
    ) -> None:
        """Points names at uids, or deletes those given None, in one transaction."""

        def relink() -> None:
            execute = self._database.execute
            for name, uid in uids.items():
                key = (container, name.encode())
                if uid is None:
                    execute("DELETE FROM names WHERE container = ? AND name = ?", key)
                else:
                    execute("REPLACE INTO names VALUES (?, ?, ?, ?)", _checksummed(*key, uid))
            execute("DELETE FROM receipts WHERE expires < ?", (time.time(),))
            if receipt:
                values = receipt.writer, str(receipt.sequence), receipt.expires, receipt.reply
                execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", _checksummed(*values))

        if any(uids.values()):
            self._transact(relink)
        else:
            self.even_if_full(lambda: self._transact(relink))

    def even_if_full(self, write: Callable[[], None]) -> None:
        """Runs a small write, and gives up the ballast for it if the disk is full."""
        try:
            write()
        except ResourceExhaustedError:
            self._volume.remove(self.path.with_name(_BALLAST))
            write()

    def keep_ballast(self) -> None:
        """Writes the ballast file again if it was given up and there is room."""
        path = self.path.with_name(_BALLAST)
        with self._lock, contextlib.suppress(TensorTableError):
            if not path.exists() or path.stat().st_size < _BALLAST_BYTES:
                with self._volume.open(path, create=True) as file:
                    # Random, or a file system that compresses would set no room aside.
                    file.write(0, [os.urandom(_BALLAST_BYTES)])

    def _transact(self, change: Callable[[], object]) -> None:
        """Commits a change. A failure whose outcome is unknown stops all writing."""
        self._volume.with_room(self.path, lambda: self._try_transaction(change))

    def _try_transaction(self, change: Callable[[], object]) -> None:
        with self._lock:
            self._check_descriptors()
            try:
                self._database.execute("BEGIN IMMEDIATE")
                change()
                forgotten = [(uid,) for uid in self._forgotten]
                self._database.executemany("DELETE FROM resources WHERE uid = ?", forgotten)
                self._volume.disk.commit(self._database)
            except (sqlite3.Error, MemoryError) as error:
                with contextlib.suppress(sqlite3.Error, MemoryError):
                    self._database.execute("ROLLBACK")
                # SQLite gives each of these before it commits.
                if not self._database.in_transaction:
                    raise_if_shortage(error, "write", self.path)
                    if self._is_disk_full(error):
                        raise disk_full(self.path, error, self._volume.owner) from None
                    self._raise_if_unopened(error)
                self._volume.fail(self.path, error)
            self._forgotten.clear()

    def _check_descriptors(self) -> None:
        """Raises unless SQLite can open its journal and the directory.

        It reports a shortage for the first with no cause, and skips a sync for the second.
        """
        with (
            self._volume.open_directory(self.path.parent),
            self._volume.open_directory(self.path.parent),
        ):
            pass

    def _raise_if_unopened(self, error: Exception) -> None:
        if _code_of(error) == sqlite3.SQLITE_CANTOPEN:
            self._check_descriptors()
            message = f"{self._volume.owner} cannot open {shown(self.path)} or its journal"
            raise UnavailableError(message, Reason.STORAGE_FAILED) from None

    def _is_disk_full(self, error: Exception) -> bool:
        # On a full disk, SQLite reports a journal that it cannot create as CANTOPEN.
        return _code_of(error) == sqlite3.SQLITE_FULL or (
            _code_of(error) == sqlite3.SQLITE_CANTOPEN
            and shutil.disk_usage(self.path.parent).free < MIB
        )

    def close(self) -> None:
        self._database.close()


def _code_of(error: Exception) -> int | None:
    return getattr(error, "sqlite_errorcode", None)
