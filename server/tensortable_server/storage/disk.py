"""Every operation that changes a file, and nothing else: the seam where tests fail or lose them."""

import fcntl
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

# The most buffers that one pwritev is sure to take.
_MAX_BUFFERS = 1024


class Disk:
    def open(self, path: Path, *, create: bool) -> int:
        return os.open(path, os.O_WRONLY | (os.O_CREAT | os.O_TRUNC if create else 0), 0o666)

    def write(self, file: int, offset: int, pieces: Sequence[bytes | memoryview]) -> int:
        """The number of bytes written, which may be short."""
        return os.pwritev(file, pieces[:_MAX_BUFFERS], offset)

    def truncate(self, file: int, size: int) -> None:
        os.ftruncate(file, size)

    def sync(self, file: int) -> None:
        # On macOS, fsync leaves the data in the drive's cache.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            fcntl.fcntl(file, full_sync)
        else:
            os.fdatasync(file)

    def sync_directory(self, path: Path) -> None:
        directory = os.open(path, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)

    def make_directory(self, path: Path) -> None:
        path.mkdir(exist_ok=True)

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)

    def commit(self, database: sqlite3.Connection) -> None:
        database.execute("COMMIT")
