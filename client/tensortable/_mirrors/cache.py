"""The folder of copies that a user's processes share, with a folder in it for each uid.

Whoever uses a copy holds a shared lock on it, so one that can be locked alone is not in use. The
locks end with their processes, however those end.
"""

from __future__ import annotations

import contextlib
import copy
import fcntl
import hashlib
import math
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar

from tensortable._disks import as_exhaustion, is_disk_full
from tensortable._mirrors.files import PRIVATE_FILE, PRIVATE_FOLDER, Version, open_copy, write_whole
from tensortable._transport import deadlines
from tensortable_core.errors import DeadlineExceededError, FailedPreconditionError, Reason, quoted
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import MIB
from tensortable_core.wire.fields import malformed

T = TypeVar("T")

_UID = re.compile(r"[0-9a-f]{32}")
_IN_USE = "in-use.lock"
_DOWNLOADING = "downloading.lock"
# Says which server and name a finished copy was last opened for. Its age is the copy's disuse.
_ORIGIN = "origin"
_LONGEST_DISUSE_SECONDS = 7 * 24 * 3600
# Touched when a mirror is pickled, as whoever gets it takes no lock until its first read.
_LENT = "lent"
_LOAN_SECONDS = 3600
_LONGEST_DRAFT_SECONDS = 60
_POLL_SECONDS = 0.02
_BYTES_PER_INDEX_STEP = 128 * MIB


def default_directory() -> Path:
    if given := os.environ.get("TENSORTABLE_CACHE_DIR"):
        return Path(given)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tensortable"


class Folder:
    """A folder of the cache, which is made if need be. It is not cleaned up until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.close = weakref.finalize(self, os.close, _mark_in_use(path))
        self.close.atexit = False

    def lend(self) -> None:
        """Keeps it a while longer, for a process that has yet to open it."""
        with contextlib.suppress(OSError):
            (self.path / _LENT).touch(PRIVATE_FILE)

    def touch(self) -> None:
        """Starts its time of disuse afresh."""
        with contextlib.suppress(OSError):
            os.utime(self.path / _ORIGIN)


class Cache:
    """The cache directory, as it is used for one server's name.

    `origin` identifies that name.
    """

    def __init__(self, directory: Path | None, *origin: str) -> None:
        self._directory = directory or default_directory().expanduser()
        self._origin = ascii(origin)
        self._version = ""

    def for_version(self, uid: str) -> Cache:
        """The same, with a home for this version of the name alone."""
        other = copy.copy(self)
        other._version = uid
        return other

    def open(
        self, version: Version, download: Callable[[Path], None], timeout: float, *, reread: bool
    ) -> tuple[Folder, RowContents]:
        """The version's copy. Of all who ask for one that is not there, one downloads it."""
        return self.attempt(lambda: self._open(version, download, timeout, reread=reread))

    def attempt(self, job: Callable[[], T]) -> T:
        """Runs a job that writes here, again if room can be made for it, and names its OSError."""
        try:
            try:
                return job()
            except OSError as error:
                if not (is_disk_full(error) and self._clear()):
                    raise
            return job()
        except OSError as error:
            action = f"keep a mirror in {quoted(str(self._directory), 300)}"
            raise as_exhaustion(error, action) or FailedPreconditionError(
                f"cannot {action}: {error.strerror}", Reason.BAD_DIRECTORY
            ) from None

    def _open(
        self, version: Version, download: Callable[[Path], None], timeout: float, *, reread: bool
    ) -> tuple[Folder, RowContents]:
        with self.filling(version.uid) as folder:
            path = folder.path
            if not (contents := open_copy(path, version, reread=reread)):
                self.clean_up()
                with turn_to_write(path, timeout, lambda: _size_of(path)):
                    # Another process may have done it while this one waited.
                    if not (contents := open_copy(path, version, reread=True)):
                        download(path)
                        contents = open_copy(path, version, reread=True)
            if not contents:
                raise OSError(0, "what was written does not read back the same")
        return folder, contents

    @contextlib.contextmanager
    def filling(self, uid: str) -> Iterator[Folder]:
        """The folder of this name, which is finished if the block ends well, and else removed."""
        if not _UID.fullmatch(uid):
            raise malformed(f"the uid {quoted(uid)} cannot name a folder")
        folder = Folder(self._directory / uid)
        try:
            yield folder
        except BaseException:
            folder.close()
            _remove_if(self._is_stale, folder.path)
            raise
        # A cache that may only be read is still of use.
        with contextlib.suppress(OSError):
            write_whole(folder.path / _ORIGIN, self._origin)

    @property
    def home(self) -> Path:
        """The folder whose name follows from the origin. It has no copy, and says where one is."""
        digest = hashlib.sha256(f"{self._origin}{self._version}".encode())
        return self._directory / digest.hexdigest()[:32]

    @contextlib.contextmanager
    def at_home(self) -> Iterator[Path]:
        """The home folder, ready to be written."""
        with contextlib.closing(folder := Folder(self.home)):
            if not (folder.path / _ORIGIN).exists():
                write_whole(folder.path / _ORIGIN, "")
            folder.touch()
            yield folder.path

    def unfinished_bytes(self) -> int:
        """The size of all the copies that are being written."""
        return sum(_size_of(each) for each in self._folders() if not (each / _ORIGIN).exists())

    def clean_up(self, kept: Callable[[], str] = str) -> None:
        """Removes the unused copies that are unfinished, superseded, or long unused.

        `kept` names one that is to stay. It is asked for each, as another process may change it.
        """
        for folder in self._folders():
            _remove_if(lambda it: self._is_stale(it) and it.name != kept(), folder)
        # A process that is killed while it writes a record leaves its draft.
        with contextlib.suppress(OSError):
            for draft in self.home.glob("*.json.*"):
                if _age(draft) > _LONGEST_DRAFT_SECONDS:
                    draft.unlink()

    def _clear(self) -> int:
        """Removes every copy that is neither in use nor lent, and returns how many."""
        return sum(_remove_if(lambda _: True, folder) for folder in self._folders())

    def _folders(self) -> list[Path]:
        try:
            return [each for each in self._directory.iterdir() if _UID.fullmatch(each.name)]
        except OSError:
            return []

    def _is_stale(self, folder: Path) -> bool:
        """Whether the copy is unfinished, long unused, or was opened for this same name."""
        origin = folder / _ORIGIN
        if _age(origin) > _LONGEST_DISUSE_SECONDS:
            return True
        return origin.read_text(errors="replace") == self._origin


