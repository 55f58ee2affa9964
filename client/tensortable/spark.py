"""Loads a Spark DataFrame as a table. Its tasks send their partitions straight to the shards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import astuple
from functools import partial
from typing import Any

from tensortable import Client, LoadPart, ParallelLoad, Table
from tensortable.adapters import check_type, needing_extra
from tensortable_core.limits import MIB

with needing_extra("pyspark", "spark"):
    import pyspark

import pyarrow as pa

__all__ = ["load_table"]

# A task holds this much of its partition at a time.
_PART_BYTES = 64 * MIB
_PARTS = pa.schema({"id": pa.int64(), "rows": pa.int64(), "nbytes": pa.int64()})


def load_table(
    client: Client, name: str | None, frame: pyspark.sql.DataFrame, **options: Any
) -> Table:
    """Runs one Spark job that writes the frame, and returns the table.

    The table appears once every task has succeeded. The options are those of `Client.open_load`.
    """
    check_type(client, "client", Client)
    check_type(frame, "frame", pyspark.sql.DataFrame)
    timeout = options.get("timeout")
    # Spark answers this from its plan, and runs no task on the data.
    schema = frame.limit(0).toArrow().schema
    # A Python data source would not do: Spark opens and commits one in separate, brief processes,
    # and a load ends with the process that opened it.
    with client.open_load(name, schema, **options) as load:
        write = partial(_write_partition, load, schema, timeout)
        # mapInArrow cannot find a column that has a dot in its name.
        numbered = frame.toDF(*map(str, range(len(schema))))
        # Spark collects the rows of one attempt at each task, in the order of the partitions.
        written = numbered.mapInArrow(write, "id long, rows long, nbytes long").collect()
        return load.commit([LoadPart(*row) for row in written], timeout=timeout)


def _write_partition(
    load: ParallelLoad, schema: pa.Schema, timeout: float | None, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for table in _grouped(batches):
        # A task's timestamps have the session's time zone, and the driver's have UTC.
        part = load.write(table.rename_columns(schema.names).cast(schema), timeout=timeout)
        yield pa.record_batch([[number] for number in astuple(part)], schema=_PARTS)


def _grouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins Spark's small batches, as each part costs a call to every shard."""
    group, nbytes = [], 0
    for batch in batches:
        group.append(batch)
        nbytes += batch.nbytes
        if nbytes >= _PART_BYTES:
            yield pa.Table.from_batches(group)
            group, nbytes = [], 0
    if group:
        yield pa.Table.from_batches(group)
