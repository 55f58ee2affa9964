"""Ways of handling errors that the whole client shares."""

import contextlib
from collections.abc import Iterator

from tensortable_core.errors import DeadlineExceededError, TensorTableError, UnavailableError

# The errors which say that a server gave no answer, as opposed to a refusal.
NO_ANSWER = (UnavailableError, DeadlineExceededError)


@contextlib.contextmanager
def about(subject: str) -> Iterator[None]:
    """Puts the subject in front of the message of any error that the block raises."""
    try:
        yield
    except TensorTableError as error:
        raise error.about(subject) from None
