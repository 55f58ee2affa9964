"""The lines of a text file. Only LF and CRLF end one: U+2028 and U+0085 are tokens."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from operator import not_

from tensortable._files.source import Source
from tensortable._files.text import BLOCK_BYTES, text_blocks
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.limits import MIB, format_bytes
from tensortable_core.strings import Strings

MAX_LINE_BYTES = 64 * MIB


@dataclass(frozen=True)
class Lines:
    """A run of lines, without their ends."""

    texts: list[bytes]
    # Each one's number in the file, from 1.
    numbers: range | list[int]

    def without_blanks(self) -> Lines:
        if b"" not in self.texts:
            return self
        numbers = [number for number, text in zip(self.numbers, self.texts, strict=True) if text]
        return Lines([text for text in self.texts if text], numbers)

    def __getitem__(self, span: slice) -> Lines:
        return Lines(self.texts[span], self.numbers[span])


def read_lines(source: Source, encoding: str | None, *, has_cells: bool = False) -> Iterator[Lines]:
    """All but the blank ones at the end. They need not be UTF-8.

    With `has_cells`, a line of spaces and tabs is blank too. Otherwise it may be a token.
    """
    number, blanks = 1, 0
    for block in _whole_lines(source, encoding):
        every = block.split(b"\n")[:-1]
        if has_cells:
            every = [b"" if text.isspace() else text for text in every]
        texts = every[: len(every) - sum(1 for _ in takewhile(not_, reversed(every)))]
        if not texts:
            blanks += len(every)
            continue
        while blanks:
            count = min(blanks, BLOCK_BYTES)
            yield Lines([b""] * count, range(number, number + count))
            number, blanks = number + count, blanks - count
        yield Lines(texts, range(number, number + len(texts)))
        number, blanks = number + len(texts), len(every) - len(texts)


def line_of_row(runs: Iterator[Lines], position: int) -> str:
    for lines in runs:
        if position < len(lines.texts):
            return f"line {lines.numbers[position]}"
        position -= len(lines.texts)
    return "the end"


def to_tokens(source: Source, lines: Lines, cells: list[bytes], dtype: DType) -> Strings:
    """From one cell of each line."""
    tokens = Strings.from_bytes(dtype, cells)
    if dtype is DType.STR and (row := tokens.first_invalid_utf8()) is not None:
        raise source.error(
            f"the token {quoted(cells[row])} is not UTF-8; name the file's encoding, such as "
            f"{source.option('encoding', 'cp1252')}, or give {source.option('key_dtype', 'bytes')}",
            lines.numbers[row],
        )
    return tokens


def shown(text: bytes) -> str:
    return quoted(text.decode(errors="replace"))


def _whole_lines(source: Source, encoding: str | None) -> Iterator[bytes]:
    """Blocks that each end in LF."""
    rest, is_first = bytearray(), True
    for block in text_blocks(source, encoding, any_bytes=True):
        end = block.rfind(b"\n") + 1
        if len(rest) + (block.find(b"\n") if end else len(block)) > MAX_LINE_BYTES:
            raise source.error(f"a line is longer than {format_bytes(MAX_LINE_BYTES)}")
        if end:
            whole = bytes(rest) + block[:end]
            yield whole.replace(b"\r\n", b"\n") if b"\r" in whole else whole
            rest, is_first = bytearray(), False
        rest += block[end:]
    if is_first and b"\r" in rest.rstrip(b"\r"):
        raise source.error("its lines end in CR alone; save it with LF or CRLF line ends")
    if rest:
        yield bytes(rest).removesuffix(b"\r") + b"\n"
