"""Reads a text file as UTF-8, in blocks or in lines. An encoding is never guessed."""

from __future__ import annotations

import codecs
import contextlib
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from operator import not_
from typing import TextIO

import numpy as np

from tensortable._files.source import Source
from tensortable_core.errors import quoted
from tensortable_core.limits import MIB, format_bytes

BLOCK_BYTES = MIB
MAX_LINE_BYTES = 64 * MIB
# UTF-32 comes first, as its little-endian mark starts with UTF-16's.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


@contextlib.contextmanager
def open_text(source: Source, encoding: str | None, newline: str = "") -> Iterator[TextIO]:
    """Decodes by the byte-order mark, else by `encoding`, else as UTF-8.

    Bytes that do not decode become surrogates, so that `to_utf8` can name their line.
    """
    with source.open() as file:
        head = file.peek(4)
        # A token of raw bytes may start like a wide mark, but then the line ends have no NUL.
        is_narrow = head[:1] >= b"\xfe" and b"\n" in head and not re.search(b"\n\0|\0\n", head)
        marked = (name for name, marks in _MARKS.items() if head.startswith(marks))
        codec = encoding if is_narrow else next(marked, encoding)
        # UTF-16 with no mark is valid UTF-8 too, with a NUL after each Latin letter.
        if not codec and head.count(0) > max(len(head) // 4, head.count(b"\n")):
            raise _undecodable(source, "it is full of NUL bytes, as UTF-16 with no mark is")
        try:
            yield io.TextIOWrapper(file, codec or "utf-8", "surrogateescape", newline)
        except UnicodeError as error:
            raise _undecodable(source, f"it is not {str(codec).upper()}: {error}") from None


def text_head(source: Source, encoding: str | None) -> bytes:
    """Returns about the first megabyte, which may be cut anywhere and need not be UTF-8."""
    with open_text(source, encoding) as file:
        return file.read(MIB).encode(errors="surrogateescape")


def text_blocks(
    source: Source, encoding: str | None, size: int, *, has_tokens: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Yields blocks of whole lines, each after the number of its first line.

    With `has_tokens`, a lone CR ends no line, and a file with no encoding may hold any bytes.
    """
    line = 1
    with open_text(source, encoding, "\n" if has_tokens else "") as file:
        while text := file.read(size):
            if len(rest := file.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                problem = f"a line is longer than {format_bytes(MAX_LINE_BYTES)}"
                raise source.error(problem, line + text.count("\n"))
            if has_tokens and file.encoding.startswith("utf-8"):
                block = (text + rest).encode(errors="surrogateescape")
            else:
                block = to_utf8(source, file, text + rest, line)
            yield line, block
            # bytes.count is several times slower.
            feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            line += feeds or block.count(b"\r")


def to_utf8(source: Source, file: TextIO, text: str, line: int) -> bytes:
    """Encodes text that starts on `line` of an open file, or refuses what did not decode."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        bad = text[error.start : error.end].encode(errors="surrogateescape")
        problem = f"the text {quoted(bad)} is not {file.encoding.removesuffix('-sig').upper()}"
        raise _undecodable(source, problem, line + text.count("\n", 0, error.start)) from None


def _undecodable(source: Source, problem: str, line: int | None = None) -> Exception:
    advice = f", or name its encoding, such as {source.option('encoding', 'cp1252')}"
    return source.error(f"{problem}; save the file as UTF-8{advice * source.takes_encoding}", line)


@dataclass(frozen=True)
class Lines:
    """A run of lines without their ends, and the number of each in the file, from 1."""

    source: Source
    texts: list[bytes]
    numbers: range | list[int]

    def error(self, problem: str, row: int) -> Exception:
        return self.source.error(problem, self.numbers[row])

    def without_blanks(self) -> Lines:
        if b"" not in self.texts:
            return self
        numbers = [number for number, text in zip(self.numbers, self.texts, strict=True) if text]
        return Lines(self.source, [text for text in self.texts if text], numbers)

    def __getitem__(self, span: slice) -> Lines:
        return Lines(self.source, self.texts[span], self.numbers[span])


def read_lines(source: Source, encoding: str | None, *, has_cells: bool = False) -> Iterator[Lines]:
    """Yields all lines but the blank ones at the end. Only LF and CRLF end a line.

    With `has_cells`, a line of spaces and tabs is blank too. Otherwise it may be a token.
    """
    done = 1
    for line, block in text_blocks(source, encoding, BLOCK_BYTES, has_tokens=True):
        if line == 1 and b"\n" not in block and b"\r" in block.rstrip(b"\r"):
            raise source.error("its lines end in CR alone; save it with LF or CRLF line ends")
        ended = block if block.endswith(b"\n") else block + b"\n"
        texts = (ended.replace(b"\r\n", b"\n") if b"\r" in block else ended).split(b"\n")
        if has_cells:
            texts = [b"" if text.isspace() else text for text in texts]
        del texts[len(texts) - sum(1 for _ in takewhile(not_, reversed(texts))) :]
        if texts:
            # Blank lines at the end of earlier blocks were held back until now.
            for start in range(done, line, BLOCK_BYTES):
                blanks = range(start, min(start + BLOCK_BYTES, line))
                yield Lines(source, [b""] * len(blanks), blanks)
            done = line + len(texts)
            yield Lines(source, texts, range(line, done))


def line_of_row(read: Callable[[], Iterator[Lines]], position: int) -> str:
    """Names the line of the row at a position, from 0."""
    for lines in read():
        if position < len(lines.texts):
            return f"line {lines.numbers[position]}"
        position -= len(lines.texts)
    return "the end"


def shown(text: bytes) -> str:
    """Quotes bytes as text for a message."""
    return quoted(text.decode(errors="replace"))
