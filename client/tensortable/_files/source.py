"""A file or a folder to load, which can be read again and again, as an upload's retry needs."""

from __future__ import annotations

import contextlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib import import_module
from itertools import filterfalse
from pathlib import PurePosixPath
from typing import Any, BinaryIO, Self

from tensortable._arrays.extras import needs_extra
from tensortable._files import places
from tensortable._files.origin import Origin
from tensortable._files.places import Place
from tensortable._progress import Progress
from tensortable_core.errors import TensorTableError, quoted
from tensortable_core.shortages import as_shortage

GZIP_MAGIC = b"\x1f\x8b\x08"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?\S*")
_NOT_A_FILE = re.compile(r"^__MACOSX/|(/|\.DS_Store)$")
_BUFFER_BYTES = 1 << 16
# The standard library's modules that undo compression, each with the signature of its files.
_COMPRESSIONS = {"gzip": GZIP_MAGIC, "bz2": rb"BZh[1-9]1AY&SY", "lzma": rb"\xfd7zXZ\0"}


def is_url(name: str) -> bool:
    return bool(_URL.match(name)) and not os.path.lexists(name)


def without_secrets(text: str) -> str:
    """Removes the passwords and queries of URLs, which must not reach a log."""
    return _URL_SECRETS.sub("", text)


class Source(Origin):
    """Opens a file's contents, and names the file in every error. Closing it closes its files."""

    def __init__(
        self, found: Place | dict[str, Place], location: str, label: str, *, has_flags: bool
    ) -> None:
        super().__init__(label, has_flags=has_flags)
        # The path, or the URL without its secrets.
        self.name = without_secrets(location) if is_url(location) else location
        # Whether a message may suggest that option.
        self.takes_encoding = True
        # What is to be closed with the source.
        self.cleanup = contextlib.ExitStack()
        self.is_folder = isinstance(found, dict)
        # The files of a folder or a glob, by relative path.
        self.files: dict[str, Source] = {}
        self._location = location
        self._unpacked: Place | None = None
        if isinstance(found, dict):
            self.progress = Progress(total=sum(place.size or 0 for place in found.values()))
            for path, place in found.items():
                part = f"the part {quoted(path, 200)} of {label}"
                self.files[path] = self._add(Source(place, path, part, has_flags=has_flags))
        else:
            self._place, self.progress = found, Progress(total=found.size)
            self.cleanup.callback(found.close)

    @staticmethod
    def at(location: str | os.PathLike[str], *, has_flags: bool = False) -> Source:
        """Finds a path, a glob or a URL."""
        name = os.fsdecode(location)
        shown = quoted(without_secrets(name) if is_url(name) else name, 300)
        origin = Origin(f"the file {shown}")
        with _reading(origin):
            found = _find_url(name, origin) if is_url(name) else places.find_local(name)
        label = f"the folder {shown}" if isinstance(found, dict) else origin.label
        return Source(found, name, label, has_flags=has_flags)

    @staticmethod
    def of_stream(stream: BinaryIO, label: str, *, has_flags: bool = False) -> Source:
        with _reading(Origin(label)):
            return Source(places.temporary_copy(stream.read), "", label, has_flags=has_flags)

    def count_in(self, progress: Progress) -> None:
        """Has the bytes that are read from now on counted there."""
        progress.done, progress.total = 0, self.progress.total
        for each in (self, *self.files.values()):
            each.progress = progress

    def sibling(self, name: str) -> Source:
        """Finds another file in this file's folder."""
        before, _, after = self._location.rpartition(PurePosixPath(self.name or "-").name)
        self.files[name] = self._add(Source.at(before + name + after, has_flags=self.has_flags))
        self.progress.total = self.files[name].size
        return self.files[name]

    def members(self) -> dict[str, Source]:
        """Finds the files in a zip, by name."""
        with _reading(self):
            archive = zipfile.ZipFile(self.cleanup.enter_context(self.open(seekable=True)))
        found = {}
        for name in archive.namelist():
            label = f"{self.label}, member {quoted(name)}"
            if name in found:
                raise self.error(f"it has two members named {quoted(name)}")
            # With no size, it is copied before a seek, which would otherwise unpack it again.
            member = Source(Place(partial(archive.open, name), None), name, label, has_flags=False)
            found[name] = self.cleanup.enter_context(member)
        return found

    def _add(self, file: Source) -> Source:
        file.progress = self.progress
        return self.cleanup.enter_context(file)

    @property
    def suffix(self) -> str:
        """The name's ending in lower case, without that of compression: ".csv" for "A.CSV.gz"."""
        name = (self._compression[1] or self.name).lower()
        return PurePosixPath(re.sub(r"\.(gz|gzip|bz2|xz)$", "", name)).suffix

    @property
    def size(self) -> int | None:
        """The size of the contents, where that is known without reading them."""
        if self._unpacked:
            return self._unpacked.size
        return None if self._compression[0] else self._place.size

    @cached_property
    def _compression(self) -> tuple[Callable[[Any], Any] | None, str]:
        """The function that unpacks the stored file, and the name of a zip's only member."""
        with self._open(self._place) as file:
            head = file.read(10)
            for module, signature in _COMPRESSIONS.items():
                if re.match(signature, head):
                    return import_module(module).open, ""
            if head.startswith(b"PK\x03\x04") and (member := _only_member(file)):
                return lambda stored: zipfile.ZipFile(stored).open(member), member
        return None, ""

    def head(self, count: int) -> bytes:
        with self.open() as file:
            return file.read(count)

    def open(self, *, seekable: bool = False) -> io.BufferedReader:
        """Opens the contents, with compression undone. A read is short only at the end."""
        if self.is_folder:
            raise self.error("cannot read it as one file")
        if seekable and self.size is None:
            with self.open() as file:
                self._unpacked = places.temporary_copy(file.read)
            self.cleanup.callback(self._unpacked.close)
            growth = (self._unpacked.size or 0) - (self._place.size or 0)
            self.progress.done, self.progress.total = 0, (self.progress.total or 0) + growth
        if self._unpacked or not (unpack := self._compression[0]):
            return self._open(self._unpacked or self._place)
        with contextlib.ExitStack() as on_failure, _reading(self, is_packed=True):
            stored = on_failure.enter_context(self._open(self._place))
            reader = _Reader(self, unpack(stored), Progress(), stored)
            on_failure.pop_all()
        return io.BufferedReader(reader, _BUFFER_BYTES)

    def _open(self, place: Place) -> io.BufferedReader:
        with _reading(self):
            return io.BufferedReader(_Reader(self, place.open(), self.progress), _BUFFER_BYTES)

    def check_unchanged(self) -> None:
        for file in self.files.values():
            file.check_unchanged()
        with _reading(self):
            if not self.is_folder and self._place.has_changed():
                raise self.error("it changed while it was being read; load it once it is complete")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup.close()


