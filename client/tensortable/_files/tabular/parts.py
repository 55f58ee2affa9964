"""Reads one Parquet file, Arrow file or Arrow table, a few megabytes of decoded rows at a time."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tensortable._arrays.arrow_arrays import ArrowArray, is_list
from tensortable._files import checksums
from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.tabular.frame import rows_per_batch
from tensortable_core.errors import TensorTableError, quoted
from tensortable_core.limits import KIB, MIB

_READ_BUFFERS_BYTES = 32 * MIB
_DECODED_BYTES = 16 * MIB
_open_parquet = partial(
    pq.ParquetFile,
    pre_buffer=False,
    page_checksum_verification=True,
    # This is Spark's own precision. In nanoseconds, a year such as 9999 would silently wrap.
    coerce_int96_timestamp_unit="us",
)


class Part(NamedTuple):
    """A file or a table that has an Arrow schema."""

    origin: Origin
    schema: Any
    rows: int
    # Reads record batches that have at least the named columns.
    batches: Callable[[list[str]], Iterator[Any]]
    # The columns that are known to have a null, without reading any row.
    with_nulls: frozenset[str] = frozenset()


def parquet_part(source: Source) -> Part:
    checksums.verify(source)
    with _parsing(source, "Parquet"), source.open(seekable=True) as file:
        parquet = _open_parquet(file)
        schema, stated = parquet.schema_arrow, parquet.metadata.num_rows
        with_nulls = _columns_with_nulls(parquet.metadata)

    def batches(names: list[str]) -> Iterator[Any]:
        # Each column has a buffer. With none, or with pre_buffer, a row group is read whole.
        buffer_bytes = min(max(_READ_BUFFERS_BYTES // max(len(names), 1), 8 * KIB), MIB)
        with _parsing(source, "Parquet"), source.open(seekable=True) as file:
            parquet, rows = _open_parquet(file, buffer_size=buffer_bytes), 0
            for index in range(parquet.num_row_groups):
                size = _rows_per_batch(file, parquet.metadata, index, set(names))
                for batch in parquet.iter_batches(size, [index], names, use_threads=False):
                    rows += len(batch)
                    yield from _sliced(batch, len(batch))
            if rows != stated:
                raise source.error(f"it says that it has {stated:,} rows, but has {rows:,}")

    return Part(source, schema, stated, batches, with_nulls)


def _columns_with_nulls(metadata: Any) -> frozenset[str]:
    """Goes by the statistics. The path of a nested column is no column's name."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    return frozenset(
        each.path_in_schema for each in chunks if each.is_stats_set and each.statistics.null_count
    )


def _rows_per_batch(file: Any, metadata: Any, index: int, names: set[str]) -> int:
    """Sizes a row group's batches. What repeats takes next to no room until it is decoded."""
    group = metadata.row_group(index)
    columns = list(map(group.column, range(group.num_columns)))
    nbytes = sum(max(each.total_uncompressed_size, 4 * each.num_values) for each in columns)
    rows = rows_per_batch(nbytes, group.num_rows, group.num_columns)
    texts, coded = [], []
    for each in columns:
        path, most = each.path_in_schema, each.total_uncompressed_size * each.num_values
        is_read = names & {path, path.partition(".")[0]}
        if is_read and "BYTE_ARRAY" in each.physical_type and most > _DECODED_BYTES:
            texts.append(path)
            coded += [path] * (each.has_dictionary_page and each.physical_type == "BYTE_ARRAY")
    if not texts:
        return rows
    # Any row of a column that is read as a dictionary comes with all its distinct values.
    parquet = _open_parquet(file, metadata=metadata, read_dictionary=coded, buffer_size=64 * KIB)
    for first in parquet.iter_batches(min(rows, 256), [index], texts, use_threads=False):
        decoded = sum(map(_decoded_bytes, first.columns))
        return max(min(rows, _DECODED_BYTES * len(first) // max(decoded, 1)), 1)
    return rows


def arrow_part(source: Source) -> Part:
    """Opens Arrow's file format, which Feather is too, or its stream format."""
    is_file = source.head(6) == b"ARROW1"
    if is_file:
        checksums.verify(source)

    @contextlib.contextmanager
    def opened() -> Iterator[tuple[Any, Iterator[Any]]]:
        with _parsing(source, "Arrow"), source.open(seekable=is_file) as file:
            reader = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
            stored = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            yield reader.schema, stored

    def batches(names: list[str]) -> Iterator[Any]:
        with opened() as (_, stored):
            for batch in stored:
                chosen = batch.select(names)
                # Arrow trusts a file's offsets, and would read past a damaged one.
                chosen.validate(full=True)
                yield from _sliced(chosen)

    with opened() as (schema, stored):
        return Part(source, schema, sum(map(len, stored)), batches)


def table_part(origin: Origin, table: Any) -> Part:
    def batches(names: list[str]) -> Iterator[Any]:
        return (each for batch in table.select(names).to_batches() for each in _sliced(batch))

    pairs = zip(table.column_names, table.columns, strict=True)
    with_nulls = frozenset(name for name, column in pairs if column.null_count)
    return Part(origin, table.schema, len(table), batches, with_nulls)


def _sliced(batch: Any, step: int = 0) -> Iterator[Any]:
    """Cuts a batch into slices of `step` rows, or of fewer if those would decode to too much."""
    rows, decoded = len(batch), sum(map(_decoded_bytes, batch.columns))
    stored = min(batch.get_total_buffer_size(), decoded)
    step = step or rows_per_batch(stored, rows, batch.num_columns)
    most = _DECODED_BYTES + 16 * KIB * batch.num_columns
    step = max(min(step, most * rows // max(decoded, 1)), 1)
    return (batch.slice(start, step) for start in range(0, rows, step))


def _decoded_bytes(array: ArrowArray) -> int:
    """Estimates an array's size without its encoding, taking each repeat for the longest value."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _decoded_bytes(array.storage)
    if is_list(kind):
        return _decoded_bytes(array.flatten())
    if kind in (pa.string_view(), pa.binary_view()):
        lengths = np.frombuffer(array.buffers()[1] or b"", np.uint32)[4 * array.offset :: 4]
        return int(lengths[: len(array)].sum(dtype=np.uint64)) + 8 * len(array)
    if not (pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)):
        return int(array.nbytes)
    values = array.dictionary if pa.types.is_dictionary(kind) else array.values
    longest = _decoded_bytes(values) // max(len(values), 1)
    with contextlib.suppress(pa.ArrowNotImplementedError):
        longest = 8 + (pc.max(pc.binary_length(values)).as_py() or 0)
    return len(array) * longest


@contextlib.contextmanager
def _parsing(origin: Origin, format: str) -> Iterator[None]:
    try:
        yield
    except (TensorTableError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = quoted(str(error).strip(), 200)
        raise origin.error(f"it is not {format}, or is cut short or damaged: {cause}") from None
