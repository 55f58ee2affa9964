"""Tokens, what they grant, and their form in a tokens file: one line of JSON each."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.names import DEFAULT_CONTAINER, checked_container

ALL_CONTAINERS = "*"
TOKEN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")


class Level(IntEnum):
    """A level of access, which includes the levels before it."""

    READ = 1
    WRITE = 2
    ADMIN = 3

    def __str__(self) -> str:
        return self.name.lower()


LEVELS = {str(level): level for level in Level}


@dataclass(frozen=True)
class Token:
    """What a server knows of a token, which is never the token itself."""

    name: str
    digest: bytes = field(repr=False)
    grants: Mapping[str, Level]

    def allows(self, level: Level, container: str) -> bool:
        grants = self.grants
        return (
            grants.get(container or DEFAULT_CONTAINER, 0) >= level
            or grants.get(ALL_CONTAINERS, 0) >= level
        )

    def as_line(self) -> bytes:
        grants = {container: str(level) for container, level in self.grants.items()}
        fields = {"name": self.name, "sha256": self.digest.hex(), "grants": grants}
        return json.dumps(fields).encode() + b"\n"


def digest_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def is_grantable(container: str) -> bool:
    try:
        return container == ALL_CONTAINERS or checked_container(container) == container
    except InvalidArgumentError:
        return False


@dataclass(frozen=True)
class Line:
    """A line of a tokens file, with its offset in bytes."""

    offset: int
    token: Token | None
    # If there is one, the line grants nothing. It never quotes the line, which may hold a token.
    problem: str = ""


def lines_of(data: bytes) -> Iterator[Line]:
    """Parses the lines that are neither blank nor comments."""
    offset = 0
    seen: set[bytes] = set()
    for number, text in enumerate(data.splitlines(keepends=True), 1):
        if text.strip() and not text.lstrip().startswith(b"#"):
            token, problem = None, ""
            try:
                token = _parse(text)
                if token.digest in seen:
                    raise _bad("repeats the sha256 of an earlier line")
                seen.add(token.digest)
            except InvalidArgumentError as error:
                problem = f"line {number} {error}"
            yield Line(offset, token, problem)
        offset += len(text)


def _parse(text: bytes) -> Token:
    try:
        fields: Any = json.loads(text)
    except (ValueError, RecursionError):
        raise _bad("is not JSON; `tensortable token` writes these lines") from None
    # A field that this version does not know may have been meant to restrict the token.
    if not isinstance(fields, dict) or fields.keys() != {"name", "sha256", "grants"}:
        raise _bad("must have exactly the fields name, sha256 and grants")
    name, sha256, grants = fields["name"], fields["sha256"], fields["grants"]
    if not (isinstance(name, str) and TOKEN_NAME.fullmatch(name)):
        raise _bad(f"has a name that does not match {TOKEN_NAME.pattern}")
    if not (isinstance(sha256, str) and _SHA256.fullmatch(sha256)):
        raise _bad("has a sha256 that is not 64 hex digits")
    if not (isinstance(grants, dict) and grants and all(map(is_grantable, grants))):
        raise _bad(f"must grant one or more containers, by name or as {ALL_CONTAINERS}")
    if not all(isinstance(level, str) and level in LEVELS for level in grants.values()):
        raise _bad("grants something other than read, write or admin")
    levels = {container: LEVELS[level] for container, level in grants.items()}
    return Token(name, bytes.fromhex(sha256), levels)


def _bad(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_FILE)
