"""Where a file's bytes lie: on this machine, at a URL, or in a temporary copy of a stream."""

from __future__ import annotations

import base64
import io
import os
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote_to_bytes, urlsplit

COPY_BYTES = 1 << 20
_SILENCE_SECONDS = 60


class Place(Protocol):
    """Its calls raise OSError."""

    is_folder: bool
    size: int | None

    def open(self) -> Any:
        """A seekable binary file, with a position of its own."""

    def has_changed(self) -> bool: ...

    def files(self) -> dict[str, Place]:
        """All that are in this folder and below it, by relative path."""


class LocalPlace:
    def __init__(self, path: Path) -> None:
        self.path = path
        status = path.stat()
        self._stamp = _stamp(status)
        self.is_folder = stat.S_ISDIR(status.st_mode)
        self.is_stream = not (self.is_folder or stat.S_ISREG(status.st_mode))
        self.size: int | None = status.st_size

    def open(self) -> Any:
        return self.path.open("rb", buffering=0)

    def has_changed(self) -> bool:
        return not self.is_folder and _stamp(self.path.stat()) != self._stamp

    def files(self) -> dict[str, Place]:
        def fail(error: OSError) -> None:
            raise error

        walk = os.walk(self.path, onerror=fail, followlinks=True)
        paths = [Path(folder, name) for folder, _, names in walk for name in names]
        return {path.relative_to(self.path).as_posix(): LocalPlace(path) for path in paths}


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class RemotePlace:
    """A path in one of fsspec's file systems."""

    _STAMPS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")

    def __init__(self, system: Any, path: str) -> None:
        self._system, self._path = system, path
        self._details = self._fresh_details()
        self.is_folder: bool = self._details["type"] == "directory"
        self.size: int | None = self._details.get("size")

    def _fresh_details(self) -> dict[str, Any]:
        self._system.invalidate_cache(self._path)
        return dict(self._system.info(self._path))

    def open(self) -> Any:
        return self._system.open(self._path, "rb")

    def has_changed(self) -> bool:
        now = self._fresh_details()
        return any(now.get(name) != self._details.get(name) for name in self._STAMPS)

    def files(self) -> dict[str, Place]:
        start = len(self._path.rstrip("/"))
        return {
            path[start:].lstrip("/"): RemotePlace(self._system, path)
            for path in self._system.find(self._path)
        }


class Spool:
    """A copy in a temporary file that has no name, so that no way of ending leaves it behind."""

    is_folder = False

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            while block := read(COPY_BYTES):
                self._file.write(block)
            self._file.flush()
        except BaseException:
            self._file.close()
            raise
        self.size: int | None = self._file.tell()

    def open(self) -> Any:
        return _SpoolReader(self)

    def read_at(self, position: int, buffer: Any) -> int:
        with self._lock:
            self._file.seek(position)
            return self._file.readinto(buffer)

    def has_changed(self) -> bool:
        return False

    def files(self) -> dict[str, Place]:
        return {}

    def close(self) -> None:
        self._file.close()


def download(url: str) -> Spool:
    """Whole, as not every web server can send a part of a file."""
    # Only when needed, as it brings in TLS and much else.
    import urllib.request

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if login:
        secret = base64.b64encode(unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as response:
        copy = Spool(response.read)
        if response.length:
            copy.close()
            raise OSError(f"the download ended {response.length:,} bytes early")
    return copy


class _SpoolReader(io.RawIOBase):
    def __init__(self, spool: Spool) -> None:
        self._spool, self._position = spool, 0

    def readinto(self, buffer: Any) -> int:
        count = self._spool.read_at(self._position, buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._spool.size or 0)[whence]
        return self._position