def _remove_if(is_unwanted: Callable[[Path], bool], folder: Path) -> bool:
    """Returns whether it removed the copy. One that is in use or lent stays."""
    # A kill can leave an empty one. Any other is ours to remove only if it has our lock file.
    with contextlib.suppress(OSError):
        folder.rmdir()
    with contextlib.suppress(OSError), (folder / _IN_USE).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_free = (
            _is_current(lock.fileno(), folder / _IN_USE) and _age(folder / _LENT) >= _LOAN_SECONDS
        )
        if is_free and is_unwanted(folder):
            for path in folder.iterdir():
                if path.name != _IN_USE:
                    path.unlink()
            # Last, as anyone may start to use the folder again as soon as this is gone.
            (folder / _IN_USE).unlink()
            folder.rmdir()
            return True
    return False


def _mark_in_use(folder: Path) -> int:
    """Makes the folder if need be, and returns a descriptor that holds its shared lock."""
    while True:
        folder.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            folder.mkdir(PRIVATE_FOLDER)
        # A folder that was there already may be open to others, or not be this user's.
        with contextlib.suppress(OSError):
            folder.chmod(PRIVATE_FOLDER)
        # A clean-up may take the folder, or the file, from under us until we have the lock.
        with contextlib.suppress(FileNotFoundError):
            lock = os.open(folder / _IN_USE, os.O_RDONLY | os.O_CREAT, PRIVATE_FILE)
            try:
                fcntl.flock(lock, fcntl.LOCK_SH)
                if _is_current(lock, folder / _IN_USE):
                    return lock
            except BaseException:
                os.close(lock)
                raise
            os.close(lock)


def _is_current(descriptor: int, path: Path) -> bool:
    """Whether the path still leads to this open file."""
    return os.path.samestat(os.fstat(descriptor), path.stat())


@contextlib.contextmanager
def turn_to_write(folder: Path, timeout: float, written: Callable[[], int]) -> Iterator[None]:
    """Takes the download lock, and waits for as long as the bytes `written` keep growing."""
    (folder / _DOWNLOADING).touch(PRIVATE_FILE)
    with (folder / _DOWNLOADING).open("a") as lock:
        _turns.add(lock)
        size, grew_at = -1, 0.0
        while not _try_lock(lock.fileno()):
            if size != (size := written()):
                grew_at = time.monotonic()
            # Building the index writes nothing, for a time that grows with the size.
            is_late = time.monotonic() >= grew_at + timeout * (1 + size // _BYTES_PER_INDEX_STEP)
            if is_late or deadlines.is_cancelled():
                raise DeadlineExceededError(
                    f"another process is downloading it, and got no further in {timeout:g} s",
                    Reason.TIMED_OUT,
                )
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            # A child that was forked meanwhile may have yet to close its own descriptor.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _close_turns() -> None:
    """Or a forked child would keep the lock of a parent that is killed."""
    for lock in list(_turns):
        lock.close()


_turns: weakref.WeakSet[IO[str]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_turns)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _size_of(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.iterdir())
    except FileNotFoundError:
        return 0


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime if path.exists() else math.inf
