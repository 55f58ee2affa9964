"""A text file as UTF-8, whatever it was saved as. An encoding is never guessed."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from tensortable._files.source import Source
from tensortable_core.errors import quoted

BLOCK_BYTES = 1 << 20
# UTF-32 first, as its little-endian mark starts with UTF-16's.
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def text_head(source: Source, encoding: str | None) -> bytes:
    """About the first megabyte, not checked to be UTF-8, and cut anywhere."""
    return next(text_blocks(source, encoding, any_bytes=True), b"")


def text_blocks(
    source: Source, encoding: str | None, *, any_bytes: bool = False
) -> Iterator[bytes]:
    """Valid UTF-8 with no byte-order mark, in blocks that are cut anywhere. Line ends are as saved.

    With `any_bytes`, a file that has no mark and no `encoding` passes unchecked.
    """
    with source.open() as file:
        block = file.read(BLOCK_BYTES)
        codec = _codec(source, block, encoding)
        decoder = codecs.getincrementaldecoder(codec)()
        is_utf8, line, is_first = codec == "utf-8", 1, True
        while True:
            is_last = not block
            try:
                if not is_utf8:
                    block = decoder.decode(block, is_last).encode()
                elif not any_bytes and not (block.isascii() and not decoder.getstate()[0]):
                    decoder.decode(block, is_last)
            except UnicodeError as error:
                raise _undecodable(source, error, codec, line) from None
            if is_first:
                block, is_first = block.removeprefix(codecs.BOM_UTF8), False
            if block:
                yield block
            if is_last:
                return
            line += block.count(b"\n")
            block = file.read(BLOCK_BYTES)


def _codec(source: Source, head: bytes, encoding: str | None) -> str:
    marked = _marked_encoding(head)
    if encoding is not None:
        named = codecs.lookup(encoding).name.removesuffix("-sig")
        if marked and not named.startswith(marked):
            raise source.error(
                f"its byte-order mark says {marked.upper()}; "
                f"leave out {source.option('encoding', encoding)}"
            )
        return marked or named
    if marked:
        return marked
    if unmarked := _unmarked_encoding(head):
        raise source.error(
            "it looks like damaged or unmarked UTF-16 or UTF-32; save it as UTF-8"
            + _or_name_it(source, unmarked)
        )
    return "utf-8"


def _marked_encoding(head: bytes) -> str | None:
    for marks, encoding in _WIDE_ENCODINGS:
        # A token of raw bytes may start like a mark, but then the line ends are not wide.
        if head.startswith(marks) and (b"\0" in head or b"\n" not in head):
            decoder = codecs.getincrementaldecoder(encoding)()
            try:
                if "\n" not in decoder.decode(head[:4096]) and len(head) < BLOCK_BYTES:
                    decoder.decode(head[4096:], final=True)
            except UnicodeError:
                continue
            return encoding
    return "utf-8" if head.startswith(codecs.BOM_UTF8) else None


def _unmarked_encoding(head: bytes) -> str | None:
    if b"\0" not in head:
        return None
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeError:
            continue
        # In UTF-16, other characters hold the byte of a line feed too.
        is_latin = len(text) > 1 and max(text) < "\u0100"
        if "\0" not in text and (is_latin or 2 * text.count("\n") > head.count(b"\n") > 0):
            return encoding
    if head.count(b"\n\0") == head.count(b"\n") > 0 or head.count(b"\0\n") == head.count(b"\n") > 1:
        return "utf-16"
    return None


def _undecodable(source: Source, error: UnicodeError, codec: str, line: int) -> Exception:
    shown = ""
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(codec, "replace").count("\n")
        shown = f" {quoted(error.object[error.start : error.end])}"
    return source.error(
        f"the text{shown} is not {codec.upper()}; save the file as UTF-8"
        + _or_name_it(source, "cp1252"),
        line,
    )


def _or_name_it(source: Source, example: str) -> str:
    advice = f", or name its encoding, such as {source.option('encoding', example)}"
    return advice if source.takes_encoding else ""
