"""A file that appears under its name only once it is complete."""

import contextlib
import gzip
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

from tensortable._arrays.extras import needs_extra
from tensortable._disks import as_exhaustion, is_disk_full
from tensortable._files import checksums
from tensortable._files.source import GZIP_MAGIC, is_url, without_secrets
from tensortable_core.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
    quoted,
)
from tensortable_core.parameters import bad_argument
from tensortable_core.wire.changes import decode_cursor

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/[0-9]+")
_Opener: TypeAlias = Callable[[], BinaryIO]


class Destination:
    """A path or a URL, at which a file appears only once it is complete."""

    def __init__(
        self, location: str | os.PathLike[str], *, state: bool, since: bytes | None = None
    ) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise bad_argument("path", "a path or a URL", location)
        self._location = os.fsdecode(location)
        self._is_url = is_url(self._location)
        self.name = without_secrets(self._location) if self._is_url else self._location
        self.nbytes: int | None = None
        self._has_state, self._since = state, since

    @contextlib.contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """If the block fails, whatever had the name before still has it."""
        try:
            with self._open() as file:
                yield file
                with contextlib.suppress(OSError):
                    self.nbytes = file.tell()
        except TensorTableError:
            raise
        except OSError as error:
            raise self._failure(error) from None

    def _open(self) -> AbstractContextManager[BinaryIO]:
        if not self._is_url:
            return _local_draft(Path(self._location).expanduser(), self._check_replaceable)
        try:
            from fsspec.core import url_to_fs
        except ImportError:
            raise needs_extra("writing to a URL", "fsspec") from None
        try:
            system, path = url_to_fs(self._location)
            return _remote_draft(system, path, self._check_replaceable)
        except ValueError as error:
            raise self._failure(error) from None

    def _check_replaceable(self, open_present: _Opener) -> None:
        if self._since and _has_in_metadata(open_present, checksums.cursor_note(self._since)):
            raise AlreadyExistsError(
                f"{quoted(self.name, 300)} is the checkpoint that this increment needs; use "
                "another name",
                Reason.NAME_TAKEN,
            )
        uid = decode_cursor(self._since)[0].uid if self._since else ""
        if uid and _has_in_metadata(open_present, checksums.base_note(uid)):
            raise AlreadyExistsError(
                f"{quoted(self.name, 300)} is a whole checkpoint of this resource, which this "
                "increment may need as its base; use another name, or delete it first",
                Reason.NAME_TAKEN,
            )
        if not self._has_state and _has_in_metadata(open_present, checksums.CHECKPOINT_NOTE):
            raise AlreadyExistsError(
                f"{quoted(self.name, 300)} is a checkpoint, whose state this would destroy; save "
                "with the state (state=True, or --state), use another name, or delete it first",
                Reason.NAME_TAKEN,
            )

    def _failure(self, error: Exception) -> TensorTableError:
        action = f"write {quoted(self.name, 300)}"
        cause = getattr(error, "strerror", None) or without_secrets(str(error))
        message = f"cannot {action}: {cause or type(error).__name__}"
        if self._is_url and is_disk_full(error):
            return ResourceExhaustedError(message, Reason.DISK_FULL)
        return as_exhaustion(error, action) or InvalidArgumentError(message, Reason.BAD_FILE)


def _has_in_metadata(open_file: _Opener, note: re.Pattern[bytes]) -> bool:
    with open_file() as file:
        if file.read(len(GZIP_MAGIC)) != GZIP_MAGIC:
            return checksums.has_note(file, note)
        file.seek(0)
        with contextlib.suppress(EOFError, zlib.error, gzip.BadGzipFile):
            return checksums.has_note(cast(BinaryIO, gzip.GzipFile(fileobj=file)), note)
    return False


def _draft_name() -> str:
    # Hidden, so that a reader of the folder's parts passes over it.
    return f".tensortable-{secrets.token_hex(8)}.part"


@contextlib.contextmanager
def _local_draft(path: Path, check: Callable[[_Opener], None]) -> Iterator[BinaryIO]:
    """Gives a hidden file beside the path, and syncs and renames it if the block ends well."""
    if _DESCRIPTOR.fullmatch(str(path)) or (path.exists() and not path.is_file()):
        # A pipe or a device must be written to, not replaced. A folder fails here.
        try:
            with path.open("ab") as file:
                yield file
        except TensorTableError as error:
            if error.reason != Reason.INSTANT_ENDED:
                raise
            message = f"{error}; a save to a pipe or a device cannot start again"
            raise UnavailableError(message, Reason.UNREACHABLE) from None
        return
    # Through any link, as an ordinary write would go.
    path = Path(os.path.realpath(path))
    if path.exists():
        # A rename ignores the file's own permissions, and os.access ignores its mode for root.
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise PermissionError("it is read-only")
        check(lambda: path.open("rb"))
    draft = path.with_name(_draft_name())
    try:
        with draft.open("x+b") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    # Not every system can sync a folder.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def _remote_draft(system: Any, path: str, check: Callable[[_Opener], None]) -> Iterator[BinaryIO]:
    if system.isdir(path):
        raise IsADirectoryError("it is a folder")
    if system.isfile(path):
        check(lambda: system.open(path, "rb"))
    folder, slash, _ = path.rpartition("/")
    draft = f"{folder}{slash}{_draft_name()}"
    try:
        with system.open(draft, "wb") as file:
            yield file
        system.mv(draft, path)
    except BaseException as error:
        with contextlib.suppress(Exception):
            system.rm_file(draft)
        if isinstance(error, NotImplementedError):
            raise OSError("its file system cannot write and rename files") from None
        raise
