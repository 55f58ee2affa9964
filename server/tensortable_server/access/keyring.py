"""The tokens in force: those on the valid lines of the tokens file, as it is now."""

from __future__ import annotations

import hmac
import logging
import time
from pathlib import Path

from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
    UnavailableError,
    quoted,
)
from tensortable_core.pem import read_credentials
from tensortable_server.access.tokens import Token, lines_of

_log = logging.getLogger(__name__)

# How long a revoked token may go on working.
FRESH_SECONDS = 0.1
# A token is found by the start of its digest, which is then compared whole in constant time.
_INDEX_BYTES = 16


class Keyring:
    """Finds tokens by their digests, and reads the tokens file again as it changes."""

    def __init__(self, path: Path) -> None:
        """Refuses a file with any fault. A later fault disables only the tokens on its line."""
        self._path = path
        self._version = _version_of(path)
        self._data: bytes | None = read_credentials(path, "tokens file")
        self._tokens: dict[bytes, Token] = {}
        self._stale_at = 0.0
        self.faults = self._load(self._data)
        if self.faults:
            raise bad_tokens_file(path, self.faults[0])

    def __len__(self) -> int:
        return len(self._tokens)

    def find(self, digest: bytes) -> Token | None:
        index = digest[:_INDEX_BYTES]
        # A miss looks again, so that a new token works at once.
        if time.monotonic() >= self._stale_at or index not in self._tokens:
            self.refresh()
        token = self._tokens.get(index)
        return token if token and hmac.compare_digest(token.digest, digest) else None

    def refresh(self) -> None:
        """Reads the file again. Raises if it has changed and a shortage prevents reading it."""
        self._stale_at = time.monotonic() + FRESH_SECONDS
        version = _version_of(self._path)
        try:
            # Compare its bytes, as a file's times are too coarse to show every change.
            data = read_credentials(self._path, "tokens file")
        except ResourceExhaustedError as error:
            if version is not None and version == self._version:
                return
            self._stale_at = 0.0
            raise UnavailableError(f"the server {error}", error.reason) from None
        except InvalidArgumentError as error:
            if self._data is not None:
                _log.error("refusing every token: %s", error)
            self._data, self._tokens, self.faults = None, {}, [str(error)]
            self._version = None
            return
        self._version = version
        if data != self._data:
            self._data, self.faults = data, self._load(data)
            level = logging.INFO if self._tokens else logging.ERROR
            _log.log(level, "the tokens file changed, and has %d token(s)", len(self))
            if self.faults:
                first = bad_tokens_file(self._path, self.faults[0])
                _log.error("ignoring %d line(s): %s", len(self.faults), first)

    def _load(self, data: bytes) -> list[str]:
        """Puts the valid lines in force, and returns the faults of the others."""
        lines = list(lines_of(data))
        valid = (line.token for line in lines if line.token and not line.problem)
        self._tokens = {token.digest[:_INDEX_BYTES]: token for token in valid}
        return [line.problem for line in lines if line.problem]


def _version_of(path: Path) -> tuple[int, ...] | None:
    """Returns a value that changes with the file, and needs no file descriptor to get."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def bad_tokens_file(path: Path, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"in the tokens file {quoted(str(path), 400)}, {problem}", Reason.BAD_FILE
    )