class _Reader(io.RawIOBase):
    """Counts what is read from a file, and translates its errors. It may unpack `stored`."""

    def __init__(self, origin: Origin, file: Any, progress: Progress, stored: Any = None) -> None:
        self._origin, self._file, self._progress, self._stored = origin, file, progress, stored

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._stored

    def readinto(self, buffer: Any) -> int:
        with _reading(self._origin, is_packed=bool(self._stored)):
            count: int = self._file.readinto(buffer)
        self._progress.done += count
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        with _reading(self._origin):
            return int(self._file.seek(offset, whence))

    def close(self) -> None:
        self._file.close()
        if self._stored:
            self._stored.close()
        super().close()


def _only_member(file: BinaryIO) -> str | None:
    """Names the one file in a zip. Other zips are left to the reader of .npz to read or refuse."""
    with contextlib.suppress(zipfile.BadZipFile, ValueError, RuntimeError):
        (name,) = filterfalse(_NOT_A_FILE.search, zipfile.ZipFile(file).namelist())
        return None if re.search(r"^xl/|\.npy$|\.pkl$", name) else name
    return None


def _find_url(url: str, origin: Origin) -> Place | dict[str, Place]:
    if url.lower().startswith(("http://", "https://")):
        return places.download(url)
    try:
        from fsspec.core import url_to_fs
    except ModuleNotFoundError:
        raise needs_extra(f"reading {origin.label}", "fsspec") from None
    return places.find_remote(*url_to_fs(url))


@contextlib.contextmanager
def _reading(origin: Origin, *, is_packed: bool = False) -> Iterator[None]:
    """Turns whatever goes wrong into an error that names the file, or what this machine lacks."""
    try:
        yield
    except (TensorTableError, ImportError):
        raise
    except FileNotFoundError:
        raise origin.error("cannot read it: there is no such file") from None
    except Exception as error:  # Each of fsspec's file systems has errors of its own.
        # urllib wraps the operating system's error.
        shortage = as_shortage(getattr(error, "reason", error), f"read {origin.label}")
        is_damaged = is_packed or isinstance(error, zipfile.BadZipFile | zlib.error | EOFError)
        problem = "it is cut short or damaged" if is_damaged else "cannot read it"
        cause = getattr(error, "strerror", None) or without_secrets(str(error))
        raise shortage or origin.error(f"{problem}: {cause or type(error).__name__}") from None
