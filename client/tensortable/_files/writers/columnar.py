"""Parquet and Arrow."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tensortable._arrays import arrow_outputs
from tensortable._arrays.arrow_arrays import arrow_type, is_list, to_arrow
from tensortable._arrays.arrow_types import type_to_arrow
from tensortable._files.checksums import FooterChecksum
from tensortable._files.writers.contents import Contents, cannot_hold
from tensortable_core.arrays import Array
from tensortable_core.column_types import Decimal, Struct, types_within
from tensortable_core.fields import Field
from tensortable_core.limits import MIB

_GROUP_BYTES = 32 * MIB


def write(contents: Contents, file: BinaryIO, format: str) -> None:
    layout, open_writer = contents.layout, _open_parquet if format == "parquet" else pa.ipc.new_file
    if format == "parquet":
        for column in layout.columns:
            _check_suits_parquet(column)
    fields = [(column.name, _type_of(column)) for column in layout.columns]
    schema = pa.schema(fields, layout.to_metadata())
    checked = FooterChecksum(file) if layout.progress else None
    with open_writer(checked or file, schema) as writer:
        for group in _groups(contents, schema):
            writer.write_table(group, len(group))
        if checked:
            checked.begin_footer()
    if checked:
        checked.end_footer()


def _check_suits_parquet(column: Field) -> None:
    for each in types_within(column.value_type):
        is_empty = isinstance(each, Struct) and not each.members
        if is_empty or (isinstance(each, Decimal) and not 0 <= each.scale <= each.precision):
            raise cannot_hold("Parquet", str(each), column, "Arrow")


def _type_of(column: Field) -> Any:
    if column.type:
        # Parquet cannot read back a list of a fixed size that is null.
        return type_to_arrow(column.type, has_fixed_lists=False)
    return arrow_type(column.dtype, column.shape)


def _converted(array: Array, column: Field) -> Any:
    return (
        arrow_outputs.to_arrow(column.unpacked(array), _type_of(column))
        if column.type
        else to_arrow(array)
    )


def _open_parquet(file: Any, schema: Any) -> Any:
    # Vectors seldom repeat or compress, and trying takes most of the time.
    scalars = [column.name for column in schema if not is_list(column.type)]
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=scalars,
        write_statistics=scalars,
        compression=dict.fromkeys(scalars, "snappy") or "none",
        write_page_checksum=True,
    )


def _groups(contents: Contents, schema: Any) -> Iterator[Any]:
    batches, size = [], 0
    for arrays in contents.parts:
        batches.append(
            pa.RecordBatch.from_arrays(
                list(map(_converted, arrays, contents.layout.columns)), schema=schema
            )
        )
        size += sum(array.nbytes for array in arrays)
        if size >= _GROUP_BYTES:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    if batches:
        yield pa.Table.from_batches(batches)
