"""The data directory as a whole: its format, its lock, and the folders of its resources."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import re
import weakref
from dataclasses import dataclass
from pathlib import Path

from tensortable_core.errors import FailedPreconditionError, Reason, quoted
from tensortable_server.receipts import Receipt
from tensortable_server.storage.catalog_file import CATALOG, CatalogFile, Listing
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.volume import (
    Volume,
    damaged,
    raise_if_shortage,
    reading,
    shown,
    temporary_for,
)

_log = logging.getLogger(__name__)

FORMAT_VERSION = 3
FORMAT = "FORMAT"
RESOURCES = "resources"
# This file keeps a lost setting from opening a protected directory to everyone.
_AUTH = "AUTH"
TOKENS, CLIENT_CERTIFICATES = "tokens", "client certificates"
# What a server that is killed while it makes a directory can leave there.
_UNFINISHED = {RESOURCES, CATALOG, f"{CATALOG}-journal", temporary_for(Path(FORMAT)).name}
_FORMAT_LINE = re.compile(rb"tensortable ([1-9][0-9]{0,8})\r?\n")


@dataclass(frozen=True)
class Auth:
    """What a server demands of its clients, and whether that may be less than it was before."""

    demands: frozenset[str]
    may_drop: bool


class DataDirectory:
    """An open data directory, which is locked until it is closed."""

    def __init__(self, path: Path, *, create: bool, is_new_backup: bool = False) -> None:
        """Opens it. With `create`, one without data is taken as new, and needs write_format()."""
        self.path = path.absolute()
        self.volume = Volume("this machine") if is_new_backup else Volume()
        self._lock: int | None = self._open_and_lock(create=create)
        _open_directories.add(self)
        try:
            with reading(self.path):
                entries = {each.name for each in self.path.iterdir()} - {"lost+found"}
            if is_new_backup and entries:
                raise self._unusable("is not empty")
            if create and not os.access(self.path, os.W_OK | os.X_OK):
                raise self._unusable(f"cannot be written by this user ({os.getuid()})")
            is_new = FORMAT not in entries
            self._format = None if is_new else self._read_format()
            if is_new:
                self._check_is_unused(entries, create=create)
                self.volume.make_directory(self.path / RESOURCES)
            elif not (self.path / CATALOG).is_file():
                raise damaged(self.path / CATALOG, "is missing")
            if create:
                _make_private(self._lock)
            self.catalog = CatalogFile(self.volume, self.path, create=is_new)
        except BaseException:
            self.unlock()
            raise

    def _open_and_lock(self, *, create: bool) -> int:
        try:
            for folder in reversed((self.path, *self.path.parents)):
                if create and not folder.exists():
                    self.volume.disk.make_directory(folder)
                    self.volume.sync_directory(folder.parent)
            lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise_if_shortage(error, "open", self.path)
            raise self._unusable(f"cannot be opened: {error.strerror}") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
            raise self._unusable("is in use by another server", Reason.DIRECTORY_IN_USE) from None
        return lock

    def _check_is_unused(self, entries: set[str], *, create: bool) -> None:
        """Raises unless a directory that has no FORMAT may become a new one."""
        if CATALOG in entries and self.folders():
            raise self._unusable(
                f"has resources but no {FORMAT} file: it is an unfinished backup, or damaged"
            )
        if not create:
            raise self._unusable(f"has no {FORMAT} file, so it is not TensorTable's")
        # The resources folder is made first, and stays empty until FORMAT is written.
        is_unfinished = (self.path / RESOURCES).is_dir() and not self.folders()
        if others := entries - _UNFINISHED if is_unfinished else entries:
            raise self._unusable(
                f"has no {FORMAT} file, and holds other files, such as {quoted(min(others))}; "
                "give a new or empty directory"
            )

    def _read_format(self) -> int:
        path = self.path / FORMAT
        with reading(path):
            match = _FORMAT_LINE.fullmatch(path.read_bytes())
        if not match:
            raise damaged(path, "does not give a format")
        if int(match[1]) > FORMAT_VERSION:
            raise self._unusable(
                f"has format {int(match[1])}, from a newer TensorTable; this one reads up to "
                f"format {FORMAT_VERSION}",
                Reason.NEWER_FORMAT,
            )
        return int(match[1])

    def _unusable(
        self, problem: str, reason: Reason = Reason.BAD_DIRECTORY
    ) -> FailedPreconditionError:
        return FailedPreconditionError(f"the directory {shown(self.path)} {problem}", reason)

    def write_format(self) -> None:
        """Completes a new directory, or moves an older one to the current format."""
        if self._format == FORMAT_VERSION:
            return
        # Whoever made the directory, a user or a killed server, may not have synced its entry.
        if os.access(self.path.parent, os.R_OK):
            self.volume.sync_directory(self.path.parent)
        self._install(FORMAT, f"tensortable {FORMAT_VERSION}\n")
        self._format = FORMAT_VERSION

    def _install(self, name: str, text: str) -> None:
        """Writes a small file that a server needs to start, even on a full disk."""
        self.catalog.even_if_full(lambda: self.volume.install(self.path / name, text.encode()))

    def prepare_to_serve(self, auth: Auth) -> tuple[list[Listing], list[Receipt]]:
        """Tidies what a crash left, and gives the named resources, smallest first, and receipts."""
        # A killed process may have committed without syncing this.
        self.volume.sync_directory(self.path)
        listings, receipts = self.catalog.read()
        recorded = self._checked_demands(auth)
        self.write_format()
        if recorded != auth.demands:
            self._install(_AUTH, "".join(f"{each}\n" for each in sorted(auth.demands)))
        # Deletes could fail without the folder and the ballast.
        if not (self.path / RESOURCES).exists():
            self.volume.make_directory(self.path / RESOURCES)
        self.catalog.keep_ballast()
        for folder in self.unlisted_folders(listings):
            _log.warning("leaving %s alone, as the catalog does not list it", shown(folder))
        for listing in listings:
            if not listing.names:
                self.remove(listing.uid)
        named = [listing for listing in listings if listing.names]
        return sorted(named, key=lambda each: self.files_of(each).size_on_disk()), receipts

    def _checked_demands(self, auth: Auth) -> set[str]:
        """Reads what the last server demanded of clients, and raises if this one demands less."""
        path = self.path / _AUTH
        with reading(path):
            lines = set(path.read_text(errors="replace").splitlines() if path.exists() else ())
        # A line that is not understood is a demand too, so damage never opens a directory.
        if (dropped := lines - auth.demands) and not auth.may_drop:
            known = " and ".join(sorted(dropped & {TOKENS, CLIENT_CERTIFICATES}))
            raise self._unusable(
                f"was served with {known or 'authentication'}, which this server does not demand. "
                "Restore that setting, or start once with --drop-auth (drop_auth=True) to serve "
                "it without",
                Reason.INSECURE,
            )
        return lines

    def folders(self) -> list[Path]:
        resources = self.path / RESOURCES
        with reading(resources):
            return sorted(resources.iterdir()) if resources.exists() else []

    def unlisted_folders(self, listings: list[Listing]) -> list[Path]:
        """Folders that the catalog has never heard of, as after putting back an old copy of it."""
        known = {listing.uid for listing in listings}
        return [folder for folder in self.folders() if folder.name not in known]

    def files_of(self, listing: Listing) -> ResourceFiles:
        path = self.path / RESOURCES / listing.uid
        return ResourceFiles(self.volume, path, listing.uid, listing.spec)

    def add(self, listing: Listing) -> ResourceFiles:
        files = self.files_of(listing)
        self.catalog.add_resource(listing.uid, listing.container, listing.spec)
        self.volume.make_directory(files.path)
        return files

    def remove(self, uid: str) -> None:
        """Deletes the folder and the catalog entry of a resource that has no names."""
        spare = self.volume.spare
        spare.difference_update([path for path in spare.copy() if path.parent.name == uid])
        if self.volume.remove(self.path / RESOURCES / uid):
            self.volume.sync_directory(self.path / RESOURCES)
            self.catalog.forget_resource(uid)
        # Deleting it may have used up the ballast, and the next delete may need that too.
        self.catalog.keep_ballast()

    def close(self) -> None:
        self.catalog.close()
        self.unlock()

    def unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def __enter__(self) -> DataDirectory:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_open_directories: weakref.WeakSet[DataDirectory] = weakref.WeakSet()


def _make_private(directory: int) -> None:
    """Closes a directory of this user's to others, whoever made it and the files in it."""
    status = os.fstat(directory)
    if status.st_uid == os.geteuid() and status.st_mode & 0o077:
        # Some file systems have no modes.
        with contextlib.suppress(OSError):
            os.fchmod(directory, status.st_mode & 0o7700)


def _unlock_in_child() -> None:
    # A forked worker's copy of the lock would keep the directory locked after its server stopped.
    for directory in _open_directories:
        directory.unlock()


os.register_at_fork(after_in_child=_unlock_in_child)
