"""Finds a file's bytes: on this machine, at a URL, or in a temporary copy of a stream."""

import base64
import contextlib
import glob
import io
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote_to_bytes, urlsplit

from tensortable._disks import temporary_file
from tensortable_core.limits import MIB

_SILENCE_SECONDS = 60
_REMOTE_STAMPS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")
# The first part of a path that has a wildcard, and all that follows it.
_WILDCARDS = re.compile(r"[^/]*[*?[].*", re.DOTALL)


@dataclass(frozen=True)
class Place:
    """One stored file. Its functions raise OSError."""

    # Gives a seekable binary file with a position of its own.
    open: Callable[[], Any]
    size: int | None
    has_changed: Callable[[], bool] = lambda: False
    close: Callable[[], None] = lambda: None


def find_local(name: str) -> Place | dict[str, Place]:
    """Returns the file at a path, or by relative path the files of a folder or a glob."""
    if not name:
        raise FileNotFoundError
    path = Path(name) if os.path.lexists(name) else Path(name).expanduser()
    if path.is_dir():
        return {each.relative_to(path).as_posix(): _local(each) for each in _walk(path)}
    if matches := not os.path.lexists(path) and glob.glob(str(path), recursive=True):  # noqa: PTH207
        root = _WILDCARDS.sub("", path.as_posix())
        files = (each for match in matches for each in _walk(Path(match)))
        return {each.relative_to(root).as_posix(): _local(each) for each in files}
    if path.is_file():
        return _local(path)
    with path.open("rb") as pipe:
        return temporary_copy(pipe.read)


def _walk(path: Path) -> list[Path]:
    """Lists the files in and below a folder. A file lists itself."""
    return [file for each in path.iterdir() for file in _walk(each)] if path.is_dir() else [path]


def _local(path: Path) -> Place:
    def stamp() -> tuple[int, ...]:
        status = path.stat()
        return status.st_size, status.st_ino, status.st_mtime_ns

    first = stamp()
    return Place(lambda: path.open("rb", buffering=0), first[0], lambda: stamp() != first)


def find_remote(system: Any, path: str) -> Place | dict[str, Place]:
    """Does as `find_local` does, in one of fsspec's file systems."""
    system.invalidate_cache(path)
    matches = system.glob(path) if _WILDCARDS.search(path) and not system.exists(path) else []
    if not matches and system.info(path)["type"] != "directory":
        return _remote(system, path)
    start = len((_WILDCARDS.sub("", path) if matches else path).rstrip("/"))
    files = (each for match in matches or [path] for each in system.find(match))
    return {each[start:].lstrip("/"): _remote(system, each) for each in files}


def _remote(system: Any, path: str) -> Place:
    def stamp() -> list[Any]:
        system.invalidate_cache(path)
        return list(map(system.info(path).get, _REMOTE_STAMPS))

    first = stamp()
    return Place(lambda: system.open(path, "rb"), first[0], lambda: stamp() != first)


def download(url: str) -> Place:
    """Copies a whole file from the web, as not every web server can send a part of one."""
    # The import brings in TLS and much else, so it waits until it is needed.
    import urllib.request

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if login:
        secret = base64.b64encode(unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as response:
        copy = temporary_copy(response.read)
        if response.length:
            copy.close()
            raise OSError(f"the download ended {response.length:,} bytes early")
    return copy


def temporary_copy(read: Callable[[int], bytes]) -> Place:
    """Copies a stream to a file that has no name, so that no way of ending leaves it behind."""
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(temporary_file())
        file.writelines(iter(partial(read, MIB), b""))
        file.flush()
        on_failure.pop_all()
    return shared(file, file.tell())


def shared(file: IO[bytes], size: int) -> Place:
    """Lets many readers use one open file, each at its own position."""
    lock = threading.Lock()
    return Place(lambda: _SharedReader(file, size, lock), size, close=file.close)


class _SharedReader(io.RawIOBase):
    """One reader's position in a shared file."""

    def __init__(self, file: Any, size: int, lock: threading.Lock) -> None:
        self._file, self._size, self._lock, self._position = file, size, lock, 0

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._file.seek(self._position)
            count: int = self._file.readinto(buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position
