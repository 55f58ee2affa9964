"""Reads word vectors: GloVe's text, word2vec's or fastText's text, and word2vec's binary form."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import cast

import numpy as np

from tensortable._files.numerals import INTEGER, NUMBER, parse_spaced_floats, rounded
from tensortable._files.options import Options
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._files.text import BLOCK_BYTES, Lines, line_of_row, read_lines, shown
from tensortable._files.vocabularies import check_last_space, to_keys
from tensortable_core.arrays import Array, Numbers
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.limits import MAX_KEY_BYTES
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

# The number of rows, and of values in each.
HEADER = re.compile(rb"[ \t]*([0-9]{1,18})[ \t]+([0-9]{1,9})[ \t\r]*")
_SAMPLE_LINES = 50
_OUT_OF_STEP = (
    "so the rows may be out of step: a token has a space in it, or the values are not float32"
)


def read(source: Source, format: str, options: Options, kind: Kind) -> Rows:
    """Reads a table from token to vector, or the vectors alone as an embedding."""
    options.allow_only(source, "word vectors", "key_dtype", "value_dtype", "encoding")
    dtype = options.dtype_like("value_dtype", DType.FLOAT32, "word vectors")
    if kind is Kind.EMBEDDING:
        # Tokens that are only dropped need not be text.
        options = replace(options, key_dtype=DType.BYTES)
    if format == "word2vec-binary":
        rows = _read_binary(source, options, dtype, DType.STR)
    else:
        rows = _read_text(source, options, dtype, kind, has_header=format == "word2vec")
    return rows if kind is Kind.TABLE else _without_tokens(source, rows)


def _glove_width(source: Source, sample: list[bytes], options: Options, kind: Kind) -> int:
    """Counts the values in a row, or refuses a header or a bare matrix that passes for GloVe."""
    firsts = [line.split(None, 1)[0] for line in sample]
    # Whole numbers may well be ids, but only a table shows that they were taken as such.
    are_keys = kind is Kind.TABLE and all(map(INTEGER.fullmatch, firsts))
    if not options.format and all(map(NUMBER.fullmatch, firsts)) and not are_keys:
        raise source.error(
            f"its lines start with numbers, such as {shown(firsts[0])}, which may be tokens or "
            f"values; give {source.option('format', 'glove')} if they are tokens, "
            "or save a plain matrix as .npy or CSV"
        )
    if len(sample) > 1 and HEADER.fullmatch(sample[0]) and trailing_numbers(sample[1]) > 1:
        raise source.error(f"it is a header; give {source.option('format', 'word2vec')}", 1)
    # The commonest decides, so that an odd row is refused instead of deciding for the others.
    ((width, _),) = Counter(map(trailing_numbers, sample)).most_common(1)
    return width or max(len(sample[0].split()) - 1, 1)


def _without_tokens(source: Source, rows: Rows) -> Rows:
    """Drops the tokens, unless they are all ids and differ from the row numbers."""

    def parts() -> Iterator[list[Array]]:
        are_ids, count, misplaced = True, 0, None
        for keys, vectors in rows.parts():
            # The original word2vec adds "</s>" to any vocabulary.
            for row, token in enumerate(cast(Strings, keys).to_bytes() if are_ids else (), count):
                if token not in (b"%d" % row, b"</s>"):
                    are_ids &= bool(INTEGER.fullmatch(token))
                    misplaced = misplaced or (row, shown(token))
            count += len(keys)
            yield [vectors]
        if are_ids and misplaced:
            problem = f"the vectors are named by integers, and {misplaced[1]} is row {misplaced[0]}"
            advice = f"load it as a table, with {source.option('key_dtype', 'int64')}"
            raise source.error(f"{problem}; {advice}", rows.place(misplaced[0]))

    spec = Spec(Kind.EMBEDDING, fields=rows.spec.fields, mutable=rows.spec.mutable)
    return replace(rows, spec=spec, parts=parts)


def _parse_header(source: Source, text: bytes, line: int) -> tuple[int, int]:
    if not (header := HEADER.fullmatch(text)) or not int(header[2]):
        advice = f"word vectors with no header are {source.option('format', 'glove')}"
        problem = f"expected a header with the numbers of rows and columns; found {shown(text)}"
        raise source.error(f"{problem}, and {advice}", line)
    return int(header[1]), int(header[2])


def trailing_numbers(line: bytes) -> int:
    """Counts the numbers that end a line, after its token."""
    _, tab, rest = line.partition(b"\t")
    cells = rest.split() if tab else line.split()[0 if line.startswith(b" ") else 1 :]
    return sum(1 for _ in takewhile(NUMBER.fullmatch, reversed(cells)))


def _entries(source: Source, options: Options, *, has_header: bool) -> Iterator[Lines]:
    for run in read_lines(source, options.encoding, has_cells=True):
        lines = run.without_blanks()
        if has_header and lines.texts:
            lines, has_header = lines[1:], False
        if lines.texts:
            yield lines


def _read_text(
    source: Source, options: Options, dtype: DType, kind: Kind, has_header: bool
) -> Rows:
    key_dtype = options.key_dtype_or(DType.STR)
    if not (first := next(_entries(source, options, has_header=False), None)):
        raise source.error("it is empty")
    sample, count = first.texts[has_header:_SAMPLE_LINES], None
    if has_header:
        count, width = _parse_header(source, first.texts[0], first.numbers[0])
    else:
        width = _glove_width(source, sample, options, kind)
    has_tabs = 2 * sum(b"\t" in line.strip() for line in sample) > len(sample)
    entries = partial(_entries, source, options, has_header=has_header)

    def parts() -> Iterator[list[Array]]:
        seen = 0
        for lines in entries():
            if count is not None and seen + len(lines.texts) > count:
                raise lines.error(
                    f"the header says {count:,} rows, and this is one more", count - seen
                )
            seen += len(lines.texts)
            tokens, vectors = _parse(lines, width, dtype, has_tabs=has_tabs)
            yield [to_keys(lines, tokens, key_dtype), vectors]
        if count is not None and seen < count:
            raise source.error(f"the header says {count:,} rows, and the file ends after {seen:,}")

    spec = options.table_spec(key_dtype, Field("", dtype, (width,)))
    return Rows(spec, parts, partial(line_of_row, entries))


def _parse(lines: Lines, width: int, dtype: DType, has_tabs: bool) -> tuple[list[bytes], Numbers]:
    """Splits lines into tokens and vectors. `has_tabs` says that most tokens end at a tab."""
    tokens, rests = [], []
    for row, line in enumerate(lines.texts):
        token, _, rest = line.rstrip(b" ").partition(b" ")
        # Where spaces separate the cells, a tab before a space is the end of the token's own text.
        ends_at_tab = b"\t" in line and (has_tabs or b"\t" in rest or not token.endswith(b"\t"))
        if rest.count(b" ") != width - 1 or ends_at_tab or rest[:1] in b" ":
            token, rest = _split_odd_line(lines, row, width)
        tokens.append(token)
        rests.append(rest)
    values = parse_spaced_floats(
        b" ".join(rests), dtype, lambda why, n: lines.error(why, n // width)
    )
    return tokens, values.reshape(len(rests), width)


def _split_odd_line(lines: Lines, row: int, width: int) -> tuple[bytes, bytes]:
    """Splits a line that has tabs or spaces in its token, or refuses its number of values."""
    token, tab, rest = (line := lines.texts[row]).partition(b"\t")
    if tab and len(cells := rest.split()) == width:
        return token, b" ".join(cells)
    token, *cells = line.rstrip(b" \t").rsplit(b" ", width)
    words = token.split(b" ")
    # "windows 7" is a token, but "oak 0.5" is a row with a value too many.
    is_name = words[-1].isdigit() and all(b"." in cell for cell in cells)
    is_long = len(words) > 1 and NUMBER.fullmatch(words[-1]) and not is_name
    if is_long or len(cells) < width or not all(map(NUMBER.fullmatch, cells)):
        if (found := trailing_numbers(line)) == width:
            raise lines.error("its values must have one space between each two", row)
        advice = "; if the token ends in a number, put a tab after it" if is_long else ""
        problem = f"expected a token and {width:,} numbers; found {found:,} in {shown(line)}"
        raise lines.error(problem + advice, row)
    check_last_space(lines, row, token)
    return token, b" ".join(cells)


def _read_binary(source: Source, options: Options, dtype: DType, key_dtype: DType) -> Rows:
    """Reads a header line, and then each token, a space and its float32 values."""
    key_dtype = options.dtype_like("key_dtype", key_dtype, "binary word vectors")
    count, width = _parse_header(source, source.head(100).partition(b"\n")[0], 1)

    def parts() -> Iterator[list[Array]]:
        seen = 0
        for tokens, data in _runs(source, count, 4 * width):
            stored = np.frombuffer(data, "<f4").reshape(len(tokens), width)
            keys, vectors = keys_of(tokens, seen), rounded(stored, dtype)
            if vectors.itemsize < 4 and (lost := np.isinf(vectors) & np.isfinite(stored)).any():
                problem = f"the value {stored[lost][0]} is too large for {dtype}"
                raise source.error(problem, f"row {seen + lost.argmax() // width + 1}")
            yield [keys, vectors]
            seen += len(tokens)

    def keys_of(tokens: list[bytes], seen: int) -> Strings:
        if options.key_dtype is DType.BYTES and not options.encoding:
            return Strings.from_bytes(key_dtype, tokens)
        for row, token in enumerate(tokens):
            decoder = codecs.getincrementaldecoder(options.encoding or "utf-8")()
            try:
                text = decoder.decode(token, bool(options.key_dtype or options.encoding))
            except UnicodeError:
                text = "\0"
            if "\0" in text:
                raise source.error(
                    f"the token {quoted(token)} is not text, {_OUT_OF_STEP}. If it is right, give "
                    f"{source.option('key_dtype', 'bytes')} or {source.option('encoding')}",
                    f"row {seen + row + 1}",
                )
            if options.encoding:
                tokens[row] = text.encode()
            # The original tool cuts long tokens at a byte, even inside a character.
            elif decoder.getstate()[0] and key_dtype is DType.STR:
                raise Reread(lambda: _read_binary(source, options, dtype, DType.BYTES))
        return Strings.from_bytes(key_dtype, tokens)

    return Rows(options.table_spec(key_dtype, Field("", dtype, (width,))), parts)


def _runs(source: Source, count: int, row_bytes: int) -> Iterator[tuple[list[bytes], bytes]]:
    """Yields runs of tokens, each with the bytes of all their values."""
    with source.open() as file:
        file.readline()
        data, seen, has_newlines = b"", 0, False
        while seen < count:
            if len(data) > MAX_KEY_BYTES + row_bytes:
                raise source.error("the token has no end", f"row {seen + 1}")
            if not (block := file.read(max(BLOCK_BYTES, len(data)))):
                raise source.error(f"the header says {count:,} rows, and it ends after {seen:,}")
            data, start, tokens, rows = data + block, 0, [], []
            while seen < count and 0 <= (space := data.find(b" ", start)) < len(data) - row_bytes:
                token = data[start:space]
                # Some writers end each row with a newline, and some none.
                has_newlines = token.startswith(b"\n") if seen == 1 else has_newlines
                if token.rfind(b"\n") != (0 if has_newlines else -1):
                    problem = f"{quoted(token)} has a newline out of place, {_OUT_OF_STEP}"
                    raise source.error(problem, f"row {seen + 1}")
                start, seen = space + 1 + row_bytes, seen + 1
                tokens.append(token[has_newlines:])
                rows.append(data[space + 1 : start])
            data = data[start:]
            yield tokens, b"".join(rows)
        if data + file.read(2) not in (b"", b"\n"):
            raise source.error(f"more follows the {count:,} rows of its header, {_OUT_OF_STEP}")
