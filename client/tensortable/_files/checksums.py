"""The checksum of a whole checkpoint file. docs/saving.md specifies it.

It is found by searching the bytes of the file's metadata, and not by parsing them, so damage to
the rest of the metadata cannot turn the check off.
"""

import io
import re
from typing import IO, Any

import xxhash

from tensortable._files.source import Source
from tensortable_core.limits import MIB

METADATA_KEY = "tensortable.checksum"
_PREFIX = b"tensortable-xxh3-128:"
_CHECKSUM = re.compile(_PREFIX + rb"[0-9a-f]{32}")
# The hash is of the file with this in the checksum's place.
BLANK = _PREFIX + b"0" * 32
# In safetensors the quotes are escaped. Checkpoints of format 1 have this and no checksum.
CHECKPOINT_NOTE = re.compile(rb'\\?"checkpoint\\?": \{\\?"mutable')
_MAX_METADATA_BYTES = 128 * MIB


def cursor_note(cursor: bytes) -> re.Pattern[bytes]:
    """What the checkpoint that was saved at this cursor has in its metadata."""
    return re.compile(rb'"cursor\\?": \\?"' + cursor.hex().encode())


def base_note(uid: str) -> re.Pattern[bytes]:
    """What a checkpoint of this resource has in its metadata, if it was saved without `since`."""
    cursor = rb'"cursor\\?": \\?"[0-9a-f]{0,16}' + uid.encode().hex().encode() + rb"[0-9a-f]*"
    return re.compile(cursor + rb'\\?"(?!, \\?"since)')


def has_note(file: IO[bytes], note: re.Pattern[bytes]) -> bool:
    return bool(note.search(_metadata(file)[1]))


def verify(source: Source) -> None:
    """Raises if the file has a checksum that does not match it."""
    with source.open(seekable=True) as file:
        start, metadata = _metadata(file)
        if not (found := list(_CHECKSUM.finditer(metadata))):
            return
        if _checksum(file, start + found[-1].start()) != found[-1][0]:
            raise source.error(
                "it is a damaged checkpoint: its checksum does not match. If another program "
                f"rewrote it on purpose, that must drop the metadata key {METADATA_KEY}"
            )


def fill_in(file: IO[bytes]) -> None:
    """Replaces the blank checksum of a complete file."""
    start, metadata = _metadata(file)
    position = start + metadata.rindex(BLANK)
    checksum = _checksum(file, position)
    file.seek(position)
    file.write(checksum)
    file.seek(0, io.SEEK_END)


class FooterChecksum(io.RawIOBase):
    """Passes writes on, and fills in a blank checksum in the footer without a seek."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._hash = file, xxhash.xxh3_128()
        self._footer: bytearray | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._hash.update(data)
        if self._footer is None:
            return self._file.write(data)
        self._footer += data
        return len(data)

    def begin_footer(self) -> None:
        self._footer = bytearray()

    def end_footer(self) -> None:
        assert self._footer is not None
        before, _, after = self._footer.rpartition(BLANK)
        self._file.write(before + _PREFIX + self._hash.hexdigest().encode() + after)


def _checksum(file: IO[bytes], position: int) -> bytes:
    digest = xxhash.xxh3_128()
    file.seek(0)
    for start in range(0, position, MIB):
        digest.update(file.read(min(MIB, position - start)))
    digest.update(BLANK)
    file.seek(position + len(BLANK))
    while block := file.read(MIB):
        digest.update(block)
    return _PREFIX + digest.hexdigest().encode()


def _metadata(file: IO[bytes]) -> tuple[int, bytes]:
    """The offset and bytes of a Parquet or Arrow footer, or of a safetensors header."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(9)
    file.seek(max(size - 6, 0))
    # Parquet's readers look only at the magic at the end.
    tail, is_safetensors = file.read(), head[8:] == b"{"
    magics = (each for each in (b"PAR1", b"ARROW1") if tail.endswith(each))
    if magic := next((it for it in magics if head.startswith(it) or not is_safetensors), None):
        end = file.seek(max(size - len(magic) - 4, 0))
        start = max(end - int.from_bytes(file.read(4), "little"), end - _MAX_METADATA_BYTES, 0)
    elif is_safetensors:
        start, end = 8, min(8 + int.from_bytes(head[:8], "little"), size, _MAX_METADATA_BYTES)
    else:
        return 0, b""
    file.seek(start)
    return start, file.read(end - start)
