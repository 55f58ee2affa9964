"""Reads word2vec's binary format: a header, then each token, a space and its float32 values."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tensortable._files.options import Options
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._files.text import BLOCK_BYTES
from tensortable._files.word_vectors import parse_header, vector_dtype
from tensortable_core.arrays import Array, Numbers
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.limits import MAX_KEY_BYTES
from tensortable_core.parameters import bad_argument
from tensortable_core.strings import Strings

_HEADER_BYTES = 100
_OUT_OF_STEP = (
    "so the rows may be out of step: a token has a space in it, or the values are not float32"
)


def read_word2vec_binary(source: Source, options: Options) -> Rows:
    if options.key_dtype and not options.key_dtype.is_string:
        raise bad_argument("key_dtype", "str or bytes for this format", str(options.key_dtype))
    return _rows(source, options, options.key_dtype or DType.STR)


def _rows(source: Source, options: Options, key_dtype: DType) -> Rows:
    dtype = vector_dtype(source, options)
    with source.open() as file:
        count, width = _header(source, file)

    def parts() -> Iterator[list[Array]]:
        seen = 0
        for tokens, data in _runs(source, count, 4 * width):
            stored = np.frombuffer(data, "<f4").reshape(len(tokens), width)
            yield [keys_of(tokens, seen), _rounded(source, stored, dtype, seen)]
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
                raise Reread(lambda: _rows(source, options, DType.BYTES))
        return Strings.from_bytes(key_dtype, tokens)

    return Rows(options.table_spec(key_dtype, Field("", dtype, (width,))), parts)


def _header(source: Source, file: BinaryIO) -> tuple[int, int]:
    return parse_header(source, file.readline(_HEADER_BYTES).removesuffix(b"\n"), 1)


def _runs(source: Source, count: int, row_bytes: int) -> Iterator[tuple[list[bytes], bytes]]:
    """Yields runs of tokens, each with the bytes of all their values."""
    with source.open() as file:
        _header(source, file)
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


def _rounded(source: Source, stored: Numbers, dtype: DType, seen: int) -> Numbers:
    with np.errstate(all="ignore"):
        vectors = stored.astype(dtype.numpy, copy=False)
        if vectors.itemsize < 4 and (lost := np.isinf(vectors) & np.isfinite(stored)).any():
            position = int(lost.argmax())
            problem = f"the value {stored.flat[position]} is too large for {dtype}"
            raise source.error(problem, f"row {seen + position // stored.shape[1] + 1}")
    return vectors
