"""Delimited text, cut into whole records. Arrow parses them, but would let a stray quote pass."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tensortable._files.origin import Origin
from tensortable_core.limits import MIB, format_bytes

BATCH_BYTES = 4 * MIB
MAX_RECORD_BYTES = 64 * MIB
_IN_QUOTES = rb'"[^"]*+(?:""[^"]*+)*+"'
_LINE_END = rb"(?:\r\n?+|\n)"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    has_quotes: bool = True
    # Whether a space follows each delimiter.
    is_spaced: bool = False

    @cached_property
    def _mark(self) -> bytes:
        return re.escape(self.delimiter).encode()

    @cached_property
    def _quoted_cell(self) -> bytes:
        at_start = rb"(?<![^%s\r\n])" % self._mark
        if self.is_spaced:
            at_start = rb"(?:%s|(?<=%s ))" % (at_start, self._mark)
        return at_start + _IN_QUOTES + rb"(?=[%s\r\n])" % self._mark

    @cached_property
    def _unfinished_record(self) -> bytes:
        if not self.has_quotes:
            return rb"[^\r\n]*+"
        inner_quote = rb'(?<=[^%s\r\n])"' % self._mark
        return rb'(?:[^"\r\n]++|%s|%s)*+' % (self._quoted_cell, inner_quote)

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        return re.compile(self._unfinished_record + _LINE_END)

    def end_of_records(self, text: bytes) -> int:
        """The length of the whole, well-formed records at its start."""
        if not self.has_quotes or b'"' not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        match = re.match(rb"(?:%s)*+" % self._record.pattern, text)
        return match.end() if match else 0

    def is_broken(self, rest: bytes) -> bool:
        """Whether text goes on after a closing quote, in the record that `rest` starts."""
        pattern = self._unfinished_record + _IN_QUOTES + rb"[^%s\r\n]" % self._mark
        return self.has_quotes and bool(re.match(pattern, rest))

    def records(self, text: bytes, line: int) -> Iterator[tuple[int, bytes]]:
        """Each with the line that it starts on, up to any that is not well-formed."""
        start = 0
        while match := self._record.match(text, start):
            yield line, match[0]
            start, line = match.end(), line + count_lines(match[0])

    def without_spaces(self, text: bytes) -> bytes:
        if not self.is_spaced:
            return text
        quoted = self._quoted_cell if self.has_quotes else rb"(?!)"
        return re.sub(rb"(%s)|(%s) " % (quoted, self._mark), rb"\1\2", text)

    def cells(self, record: bytes, *, keep_quotes: bool = False) -> list[str]:
        quoted = self._quoted_cell if self.has_quotes else rb"(?!)"
        pattern = rb"(?:(%s)|([^%s\r\n]*+))(?:%s|%s)" % (quoted, self._mark, self._mark, _LINE_END)
        cells = [
            inside[1:-1].replace(b'""', b'"') if inside and not keep_quotes else inside + plain
            for inside, plain in re.findall(pattern, self.without_spaces(record))
        ]
        return [cell.decode(errors="replace") for cell in cells]

    @cached_property
    def empty_row(self) -> re.Pattern[bytes]:
        """Spaces and delimiters alone, or the empty cells of a program that quotes them all."""
        cells = rb'|""(?:%s"")++' % self._mark if self.has_quotes else b""
        return re.compile(rb"(?:[ \t%s]*+%s)(?:\r\n?+|\n)" % (self._mark, cells))

    def may_have_empty_rows(self, text: bytes) -> bool:
        if self.empty_row.match(text) or re.search(rb"\n" + self.empty_row.pattern, text):
            return True
        return b"\r" in text and bool(re.search(rb"\r(?!\n)" + self.empty_row.pattern, text))


def count_lines(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def whole_records(
    blocks: Iterable[bytes], dialect: Dialect, origin: Origin
) -> Iterator[tuple[int, bytes]]:
    """Runs of records, each with the line that it starts on."""
    line, pending, size, wanted = 1, [], 0, BATCH_BYTES
    for block in blocks:
        pending.append(block)
        size += len(block)
        if size < wanted:
            continue
        text = b"".join(pending)
        # A last carriage return may be half of a line end.
        if end := dialect.end_of_records(text.removesuffix(b"\r")):
            yield line, text[:end]
            line += count_lines(text[:end])
        pending, size = [text[end:]], len(text) - end
        if dialect.is_broken(pending[0]):
            raise _bad_quotes(origin, line)
        if size > MAX_RECORD_BYTES:
            limit = format_bytes(MAX_RECORD_BYTES)
            raise origin.error(f"a row is longer than {limit}, or a quote is never closed", line)
        wanted = max(BATCH_BYTES, 2 * size)
    if text := b"".join(pending):
        text += b"" if text.endswith((b"\n", b"\r")) else b"\n"
        if end := dialect.end_of_records(text):
            yield line, text[:end]
        if end < len(text):
            raise _bad_quotes(origin, line + count_lines(text[:end]))


def _bad_quotes(origin: Origin, line: int) -> Exception:
    return origin.error(
        "a cell opens with a quote, but does not end with one; put a cell that has quotes in "
        "quotes, and double its own",
        line,
    )
