"""Every operation that changes a file. Tests replace it to inject failures and power cuts."""

import fcntl
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

# The most buffers that one pwritev is sure to take.
_MAX_BUFFERS = 1024
# Only the owner may read what is stored.
FILE_MODE, _DIRECTORY_MODE = 0o600, 0o700


class Disk:
    """The system calls that change files."""

    def open(self, path: Path, *, create: bool) -> int:
        return os.open(path, os.O_WRONLY | (os.O_CREAT | os.O_TRUNC if create else 0), FILE_MODE)

    def write(self, file: int, offset: int, pieces: Sequence[bytes | memoryview]) -> int:
        """Writes the pieces, or only the start of them, and gives the number of bytes written."""
        return os.pwritev(file, pieces[:_MAX_BUFFERS], offset)

    def truncate(self, file: int, size: int) -> None:
        os.ftruncate(file, size)

    def sync(self, file: int) -> None:
        # On macOS, fsync leaves the data in the drive's cache.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            fcntl.fcntl(file, full_sync)
        else:
            os.fdatasync(file)

    def open_directory(self, path: Path) -> int:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def sync_directory(self, directory: int) -> None:
        os.fsync(directory)

    def make_directory(self, path: Path) -> None:
        path.mkdir(_DIRECTORY_MODE, exist_ok=True)

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)

    def commit(self, database: sqlite3.Connection) -> None:
        database.execute("COMMIT")
