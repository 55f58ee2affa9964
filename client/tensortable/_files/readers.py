"""Chooses the reader for a file's format and the kind of resource that is wanted."""

from types import ModuleType
from typing import cast

from tensortable._arrays.extras import needs_extra
from tensortable._files import checksums, vocabularies, word_vectors
from tensortable._files.increments import refuse_increment
from tensortable._files.json_documents import is_list_of_objects
from tensortable._files.layout import METADATA_KEY, Layout
from tensortable._files.options import TABULAR_FORMATS, Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.safetensors import read_safetensors, shard_of
from tensortable._files.source import Source
from tensortable._files.tensor_checkpoints import columns_of, read_checkpoint
from tensortable._files.tensors import chosen_matrix, is_structured, npy_tensors, npz_tensors
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind


def read_file(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """Reads a table or an embedding. With no kind, it reads the one that the file suggests."""
    if format == "json" and is_list_of_objects(source, options.encoding):
        format = "jsonl"
    if format in TABULAR_FORMATS:
        return cast(Rows, _tabular(source).read_file(source, format, options, kind))
    if format in ("npy", "npz", "safetensors"):
        return _read_tensors(source, format, options, kind)
    if format not in vocabularies.FORMATS:
        return word_vectors.read(source, format, options, kind or Kind.TABLE)
    if kind is not Kind.EMBEDDING:
        return vocabularies.read(source, format, options)
    raise source.error(f"it is read as {format}, which is no matrix; load it as a table")


def read_object(origin: Origin, frame: object, options: Options, kind: Kind) -> Rows:
    """Reads a DataFrame or an Arrow table."""
    if not any(hasattr(type(frame), name) for name in ("columns", "__arrow_c_stream__")):
        raise bad_argument("source", "a path, a DataFrame or an Arrow table", type(frame))
    return cast(Rows, _tabular(origin).read_object(origin, frame, options, kind))


def _read_tensors(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """Reads one array as a matrix, or several as the columns of a table or a checkpoint."""
    layout, has_keys = None, options.key_column is not None and format != "npy"
    if format == "safetensors":
        checksums.verify(source := shard_of(source, options.tensor))
        tensors, metadata = read_safetensors(source)
        layout = Layout.from_note(note, source) if (note := metadata.get(METADATA_KEY)) else None
        has_keys = layout.spec.kind is Kind.TABLE if layout else has_keys
    else:
        tensors = npy_tensors(source) if format == "npy" else npz_tensors(source)
        has_keys |= is_structured(tensors)
    kind = kind or (Kind.TABLE if has_keys else Kind.EMBEDDING)
    has_columns = has_keys or (layout and layout.progress)
    if has_columns and (kind is Kind.TABLE or options.tensor is None):
        if layout:
            tensors = columns_of(source, tensors, layout)
            if options.resumes(layout, kind) and not layout.spec.key_type:
                return read_checkpoint(tensors, layout)
        return cast(Rows, _tabular(source).read_tensors(source, tensors, layout, options, kind))
    refuse_increment(source, layout)
    if kind is Kind.TABLE:
        advice = f", or name its keys with {source.option('key_column')}" * (len(tensors) > 1)
        raise source.error(f"as {format} it has no keys; load it as an embedding{advice}")
    return chosen_matrix(source, tensors, options)


def _tabular(origin: Origin) -> ModuleType:
    """Imports the readers that need pyarrow."""
    try:
        from tensortable._files.tabular import opening
    except ModuleNotFoundError as error:
        raise needs_extra(f"reading {origin.label}", "pyarrow") from error
    return opening
