"""Parquet and Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tensortable._files.arrow_arrays import arrow_type, to_arrow
from tensortable._files.checksums import FooterChecksum
from tensortable._files.writers.contents import Contents
from tensortable_core.limits import MIB

_GROUP_BYTES = 32 * MIB


def write_parquet(contents: Contents, file: BinaryIO) -> None:
    # Vectors seldom repeat or compress, and trying takes most of the time.
    scalars = [column.name for column in contents.layout.columns if not column.shape]
    open_writer = partial(
        pq.ParquetWriter,
        use_dictionary=scalars,
        write_statistics=scalars,
        compression=dict.fromkeys(scalars, "snappy") or "none",
        write_page_checksum=True,
    )
    _write(contents, file, open_writer)


def write_arrow(contents: Contents, file: BinaryIO) -> None:
    _write(contents, file, pa.ipc.new_file)


def _write(contents: Contents, file: BinaryIO, open_writer: Callable[[Any, Any], Any]) -> None:
    checked = FooterChecksum(file) if contents.layout.progress else None
    with open_writer(checked or file, _schema(contents)) as writer:
        for group in _groups(contents):
            writer.write_table(group, len(group))
        if checked:
            checked.begin_footer()
    if checked:
        checked.end_footer()


def _schema(contents: Contents) -> Any:
    layout = contents.layout
    fields = [(column.name, arrow_type(column.dtype, column.shape)) for column in layout.columns]
    return pa.schema(fields, layout.to_metadata())


def _groups(contents: Contents) -> Iterator[Any]:
    schema, columns = _schema(contents), contents.layout.columns
    batches, size = [], 0
    for arrays in contents.parts:
        pairs = zip(arrays, columns, strict=True)
        converted = [to_arrow(array, column.dtype) for array, column in pairs]
        batches.append(pa.RecordBatch.from_arrays(converted, schema=schema))
        size += sum(array.nbytes for array in arrays)
        if size >= _GROUP_BYTES:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    if batches:
        yield pa.Table.from_batches(batches)
