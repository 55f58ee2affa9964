"""Naming a full disk on the client's machine, which is no fault of the server or of a file."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from tensortable_core.errors import FailedPreconditionError, Reason, ResourceExhaustedError, quoted
from tensortable_core.shortages import as_shortage


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def as_exhaustion(error: BaseException, action: str) -> ResourceExhaustedError | None:
    """The error to raise in its place, if this machine lacks space, descriptors or memory."""
    if isinstance(error, OSError) and is_disk_full(error):
        message = f"cannot {action}, as the client's disk is full: {error.strerror}"
        return ResourceExhaustedError(message, Reason.DISK_FULL)
    return as_shortage(error, action)


def temporary_file() -> BinaryIO:
    """A file with no name, whose errors name the temporary directory."""
    with _naming_the_directory(), tempfile.TemporaryFile() as file:
        return cast(BinaryIO, io.BufferedRandom(_TemporaryFile(os.dup(file.fileno()), "r+")))


class _TemporaryFile(io.FileIO):
    """A file whose failed writes name the temporary directory."""

    def write(self, data: Any, /) -> int:
        with _naming_the_directory():
            return super().write(data)


@contextlib.contextmanager
def _naming_the_directory() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" in {quoted(str(tempfile.tempdir), 300)}" if tempfile.tempdir else ""
        action = f"write a temporary file{where} (TMPDIR chooses the directory)"
        raise as_exhaustion(error, action) or FailedPreconditionError(
            f"cannot {action}: {error.strerror}", Reason.BAD_DIRECTORY
        ) from None
