"""The folder of copies that a user's processes share, with a folder in it for each uid.

Whoever uses a copy holds a shared lock on it, so one that can be locked alone is not in use. The
locks end with their processes, however those end.
"""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from tensortable._disks import as_exhaustion, is_disk_full
from tensortable._mirrors.files import PRIVATE_FILE, PRIVATE_FOLDER, Version, open_copy, write_whole
from tensortable._transport import deadlines
from tensortable_core.errors import DeadlineExceededError, FailedPreconditionError, Reason, quoted
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import MIB
from tensortable_core.wire.fields import malformed

_UID = re.compile(r"[0-9a-f]{32}")
_IN_USE = "in-use.lock"
_DOWNLOADING = "downloading.lock"
# Says which server and name a finished copy was last opened for. Its age is the copy's disuse.
_ORIGIN = "origin"
_LONGEST_DISUSE_SECONDS = 7 * 24 * 3600
# Touched when a mirror is pickled, as whoever gets it takes no lock until its first read.
_LENT = "lent"
_LOAN_SECONDS = 3600
_POLL_SECONDS = 0.02
_BYTES_PER_INDEX_STEP = 128 * MIB


def default_directory() -> Path:
    if given := os.environ.get("TENSORTABLE_CACHE_DIR"):
        return Path(given)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tensortable"


class Copy:
    """An open copy. Its files are not cleaned up while it lives."""

    def __init__(self, folder: Path, contents: RowContents, lock: int) -> None:
        self._folder = folder
        self.contents = contents
        weakref.finalize(self, os.close, lock)

    def lend(self) -> None:
        """Keeps them a while longer, for a process that has yet to open them."""
        with contextlib.suppress(OSError):
            (self._folder / _LENT).touch(PRIVATE_FILE)


class Cache:
    """The cache directory, as it is used for one version of one server's name.

    `origin` identifies that name.
    """

    def __init__(self, directory: Path, origin: str, version: Version) -> None:
        if not _UID.fullmatch(version.uid):
            raise malformed(f"the uid {quoted(version.uid)} cannot name a folder")
        self._directory, self._origin, self._version = directory, origin, version
        self._folder = directory / version.uid

    def open(self, download: Callable[[Path], None], timeout: float, *, reread: bool) -> Copy:
        """The version's copy. Of all who ask for one that is not there, one downloads it."""
        try:
            try:
                return self._open(download, timeout, reread=reread)
            except OSError as error:
                if not (is_disk_full(error) and self._clear()):
                    raise
            return self._open(download, timeout, reread=reread)
        except OSError as error:
            action = f"keep a mirror in {quoted(str(self._directory), 300)}"
            raise as_exhaustion(error, action) or FailedPreconditionError(
                f"cannot {action}: {error.strerror}", Reason.BAD_DIRECTORY
            ) from None

    def _open(self, download: Callable[[Path], None], timeout: float, *, reread: bool) -> Copy:
        folder, version = self._folder, self._version
        with contextlib.ExitStack() as on_failure:
            lock = _mark_in_use(folder)
            on_failure.callback(_remove_if, self._is_stale, folder)
            on_failure.callback(os.close, lock)
            if not (contents := open_copy(folder, version, reread=reread)):
                self.clean_up()
                with _turn_to_download(folder, timeout):
                    # Another process may have done it while this one waited.
                    if not (contents := open_copy(folder, version, reread=True)):
                        download(folder)
                        contents = open_copy(folder, version, reread=True)
            if not contents:
                raise OSError(0, "what was written does not read back the same")
            # A cache that may only be read is still of use.
            with contextlib.suppress(OSError):
                write_whole(folder / _ORIGIN, self._origin)
            on_failure.pop_all()
        return Copy(folder, contents, lock)

    def clean_up(self) -> None:
        """Removes the other copies that are unfinished, superseded, or long unused."""
        for folder in self._folders():
            if folder != self._folder:
                _remove_if(self._is_stale, folder)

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
    # Only a folder that has our lock file is ours to remove.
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
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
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
def _turn_to_download(folder: Path, timeout: float) -> Iterator[None]:
    """Takes the download lock, and waits for as long as its holder makes progress."""
    (folder / _DOWNLOADING).touch(PRIVATE_FILE)
    with (folder / _DOWNLOADING).open("a") as lock:
        size, grew_at = -1, 0.0
        while not _try_lock(lock.fileno()):
            if size != (size := _size_of(folder)):
                grew_at = time.monotonic()
            # Building the index writes nothing, for a time that grows with the size.
            is_late = time.monotonic() > grew_at + timeout * (1 + size // _BYTES_PER_INDEX_STEP)
            if is_late or deadlines.is_cancelled():
                raise DeadlineExceededError(
                    f"another process is downloading it, and got no further in {timeout:g} s",
                    Reason.TIMED_OUT,
                )
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            # Closing alone would leave it locked by any child that was forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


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
