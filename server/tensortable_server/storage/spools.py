"""Spools: messages that are set aside and read back once, in memory or in a file."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import xxhash

from tensortable_server.storage.volume import Volume, damaged, reading


class Spool(Protocol):
    """A queue of messages. It need not outlive the process."""

    def append(self, pieces: Sequence[bytes | memoryview]) -> None: ...

    def drain(self) -> Iterator[bytes]:
        """Yields each message in order."""

    def close(self) -> None:
        """Drops what is left."""


class MemorySpool:
    """A Spool that lets go of each message as it is read."""

    def __init__(self) -> None:
        self._messages: deque[bytes] = deque()

    def append(self, pieces: Sequence[bytes | memoryview]) -> None:
        self._messages.append(b"".join(pieces))

    def drain(self) -> Iterator[bytes]:
        while self._messages:
            yield self._messages.popleft()

    def close(self) -> None:
        self._messages.clear()


class FileSpool:
    """A Spool in a file that is never synced. It holds no descriptor between calls."""

    def __init__(self, volume: Volume, path: Path) -> None:
        self._volume, self._path = volume, path
        # The size and checksum of each message.
        self._messages: list[tuple[int, int]] = []
        self._nbytes = 0

    def append(self, pieces: Sequence[bytes | memoryview]) -> None:
        with self._volume.open(self._path, create=not self._messages) as file:
            file.write(self._nbytes, pieces)
        digest, size = xxhash.xxh3_64(), sum(map(len, pieces))
        for piece in pieces:
            digest.update(piece)
        self._messages.append((size, digest.intdigest()))
        self._nbytes += size

    def drain(self) -> Iterator[bytes]:
        start = 0
        for size, checksum in self._messages:
            with reading(self._path), self._path.open("rb") as file:
                file.seek(start)
                message = file.read(size)
            if xxhash.xxh3_64_intdigest(message) != checksum:
                raise damaged(self._path, f"fails its checksum in the message at byte {start:,}")
            start += size
            yield message

    def close(self) -> None:
        self._volume.remove(self._path)
