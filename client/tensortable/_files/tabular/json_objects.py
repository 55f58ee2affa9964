"""Lines of JSON as objects. Python parses them, as Arrow rounds integers and guesses at times."""

from __future__ import annotations

import json
import math
import re
from itertools import chain, compress, count, repeat
from typing import Any, NamedTuple

from tensortable._files.origin import Origin
from tensortable._files.tabular.records import count_lines
from tensortable_core.errors import quoted

_END_OF_NAME = re.compile(rb'"[ \t]*:')
# Makes all digits alike, and all that can end a number.
_OUTLINE = bytes.maketrans(b"123456789E]} \t", b"000000000e,,,,")
_LONG_EXPONENT = re.compile(rb"e\+?000+,")
# With fewer digits and an exponent of two, a number is below the largest float.
_LONG_NUMBER = b"0" * 200


class Objects(NamedTuple):
    rows: list[dict[str, Any]]
    # The line of each.
    lines: list[int]


def parse_lines(text: bytes, first: int, origin: Origin, *, is_checked: bool) -> Objects:
    """`first` is the first line's number. With `is_checked`, this text has passed before."""
    may_overflow = not is_checked and _may_overflow(text)
    # Only a hook sees the names of nested objects.
    is_plain = is_checked or not (may_overflow or text.count(b"{") > count_lines(text))
    objects = _parse_quickly(text, first) if is_plain else None
    if objects and (is_checked or not _may_repeat(text, objects.rows)):
        return objects
    decoder = _CAREFUL if may_overflow else _WATCHFUL
    filled = {number: line for number, line in enumerate(text.splitlines(), first) if line.strip()}
    rows = [_parse(decoder, line, number, origin) for number, line in filled.items()]
    return Objects(rows, list(filled))


def _parse_quickly(text: bytes, first: int) -> Objects | None:
    """With no hooks, which cost more than the parsing. None unless each line is one object."""
    lines = list(map(bytes.strip, text.splitlines(), repeat(b" \t")))
    try:
        texts = list(map(bytes.decode, filter(None, lines)))
        parsed: list[Any] = list(chain.from_iterable(map(_QUICK.raw_decode, texts)))
    except (ValueError, RecursionError):
        return None
    rows, ends = parsed[::2], parsed[1::2]
    if sum(ends) != sum(map(len, texts)) or set(map(type, rows)) != {dict}:
        return None
    return Objects(rows, list(compress(count(first), lines)))


def _may_repeat(text: bytes, rows: list[dict[str, Any]]) -> bool:
    """With no hook, the parser drops a repeated name."""
    names = sum(map(len, rows))
    return text.count(b":") != names and len(_END_OF_NAME.findall(text)) != names


def _may_overflow(text: bytes) -> bool:
    """With no hook, the parser makes a large number infinite."""
    outline = text.translate(_OUTLINE)
    return _LONG_NUMBER in outline or bool(_LONG_EXPONENT.search(outline))


def _parse(decoder: json.JSONDecoder, line: bytes, number: int, origin: Origin) -> dict[str, Any]:
    try:
        row = decoder.decode(line.decode())
    except (ValueError, RecursionError) as error:
        cause = error
        if isinstance(error, json.JSONDecodeError):
            cause = ValueError(f"{error.msg.removesuffix(' at')} at character {error.colno}")
        problem = f"{quoted(line.decode(), 40)} is not one JSON object on one line: {cause}"
        raise origin.error(problem, number) from None
    if not isinstance(row, dict):
        problem = f"{quoted(line.decode(), 40)} is not an object, as each line must be"
        raise origin.error(problem, number)
    return row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError("it has a name twice")
    return row


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{quoted(text)} is too large for a float")
    return number


_QUICK = json.JSONDecoder()
_WATCHFUL = json.JSONDecoder(object_pairs_hook=_object)
_CAREFUL = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite)
