"""Which format a text file has, by its lines.

Any text would pass for a vocabulary, so most of the lines decide, not all: a file with one bad
line must be refused by its own reader.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import PurePosixPath

from tensortable._files.lines import shown
from tensortable._files.numerals import INTEGER, NUMBER
from tensortable._files.options import Options
from tensortable._files.source import Source
from tensortable._files.text import BLOCK_BYTES
from tensortable._files.vocabularies import split_count
from tensortable._files.word_vectors import HEADER

_SAMPLE_LINES = 1000
_VOCABULARY_NAME = re.compile(r"vocab|token|label|class", re.IGNORECASE)
# As `uniq -c` counts, and as lists of labels are numbered.
_NUMBER_FIRST = re.compile(rb" *[0-9]+[:.]? +[^ ]")
_WHOLE_LINES = "if each whole line is a token"


def format_of_lines(source: Source, options: Options, head: bytes) -> str:
    every = [line for line in head.splitlines() if line.strip()]
    if len(every) > 1 and len(head) > BLOCK_BYTES // 8:
        every.pop()  # It may be cut short.
    lines = every[:_SAMPLE_LINES]
    if not lines:
        return "vocab"

    def most(test: Callable[[bytes], object]) -> bool:
        return 2 * sum(bool(test(line)) for line in lines) > len(lines)

    has_columns = options.header is not None or bool(options.value_columns or options.key_column)
    has_header = bool(HEADER.fullmatch(lines[0]))
    if has_header and len(lines) > 1 and (_ends_in_vector(lines[1]) or _ends_in_float(lines[1])):
        return "word2vec"
    if source.suffix == ".vec":
        return "word2vec" if has_header else "glove"
    if not has_columns and (most(_ends_in_vector) or all(map(_ends_in_vector, lines[:2]))):
        return "glove"
    if most(lambda line: b"\t" in line.rstrip()):
        is_pairs = most(lambda line: line.rstrip().count(b"\t") == 1) and split_count(lines[0])
        wants_tsv = options.header is not None or (has_columns and options.value_columns != (1,))
        return _format_of_pairs(source, options, lines) if is_pairs and not wants_tsv else "tsv"
    # A title and notes may stand above the rows.
    for delimiter in (b";", b",", b"|"):
        delimited = [line for line in lines if delimiter in line.strip(delimiter)]
        if len(delimited) > 1 and 2 * len(delimited) > len(lines) and not all(map(_is_pair, lines)):
            return "csv" if has_columns else _format_of_delimited(source, delimited, delimiter)
    if most(_is_pair) and (len(lines) > 1 or options.value_columns):
        return _format_of_pairs(source, options, lines)
    if len(lines) > 1 and most(_NUMBER_FIRST.match):
        raise source.error(
            f"its lines, such as {shown(lines[-1])}, start with numbers that may be counts or ids; "
            f"put those after the tokens, or give {source.option('format', 'vocab')} {_WHOLE_LINES}"
        )
    if len(lines) > 1 and most(lambda line: line.endswith((b" ", b"\t"))):
        raise source.error(
            f"its lines, such as {shown(lines[0])}, end in white space, and a key is never "
            f"trimmed; remove it, or give {source.option('format', 'vocab')} to keep it"
        )
    return "vocab"


def _is_pair(line: bytes) -> bool:
    return split_count(line) is not None


def _ends_in_vector(line: bytes) -> bool:
    cells = (b"." + line).rsplit(None, 2)[1:]
    if line.count(b"\t") > 1 or line.rfind(b"\t") > line.rstrip().rfind(b" "):
        return False
    # A decimal comma counts, so that it is refused as a number instead of splitting the line.
    return len(cells) == 2 and all(NUMBER.fullmatch(cell.replace(b",", b".")) for cell in cells)


def _ends_in_float(line: bytes) -> bool:
    pair = split_count(line)
    return pair is not None and not INTEGER.fullmatch(pair[1])


def _format_of_pairs(source: Source, options: Options, lines: list[bytes]) -> str:
    """Lines of a token and a number, which may be its count, its id or its value."""
    numbers = [float(pair[1]) for line in lines if (pair := split_count(line))]
    is_descending = all(first >= second for first, second in pairwise(numbers))
    are_ids = sorted(numbers) == list(range(len(numbers)))
    are_counts = is_descending and not are_ids and not any(map(_ends_in_float, lines))
    # SentencePiece lists scores, and ids in the order of the lines mean the same either way.
    are_scores = source.suffix == ".vocab" and max(numbers) <= 0
    if options.value_columns or are_counts or are_scores or numbers == list(range(len(numbers))):
        return "counts"
    raise source.error(
        f"its lines, such as {shown(lines[-1])}, end in numbers that may be counts or values; give "
        f"{source.option('format', 'counts')} for ids by line, "
        f"{source.option('value_columns', 1)} for those numbers, "
        f"or {source.option('format', 'vocab')} {_WHOLE_LINES}"
    )


def _format_of_delimited(source: Source, lines: list[bytes], delimiter: bytes) -> str:
    cells = lines[-1].split(delimiter)
    has_numbers = any(NUMBER.fullmatch(cell.replace(b",", b".")) for cell in cells)
    if has_numbers and not _VOCABULARY_NAME.search(PurePosixPath(source.name).name):
        return "csv"
    raise source.error(
        f"its lines, such as {shown(lines[-1])}, may be columns or tokens; give "
        f"{source.option('format', 'csv')}, or {source.option('format', 'vocab')} {_WHOLE_LINES}"
    )
