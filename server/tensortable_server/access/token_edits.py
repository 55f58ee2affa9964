"""Changes a tokens file in place, so that it keeps its owner and any mount of it.

A server may read it at any moment. So a new line is appended, and an old one becomes a comment by
a write of one byte.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tensortable_core.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
    quoted,
)
from tensortable_core.pem import read_credentials
from tensortable_core.shortages import as_shortage
from tensortable_core.tokens import new_token
from tensortable_server.access.keyring import bad_tokens_file
from tensortable_server.access.tokens import Level, Token, digest_of, lines_of


def add_token(path: Path, grants: Mapping[str, Level], name: str | None = None) -> tuple[str, str]:
    """Appends a new token to the file, and returns its name and the token."""
    secret = new_token()
    digest = digest_of(secret)
    token = Token(name or digest.hex()[:12], digest, grants)
    with _editing(path, os.O_CREAT) as (file, data):
        for line in lines_of(data):
            # A file with a fault may not be a tokens file at all, so it is left alone.
            if line.problem:
                raise bad_tokens_file(path, line.problem)
            if line.token and line.token.name == token.name:
                raise AlreadyExistsError(
                    f"a token is already named {quoted(token.name)}", Reason.NAME_TAKEN
                )
        file.seek(len(data))
        file.write((b"\n" if data and not data.endswith(b"\n") else b"") + token.as_line())
    return token.name, secret


def revoke_token(path: Path, name: str) -> None:
    with _editing(path, 0) as (file, data):
        lines = list(lines_of(data))
        tokens = [line.token for line in lines if line.token]
        digests = {token.digest for token in tokens if token.name == name}
        if not digests:
            names = ", ".join(token.name for token in tokens) or "none"
            raise NotFoundError(
                f"no token has that name; the file has: {names}", Reason.RESOURCE_NOT_FOUND
            )
        # A second copy of the line would come into force in its place, so the last goes first.
        for line in reversed(lines):
            if line.token and line.token.digest in digests:
                file.seek(line.offset)
                file.write(b"#")


@contextmanager
def _editing(path: Path, flags: int) -> Iterator[tuple[BinaryIO, bytes]]:
    """Opens and locks the file, gives it with its contents, and syncs it afterwards."""
    try:
        with os.fdopen(os.open(path, os.O_RDWR | flags, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file, read_credentials(path, "tokens file")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise as_shortage(error, "write the tokens file") or InvalidArgumentError(
            f"cannot write the tokens file {quoted(str(path), 400)}: {error.strerror or error}",
            Reason.BAD_FILE,
        ) from None
