"""A lack of file descriptors or memory, which passes, and says nothing about the file at hand."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tensortable_core.errors import Reason, ResourceExhaustedError

_REASONS = {
    errno.EMFILE: Reason.OUT_OF_FILES,
    errno.ENFILE: Reason.OUT_OF_FILES,
    errno.ENOMEM: Reason.OUT_OF_MEMORY,
}


def as_shortage(error: BaseException, action: str) -> ResourceExhaustedError | None:
    """The error to raise in its place, if it is a shortage. `action` follows "cannot"."""
    number = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
    if number not in _REASONS:
        return None
    cause = f"{os.strerror(number)} ({errno.errorcode[number]})"
    return ResourceExhaustedError(f"cannot {action} for now: {cause}", _REASONS[number])


@contextmanager
def naming_shortages(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        if shortage := as_shortage(error, action):
            raise shortage from None
        raise
