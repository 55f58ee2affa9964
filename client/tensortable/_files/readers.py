"""Which reader takes each format, for a table and for an embedding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import cast

from tensortable._files.json_vocabularies import read_json_vocabulary
from tensortable._files.numpy_files import read_npy, read_npz
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.safetensors import read_safetensors
from tensortable._files.saved_files import kind_of_text, kind_with_columns
from tensortable._files.source import Source
from tensortable._files.vocabularies import read_counts, read_vocabulary
from tensortable._files.word2vec_binary import read_word2vec_binary
from tensortable._files.word_vectors import check_has_tokens, read_glove, read_word2vec
from tensortable_core.dtypes import DType
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind, Spec

_Reader = Callable[[Source, Options], Rows]

_VOCABULARIES: dict[str, _Reader] = {
    "vocab": read_vocabulary,
    "counts": read_counts,
    "json": read_json_vocabulary,
}
_WORD_VECTORS: dict[str, _Reader] = {
    "glove": read_glove,
    "word2vec": read_word2vec,
    "word2vec-binary": read_word2vec_binary,
}
_MATRICES: dict[str, _Reader] = {"npy": read_npy, "npz": read_npz, "safetensors": read_safetensors}
_TABULAR = ("parquet", "arrow", "csv", "tsv", "jsonl")


def natural_rows(source: Source, format: str, options: Options) -> Rows:
    """What the command line makes of a file, unless it is told the kind."""
    if format in ("parquet", "arrow"):
        return cast(Rows, _tabular(source).read_file(source, format, options, None))
    if format in _MATRICES:
        kind = kind_with_columns(source, format) or Kind.EMBEDDING
    else:
        kind = kind_of_text(source) if format in _TABULAR else Kind.TABLE
    return (table_rows if kind is Kind.TABLE else matrix_rows)(source, format, options)


def table_rows(source: Source, format: str, options: Options) -> Rows:
    if format == "glove":
        check_has_tokens(source, options, Kind.TABLE)
    if reader := (_VOCABULARIES | _WORD_VECTORS).get(format):
        return reader(source, options)
    if format in _TABULAR or kind_with_columns(source, format):
        return cast(Rows, _tabular(source).read_file(source, format, options, Kind.TABLE))
    raise source.error(f"it is read as {format}, which has no keys; load it as an embedding")


def frame_rows(frame: object, options: Options, kind: Kind = Kind.TABLE) -> Rows:
    if not any(hasattr(type(frame), name) for name in ("columns", "__arrow_c_stream__")):
        raise bad_argument("source", "a path, a DataFrame or an Arrow table", type(frame))
    origin = Origin(f"the {type(frame).__name__}")
    return cast(Rows, _tabular(origin).read_frame(frame, options, kind))


def matrix_rows(source: Source, format: str, options: Options) -> Rows:
    if format in _TABULAR or (options.tensor is None and kind_with_columns(source, format)):
        return cast(Rows, _tabular(source).read_file(source, format, options, Kind.EMBEDDING))
    if format in _MATRICES:
        return _MATRICES[format](source, options)
    if format == "glove":
        check_has_tokens(source, options, Kind.EMBEDDING)
    if format in _WORD_VECTORS:
        # Tokens that are only dropped need not be text.
        return _without_keys(_WORD_VECTORS[format](source, replace(options, key_dtype=DType.BYTES)))
    raise source.error(f"it is read as {format}, which is no matrix; load it as a table")


def _tabular(origin: Origin) -> ModuleType:
    try:
        from tensortable._files.tabular import opening
    except ImportError as error:
        raise origin.needs_extra("pyarrow") from error
    return opening


def _without_keys(rows: Rows) -> Rows:
    spec = Spec(Kind.EMBEDDING, fields=rows.spec.fields, mutable=rows.spec.mutable)
    return replace(rows, spec=spec, parts=lambda: (part[1:] for part in rows.parts()))
