"""The disk, with the rules for its failures.

An operation that fails cleanly refuses one write. A failed sync or rename leaves the disk's state
unknown, and a second sync can then report success for data that is gone, so from there on nothing
is written or deleted until a restart reads what is really there.
"""

from __future__ import annotations

import errno
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from tensortable_core.errors import (
    DataLossError,
    FailedPreconditionError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
    quoted,
)
from tensortable_core.shortages import as_shortage
from tensortable_server.storage.disk import Disk

T = TypeVar("T")
_log = logging.getLogger(__name__)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def shown(path: Path) -> str:
    """The path as messages quote it."""
    return quoted(str(path), 400)


def damaged(path: Path, problem: str) -> DataLossError:
    return DataLossError(f"the file {shown(path)} {problem}", Reason.DAMAGED)


def raise_if_shortage(error: BaseException, action: str, path: Path) -> None:
    """Raises a shortage of descriptors or memory as UNAVAILABLE, which clients retry."""
    if shortage := as_shortage(error, f"{action} {shown(path)}"):
        raise UnavailableError(str(shortage), shortage.reason) from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports an OSError as damage, unless its cause lies outside the file."""
    try:
        yield
    except PermissionError:
        raise FailedPreconditionError(
            f"{shown(path)} cannot be read by this user ({os.getuid()})", Reason.BAD_DIRECTORY
        ) from None
    except OSError as error:
        raise_if_shortage(error, "read", path)
        raise damaged(path, f"cannot be read: {error.strerror}") from None


def disk_full(path: Path, cause: object, owner: str = "the server") -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"{owner}'s disk is full: {cause}, writing {shown(path)}", Reason.DISK_FULL
    )


def temporary_for(path: Path) -> Path:
    return path.with_name(f"{path.name}.new")


class Volume:
    """Changes files, turns failures into errors, and stops writing after a fatal one."""

    def __init__(self, owner: str = "the server") -> None:
        """`owner` is whose disk it is, for messages."""
        self.owner = owner
        self.disk = Disk()
        # The most bytes of old journals that each resource keeps for its feed, if there is a limit.
        self.retention: int | None = None
        # Those journals, and any that await reuse. They are deleted when their room is needed.
        self.spare: set[Path] = set()
        self._making_room = threading.Lock()
        self._times_made_room = 0
        self._failure: str | None = None

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def check_writable(self) -> None:
        if self._failure:
            raise UnavailableError(
                f"{self.owner} takes no writes until it is restarted, as {self._failure}; "
                "the write that met this may or may not have happened",
                Reason.STORAGE_FAILED,
            )

    def fail(self, path: Path, cause: object) -> None:
        """Stops all writing, and raises."""
        if not self._failure:
            self._failure = f"storing {shown(path)} failed ({cause})"
            _log.critical("no more writes until a restart: %s", self._failure)
        self.check_writable()

    @contextmanager
    def recoverable_errors(self, path: Path) -> Iterator[None]:
        """Translates the errors of an operation whose failure changes nothing on the disk."""
        self.check_writable()
        try:
            yield
        except OSError as error:
            raise_if_shortage(error, "write", path)
            if error.errno in _NO_ROOM:
                raise disk_full(path, error.strerror, self.owner) from None
            message = f"{self.owner} cannot write {shown(path)}: {error.strerror}"
            raise UnavailableError(message, Reason.STORAGE_FAILED) from None

    @contextmanager
    def fatal_errors(self, path: Path) -> Iterator[None]:
        """Stops all writing if the operation fails, because the disk's state is then unknown."""
        self.check_writable()
        try:
            yield
        except OSError as error:
            self.fail(path, error.strerror)

    def make_room(self) -> bool:
        """Deletes the spare files, and says whether there were any."""
        with self._making_room:
            if not (paths := self.spare.copy()):
                return False
            _log.warning("the disk is full, so old journals, such as those of feeds, are deleted")
            for path in paths:
                self.spare.discard(path)
                self.remove(path)
            self._times_made_room += 1
            return True

    def reuse(self, path: Path, target: Path) -> bool:
        """Renames a file that no manifest names, and says so, if it is still spare."""
        with self._making_room:
            if path not in self.spare:
                return False
            try:
                with self.recoverable_errors(target):
                    self.disk.rename(path, target)
            finally:
                self.spare.discard(path)
            return True

    def with_room(self, path: Path, write: Callable[[], T]) -> T:
        """Runs an operation whose failure changes nothing, and again if room can be made for it."""
        before = self._times_made_room
        try:
            with self.recoverable_errors(path):
                return write()
        except ResourceExhaustedError:
            # Another thread may have made the room just now.
            if not self.make_room() and self._times_made_room == before:
                raise
        with self.recoverable_errors(path):
            return write()

    def open(self, path: Path, *, create: bool = False) -> File:
        return File(self, path, self.with_room(path, lambda: self.disk.open(path, create=create)))

    @contextmanager
    def open_directory(self, path: Path) -> Iterator[int]:
        with self.recoverable_errors(path):
            directory = self.disk.open_directory(path)
        try:
            yield directory
        finally:
            os.close(directory)

    def sync_directory(self, path: Path) -> None:
        with self.open_directory(path) as directory, self.fatal_errors(path):
            self.disk.sync_directory(directory)

    def make_directory(self, path: Path) -> None:
        self.with_room(path, lambda: self.disk.make_directory(path))
        self.sync_directory(path.parent)

    def install(self, path: Path, data: bytes) -> None:
        """Replaces a file, all or nothing, and only after the files beside it that it may name."""
        temporary = temporary_for(path)
        try:
            with self.open(temporary, create=True) as file:
                file.write(0, [data])
                file.sync()
            # The directory is opened first, because nothing may be refused after the rename.
            with self.open_directory(path.parent) as directory, self.fatal_errors(path):
                self.disk.sync_directory(directory)
                self._rename(temporary, path)
                self.disk.sync_directory(directory)
        except TensorTableError:
            self.remove(temporary)
            raise

    def _rename(self, source: Path, target: Path) -> None:
        try:
            self.disk.rename(source, target)
        except OSError as error:
            # A rename that fails for lack of memory has changed nothing.
            raise_if_shortage(error, "write", target)
            raise

    def remove(self, path: Path) -> bool:
        """Deletes a file or folder, and says if it is gone. The next start tries again."""
        try:
            with self.recoverable_errors(path):
                for child in sorted(path.iterdir()) if path.is_dir() else ():
                    self.disk.remove(child)
                self.disk.remove(path)
        except TensorTableError as error:
            _log.warning("could not remove %s: %s", shown(path), error)
            return False
        return True


class File:
    """A file that is open for writing on a Volume."""

    def __init__(self, volume: Volume, path: Path, descriptor: int) -> None:
        self._volume, self._path, self._descriptor = volume, path, descriptor

    def write(self, offset: int, pieces: Sequence[bytes | memoryview]) -> None:
        """Writes all of the pieces at the offset, however short each system call's write is."""
        rest = [piece for piece in pieces if len(piece)]
        while rest:
            write = partial(self._volume.disk.write, self._descriptor, offset, rest)
            written = self._volume.with_room(self._path, write)
            offset, whole = offset + written, 0
            while whole < len(rest) and written >= len(rest[whole]):
                written, whole = written - len(rest[whole]), whole + 1
            del rest[:whole]
            if written:
                rest[0] = memoryview(rest[0])[written:]

    def truncate(self, size: int) -> None:
        with self._volume.fatal_errors(self._path):
            self._volume.disk.truncate(self._descriptor, size)

    def sync(self) -> None:
        with self._volume.fatal_errors(self._path):
            self._volume.disk.sync(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __enter__(self) -> File:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
