"""One Parquet file, Arrow file or Arrow table, read a few megabytes at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tensortable._files import checksums
from tensortable._files.origin import Origin
from tensortable._files.source import Source
from tensortable._files.tabular.frame import rows_per_batch
from tensortable_core.errors import TensorTableError, quoted
from tensortable_core.limits import KIB, MIB

_READ_BUFFERS_BYTES = 32 * MIB


class Part(Protocol):
    @property
    def origin(self) -> Origin: ...

    schema: Any
    rows: int

    def batches(self, names: list[str]) -> Iterator[Any]:
        """Record batches that have at least these columns."""


class ParquetPart:
    def __init__(self, source: Source) -> None:
        self.origin = source
        checksums.verify(source)
        with _parsing(source, "Parquet"), source.open(seekable=True) as file:
            parquet = _open_parquet(file)
            self.schema, self.rows = parquet.schema_arrow, parquet.metadata.num_rows

    def batches(self, names: list[str]) -> Iterator[Any]:
        # Each column has a buffer. With none, or with pre_buffer, a row group is read whole.
        buffer_bytes = min(max(_READ_BUFFERS_BYTES // max(len(names), 1), 8 * KIB), MIB)
        with _parsing(self.origin, "Parquet"), self.origin.open(seekable=True) as file:
            parquet = _open_parquet(file, buffer_bytes)
            rows = 0
            for index in range(parquet.num_row_groups):
                size = _rows_per_batch(parquet.metadata.row_group(index))
                for batch in parquet.iter_batches(size, [index], names, use_threads=False):
                    rows += len(batch)
                    yield batch
            if rows != self.rows:
                raise self.origin.error(f"it says that it has {self.rows:,} rows, but has {rows:,}")


def _open_parquet(file: BinaryIO, buffer_bytes: int = 0) -> Any:
    return pq.ParquetFile(
        file,
        buffer_size=buffer_bytes,
        pre_buffer=False,
        page_checksum_verification=True,
        # Spark's own precision. In nanoseconds, a year such as 9999 would silently wrap.
        coerce_int96_timestamp_unit="us",
    )


def _rows_per_batch(group: Any) -> int:
    columns = map(group.column, range(group.num_columns))
    # What repeats takes next to no room until it is decoded.
    nbytes = sum(max(each.total_uncompressed_size, 4 * each.num_values) for each in columns)
    return rows_per_batch(nbytes, group.num_rows, group.num_columns)


class ArrowPart:
    """In the file format, which Feather is too, or the stream format."""

    def __init__(self, source: Source) -> None:
        self.origin = source
        self._is_file = source.head(6) == b"ARROW1"
        if self._is_file:
            checksums.verify(source)
        with self._open() as (schema, batches):
            self.schema, self.rows = schema, sum(map(len, batches))

    def batches(self, names: list[str]) -> Iterator[Any]:
        with self._open() as (_, batches):
            for batch in batches:
                chosen = batch.select(names)
                # Arrow trusts a file's offsets, and would read past a damaged one.
                chosen.validate(full=True)
                yield from _sliced(chosen)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        with _parsing(self.origin, "Arrow"), self.origin.open(seekable=self._is_file) as file:
            if self._is_file:
                reader = pa.ipc.open_file(file)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pa.ipc.open_stream(file)
                yield reader.schema, iter(reader)


class TablePart:
    def __init__(self, origin: Origin, table: Any) -> None:
        self.origin, self._table = origin, table
        self.schema, self.rows = table.schema, len(table)

    def batches(self, names: list[str]) -> Iterator[Any]:
        for batch in self._table.select(names).to_batches():
            yield from _sliced(batch)


def _sliced(batch: Any) -> Iterator[Any]:
    step = rows_per_batch(batch.get_total_buffer_size(), len(batch), batch.num_columns)
    return (batch.slice(start, step) for start in range(0, len(batch), step))


@contextlib.contextmanager
def _parsing(origin: Origin, format: str) -> Iterator[None]:
    try:
        yield
    except (TensorTableError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = quoted(str(error).strip(), 200)
        raise origin.error(f"it is not {format}, or is cut short or damaged: {cause}") from None
