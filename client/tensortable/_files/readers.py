"""Chooses the reader for a file's format and the kind of resource that is wanted."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import ModuleType
from typing import cast

from tensortable._files import checksums
from tensortable._files.layout import METADATA_KEY, Layout
from tensortable._files.options import TABULAR_FORMATS, Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.safetensors import read_safetensors, shard_of
from tensortable._files.source import Source
from tensortable._files.tensors import Tensor, chosen_matrix, npy_tensors, npz_tensors, read_header
from tensortable._files.text import text_head
from tensortable._files.vocabularies import (
    read_counts,
    read_json_vocabulary,
    read_tiktoken,
    read_vocabulary,
)
from tensortable._files.word_vectors import (
    as_matrix,
    check_has_tokens,
    read_glove,
    read_word2vec,
    read_word2vec_binary,
)
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind

_VOCABULARIES = {
    "vocab": read_vocabulary,
    "counts": read_counts,
    "tiktoken": read_tiktoken,
    "json": read_json_vocabulary,
}
_WORD_VECTORS = {
    "glove": read_glove,
    "word2vec": read_word2vec,
    "word2vec-binary": read_word2vec_binary,
}
_TENSORS: dict[str, Callable[[Source], dict[str, Tensor]]] = {
    "npy": npy_tensors,
    "npz": npz_tensors,
    "safetensors": lambda source: read_safetensors(source)[0],
}
_JSON_RECORDS = re.compile(rb"\s*\[\s*\{")


def read_file(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """Reads a table or an embedding. With no kind, it reads the one that the file suggests."""
    if format == "json" and _JSON_RECORDS.match(text_head(source, options.encoding)):
        format = "jsonl"
    if format in TABULAR_FORMATS:
        return cast(Rows, _tabular(source).read_file(source, format, options, kind))
    if format in _TENSORS:
        return _read_tensors(source, format, options, kind)
    if format == "glove":
        check_has_tokens(source, options, kind or Kind.TABLE)
    if kind is not Kind.EMBEDDING:
        return (_VOCABULARIES | _WORD_VECTORS)[format](source, options)
    if format in _WORD_VECTORS:
        return as_matrix(source, options, _WORD_VECTORS[format])
    raise source.error(f"it is read as {format}, which is no matrix; load it as a table")


def read_object(origin: Origin, frame: object, options: Options, kind: Kind) -> Rows:
    """Reads a DataFrame or an Arrow table."""
    if not any(hasattr(type(frame), name) for name in ("columns", "__arrow_c_stream__")):
        raise bad_argument("source", "a path, a DataFrame or an Arrow table", type(frame))
    return cast(Rows, _tabular(origin).read_object(origin, frame, options, kind))


def _read_tensors(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """Reads one array as a matrix, or several as the columns of a table or a checkpoint."""
    columns_of = Kind.TABLE if options.key_column is not None and format != "npy" else None
    if format == "npy":
        with source.open() as file:
            columns_of = Kind.TABLE if read_header(source, file)[2].names else None
    elif format == "safetensors":
        source = shard_of(source, options.tensor)
        checksums.verify(source)
        if note := read_safetensors(source)[1].get(METADATA_KEY):
            layout = Layout.from_note(note, source)
            columns_of = (
                layout.spec.kind if layout.spec.kind is Kind.TABLE or layout.progress else None
            )
    kind = kind or columns_of or Kind.EMBEDDING
    if columns_of and (kind is Kind.TABLE or options.tensor is None):
        return cast(Rows, _tabular(source).read_file(source, format, options, kind))
    tensors = _TENSORS[format](source)
    if kind is Kind.TABLE:
        advice = f", or name its array of keys with {source.option('key_column')}"
        raise source.error(
            f"it is read as {format}, which has no keys; load it as an embedding"
            + advice * (len(tensors) > 1)
        )
    return chosen_matrix(source, tensors, options)


def _tabular(origin: Origin) -> ModuleType:
    """Imports the readers that need pyarrow."""
    try:
        from tensortable._files.tabular import opening
    except ModuleNotFoundError as error:
        raise origin.needs_extra("pyarrow") from error
    return opening
