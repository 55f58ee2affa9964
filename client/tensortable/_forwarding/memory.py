"""The memory that a forwarded call holds."""

from collections.abc import Callable

from tensortable_core.errors import TensorTableError


class GiveUpError(Exception):
    """Carries an error out through the router, which would take it for a node's and try again."""

    def __init__(self, error: TensorTableError) -> None:
        self.error = error


class Memory:
    """Counts a call's largest request and answer twice: as a whole, and in its shards' parts."""

    def __init__(self, count: Callable[[int], None]) -> None:
        self._count = count
        self._request = self._answer = 0

    def for_request(self, nbytes: int) -> None:
        if nbytes > self._request:
            self._count(2 * (nbytes + self._answer))
            self._request = nbytes

    def for_answer(self, nbytes: int) -> None:
        if nbytes > self._answer:
            self._count(2 * (self._request + nbytes))
            self._answer = nbytes

    def meter(self, nbytes: int) -> None:
        """Counts what has come from the shards, as the size of strings is not known before."""
        try:
            self.for_answer(nbytes)
        except TensorTableError as error:
            raise GiveUpError(error) from None
