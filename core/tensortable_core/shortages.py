"""Recognises a lack of file descriptors or memory, which is temporary and does not mean damage."""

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
    """Returns the error to raise for a shortage, or else None. `action` follows "cannot"."""
    number = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
    if number not in _REASONS:
        return None
    cause = f"{os.strerror(number)} ({errno.errorcode[number]})"
    return ResourceExhaustedError(f"cannot {action} for now: {cause}", _REASONS[number])


@contextmanager
def translate_shortages(action: str) -> Iterator[None]:
    """Turns a shortage inside the block into OUT_OF_FILES or OUT_OF_MEMORY."""
    try:
        yield
    except (OSError, MemoryError) as error:
        if shortage := as_shortage(error, action):
            raise shortage from None
        raise
