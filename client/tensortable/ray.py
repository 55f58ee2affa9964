"""Loads a Ray dataset as a table. Its write tasks send their blocks straight to the shards."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter
from typing import Any, TypeAlias

from tensortable import Client, LoadPart, Table
from tensortable.adapters import check_type, needing_extra
from tensortable_core.errors import InvalidArgumentError, Reason, quoted

with needing_extra("ray"):
    import ray

import pyarrow as pa
import ray.data
from ray.data import extensions
from ray.data.block import BlockAccessor

__all__ = ["TableDatasink", "load_table"]

_SAMPLE_ROWS = 256
_TENSORS = (
    extensions.ArrowTensorType,
    extensions.ArrowTensorTypeV2,
    extensions.ArrowVariableShapedTensorType,
)
# A write task's number, and its parts.
_Written: TypeAlias = tuple[int, list[LoadPart]]


def load_table(
    client: Client,
    name: str | None,
    dataset: ray.data.Dataset,
    *,
    schema: pa.Schema | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    concurrency: int | None = None,
    **options: Any,
) -> Table:
    """Runs the dataset into a `TableDatasink`, and returns the table.

    Without `schema`, Ray computes the first rows an extra time to find it.
    `ray_remote_args` and `concurrency` go to `write_datasink`, and the options to `open_load`.
    """
    check_type(dataset, "dataset", ray.data.Dataset)
    sink = TableDatasink(client, name, _schema_of(dataset) if schema is None else schema, **options)
    try:
        dataset.write_datasink(sink, ray_remote_args=ray_remote_args, concurrency=concurrency)
    finally:
        # Ray does not tell a sink about Ctrl-C.
        sink._load.abort()
    assert sink.table is not None
    return sink.table


class TableDatasink(ray.data.Datasink):  # type: ignore[misc]
    """A sink for one `Dataset.write_datasink`. The options are those of `Client.open_load`.

    The table appears once every task has succeeded, and `table` is then its handle.
    """

    # The schema is an argument because the one that Ray gives `on_write_start` is of the input to
    # any steps that it has fused with the write.
    def __init__(self, client: Client, name: str | None, schema: pa.Schema, **options: Any) -> None:
        check_type(client, "client", Client)
        check_type(schema, "schema", pa.Schema)
        self._timeout = options.get("timeout")
        plain = pa.schema([field.with_type(_plain_type(field)) for field in schema])
        self._load = client.open_load(name, plain, **options)
        self.table: Table | None = None

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Written:
        tables = (BlockAccessor.for_block(block).to_arrow() for block in blocks)
        # An empty block may have no columns.
        parts = [self._load.write(_plain(it), timeout=self._timeout) for it in tables if len(it)]
        return ctx.task_idx, parts

    def on_write_complete(self, write_result: Any) -> None:
        # Ray keeps the result of one attempt at each task, in the order in which they ended.
        tasks = sorted(write_result.write_returns, key=itemgetter(0))
        parts = [part for _, written in tasks for part in written]
        self.table = self._load.commit(parts, timeout=self._timeout)

    def on_write_failed(self, error: Exception) -> None:
        self._load.abort()


def _schema_of(dataset: ray.data.Dataset) -> pa.Schema:
    # Ray's own schema may come from one row, and calls pandas' strings and lists alike objects.
    first = dataset.limit(_SAMPLE_ROWS)
    if samples := list(first.iter_batches(batch_size=_SAMPLE_ROWS, batch_format="pyarrow")):
        return samples[0].schema
    schema = getattr(dataset.schema(), "base_schema", None)
    if not (isinstance(schema, pa.Schema) and schema.names):
        raise InvalidArgumentError(
            "the dataset has no rows to show its columns; give schema=", Reason.BAD_ARGUMENT
        )
    return schema


def _plain_type(field: pa.Field) -> pa.DataType:
    """Arrow's own type for one of Ray's extension types."""
    kind = field.type
    if isinstance(kind, _TENSORS):
        is_ragged = isinstance(kind, extensions.ArrowVariableShapedTensorType)
        item = (kind.storage_type.field("data").type if is_ragged else kind.storage_type).value_type
        # Ray keeps NumPy's strings as padded UTF-32.
        is_text = pa.types.is_fixed_size_binary(item)
        if not (is_ragged or is_text):
            return pa.fixed_shape_tensor(item, kind.shape)
        lists = pa.string() if is_text else item
        for _ in kind.shape:
            lists = pa.large_list(lists)
        return lists
    if isinstance(kind, extensions.ArrowPythonObjectType):
        raise InvalidArgumentError(
            f"the column {quoted(field.name)} holds Python objects; drop it, or convert it to "
            "an Arrow type",
            Reason.BAD_DTYPE,
        )
    return kind


def _plain(table: pa.Table) -> pa.Table:
    """The table with Arrow's own types in place of Ray's."""
    for number, field in enumerate(table.schema):
        if (kind := _plain_type(field)) != field.type:
            chunks = [_converted(chunk, kind) for chunk in table.column(number).chunks]
            table = table.set_column(number, field.name, pa.chunked_array(chunks, kind))
    return table


def _converted(tensors: pa.ExtensionArray, kind: pa.DataType) -> pa.Array:
    storage = tensors.storage
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(kind, storage.cast(kind.storage_type))
    if pa.types.is_primitive(kind.value_type):
        return storage.flatten()[0]
    return pa.array([None if it is None else it.tolist() for it in tensors.to_pylist()], kind)
