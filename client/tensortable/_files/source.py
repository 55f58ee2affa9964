"""A file or folder to load. It can be read again and again, as an upload's retry needs."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self

from tensortable._files.origin import Origin
from tensortable._files.places import LocalPlace, Place, RemotePlace, Spool, download
from tensortable_core.errors import TensorTableError, quoted

GZIP_MAGIC = b"\x1f\x8b\x08"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?\S*")
_BUFFER_BYTES = 1 << 16


def is_url(name: str) -> bool:
    return bool(_URL.match(name)) and not os.path.lexists(name)


def without_secrets(text: str) -> str:
    """A password or a signature in a URL must not reach a log."""
    return _URL_SECRETS.sub("", text)


@dataclass
class Progress:
    """Stored bytes, in the current pass over the file or folder."""

    done: int = 0
    total: int | None = None


class Source(Origin):
    """Whatever goes wrong in reading it is an error that names it. Closing it closes its files."""

    def __init__(self, place: Place, name: str, label: str, *, has_flags: bool) -> None:
        super().__init__(label, has_flags=has_flags)
        # The path, or the URL without its secrets.
        self.name = name
        self.is_folder = place.is_folder
        # Whether a message may suggest that option.
        self.takes_encoding = True
        self.progress = Progress(total=None if place.is_folder else place.size)
        self._place = place
        self._unpacked: Spool | None = None
        self._files: dict[str, Source] | None = None

    @staticmethod
    def at(location: str | os.PathLike[str], *, has_flags: bool = False) -> Source:
        """A path or an fsspec URL."""
        name = os.fsdecode(location)
        shown = without_secrets(name) if is_url(name) else name
        origin = Origin(f"the file {quoted(shown, 300)}")
        with _reading(origin):
            place = _remote(name, origin) if is_url(name) else _local(name)
        label = f"the folder {quoted(shown, 300)}" if place.is_folder else origin.label
        return Source(place, shown, label, has_flags=has_flags)

    @staticmethod
    def of_stream(stream: BinaryIO, label: str, *, has_flags: bool = False) -> Source:
        with _reading(Origin(label)):
            return Source(Spool(stream.read), "", label, has_flags=has_flags)

    @property
    def suffix(self) -> str:
        """In lower case, and without that of gzip: ".csv" for "A.CSV.gz"."""
        return PurePosixPath(re.sub(r"\.gz(ip)?$", "", self.name.lower())).suffix

    @cached_property
    def is_compressed(self) -> bool:
        with self._open_stored() as file:
            return file.read(len(GZIP_MAGIC)) == GZIP_MAGIC

    @property
    def size(self) -> int | None:
        """Of the contents, where that is known without reading them."""
        if self._unpacked:
            return self._unpacked.size
        return None if self.is_compressed else self._place.size

    def head(self, count: int) -> bytes:
        with self.open() as file:
            return file.read(count)

    def open(self, *, seekable: bool = False) -> BinaryIO:
        """The contents from their start, with gzip undone. A read is short only at the end."""
        if seekable and not self._unpacked and self.size is None:
            with self.open() as file, _reading(self):
                self._unpacked = Spool(file.read)
            self.progress.done = 0
            self.progress.total = (self.progress.total or 0) - (self._place.size or 0)
            self.progress.total += self._unpacked.size or 0
        if self._unpacked:
            return self._watched(self._unpacked.open(), self._count)
        if not self.is_compressed:
            return self._open_stored()
        stored = self._open_stored()
        return self._watched(gzip.GzipFile(fileobj=stored), lambda _: None, stored)

    def files(self) -> dict[str, Source]:
        """All in this folder and below it, sorted by relative path."""
        if self._files is None:
            with _reading(self):
                places = self._place.files()
            self._files = {}
            for path in sorted(places):
                name = f"{self.name.rstrip('/')}/{path}"
                label = f"the file {quoted(name, 300)}"
                self._files[path] = Source(places[path], name, label, has_flags=self.has_flags)
                self._files[path].progress = self.progress
            self.progress.total = sum(place.size or 0 for place in places.values())
        return self._files

    def check_unchanged(self) -> None:
        for file in (self._files or {}).values():
            file.check_unchanged()
        with _reading(self):
            if not self.is_folder and self._place.has_changed():
                raise self.error("it changed while it was being read; load it once it is complete")

    def close(self) -> None:
        for file in (self._files or {}).values():
            file.close()
        for place in (self._place, self._unpacked):
            if isinstance(place, Spool):
                place.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_stored(self) -> BinaryIO:
        with _reading(self):
            return self._watched(self._place.open(), self._count)

    def _watched(self, file: Any, count: Callable[[int], None], *beneath: BinaryIO) -> BinaryIO:
        return io.BufferedReader(_Watched(self, file, count, beneath), _BUFFER_BYTES)

    def _count(self, count: int) -> None:
        self.progress.done += count


class _Watched(io.RawIOBase):
    def __init__(
        self, origin: Origin, file: Any, count: Callable[[int], None], beneath: tuple[BinaryIO, ...]
    ) -> None:
        self._origin, self._file, self._count, self._beneath = origin, file, count, beneath

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._beneath

    def readinto(self, buffer: Any) -> int:
        with _reading(self._origin):
            count: int = self._file.readinto(buffer)
        self._count(count)
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        with _reading(self._origin):
            return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def close(self) -> None:
        for file in (self._file, *self._beneath):
            file.close()
        super().close()


def _local(name: str) -> Place:
    if not name:
        raise FileNotFoundError("the path is empty")
    place = LocalPlace(Path(name).expanduser() if not os.path.lexists(name) else Path(name))
    if not place.is_stream:
        return place
    with place.open() as pipe:
        return Spool(pipe.read)


def _remote(url: str, origin: Origin) -> Place:
    if url.lower().startswith(("http://", "https://")):
        return download(url)
    try:
        from fsspec.core import url_to_fs
    except ImportError:
        raise origin.needs_extra("fsspec") from None
    return RemotePlace(*url_to_fs(url))


@contextlib.contextmanager
def _reading(origin: Origin) -> Iterator[None]:
    try:
        yield
    except (TensorTableError, ImportError, MemoryError):
        raise
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise origin.error(f"its gzip data is cut short or damaged: {error}") from None
    except FileNotFoundError:
        raise origin.error("cannot read it: there is no such file") from None
    except Exception as error:  # Each of fsspec's file systems has errors of its own.
        cause = getattr(error, "strerror", None) or without_secrets(str(error))
        raise origin.error(f"cannot read it: {cause or type(error).__name__}") from None
