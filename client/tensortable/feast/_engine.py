"""Feast's local engine, with a last step that writes columns.

Feast's own last step makes a message of each value, which takes most of a materialization's time.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureView, ValueType, utils
from feast.infra.common.materialization_job import MaterializationJobStatus
from feast.infra.compute_engines.local.compute import LocalComputeEngine, LocalComputeEngineConfig
from feast.infra.compute_engines.local.feature_builder import LocalFeatureBuilder
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.compute_engines.local.nodes import LocalOutputNode
from feast.protos.feast.types.Value_pb2 import Value

from tensortable.adapters import check_type
from tensortable.feast._rows import ROWS_PER_WRITE, Run
from tensortable.feast._store import TensorTableOnlineStore
from tensortable.feast._tables import EVENT_TIME, EVENT_TIME_TYPE

# For each simple type, the field of a Value that holds it, and the columns that need no conversion.
_SIMPLE = {
    ValueType.BOOL: ("bool_val", pa.types.is_boolean),
    ValueType.INT32: ("int32_val", pa.types.is_integer),
    ValueType.INT64: ("int64_val", pa.types.is_integer),
    ValueType.FLOAT: ("float_val", pa.types.is_floating),
    ValueType.DOUBLE: ("double_val", pa.types.is_floating),
    ValueType.STRING: ("string_val", (pa.string(), pa.large_string()).__contains__),
}


class TensorTableEngineConfig(LocalComputeEngineConfig):  # type: ignore[misc]
    """The `batch_engine` of feature_store.yaml."""

    type: Literal["tensortable.feast.TensorTableEngine"] = "tensortable.feast.TensorTableEngine"


class TensorTableEngine(LocalComputeEngine):  # type: ignore[misc]
    """Materializes what Feast's local engine does, faster. It needs TensorTable's online store."""

    def __init__(self, **given: Any) -> None:
        check_type(given["online_store"], "this engine's online store", TensorTableOnlineStore)
        super().__init__(**given)

    def _materialize_one(self, registry: Any, task: Any, **kwargs: Any) -> LocalMaterializationJob:
        context = self.get_execution_context(registry, task)
        job_id = f"{task.feature_view.name}:{task.start_time}:{task.end_time}"
        try:
            _Builder(registry, task, backend=self._get_backend(context)).build().execute(context)
        except Exception as error:
            return LocalMaterializationJob(job_id, MaterializationJobStatus.ERROR, error)
        return LocalMaterializationJob(job_id, MaterializationJobStatus.SUCCEEDED)


class _Builder(LocalFeatureBuilder):  # type: ignore[misc]
    def build_output_nodes(self, view: FeatureView, input_node: Any) -> _Output:
        self.nodes.append(_Output(self.dag_root.view, input_node))
        output: _Output = self.nodes[-1]
        return output


class _Output(LocalOutputNode):  # type: ignore[misc]
    """Writes to the online store, and leaves any write to the offline store to Feast."""

    def __init__(self, view: FeatureView, input_node: Any) -> None:
        self._view, offline_only = view, copy.copy(view)
        offline_only.online, offline_only.offline = False, view.offline
        super().__init__("output", offline_only, inputs=[input_node])

    def execute(self, context: Any) -> Any:
        table, config = self.get_single_table(context).data, context.repo_config
        if self._view.online and len(table):
            utils._validate_vector_field_lengths(table, self._view)
            most = config.materialization_config.online_write_batch_size or ROWS_PER_WRITE
            context.online_store.write_runs(config, self._view, _runs(self._view, table, most))
        return super().execute(context)


def _runs(view: FeatureView, table: pa.Table, most_rows: int) -> Iterator[Run]:
    join_keys = {column.name: column.dtype.to_value_type() for column in view.entity_columns}
    for batch in table.to_batches(most_rows):
        keys = utils._columns_to_proto_values(batch, list(join_keys.items()))
        times = batch[view.batch_source.timestamp_field].to_numpy(zero_copy_only=False)
        columns = {
            EVENT_TIME: pa.array(pd.to_datetime(times, utc=True).floor("us"), EVENT_TIME_TYPE)
        }
        for feature in view.features:
            cells = _serialized(batch, feature.name, feature.dtype.to_value_type())
            columns[feature.name] = pa.array(cells, pa.binary())
        yield utils._build_entity_keys(len(batch), join_keys, keys), pa.table(columns)


def _serialized(batch: pa.RecordBatch, name: str, kind: ValueType) -> list[bytes]:
    """A column's Values. One message serves for all the rows of a simple type."""
    field, fits = _SIMPLE.get(kind, ("", None))
    if not (fits and name in batch.schema.names and fits(batch[name].type)):
        values = utils._columns_to_proto_values(batch, [(name, kind)])[name]
        return list(map(Value.SerializeToString, values))
    column, value, cells = batch[name], Value(), []
    # Feast takes NaN for a null.
    is_null = pc.is_null(column, nan_is_null=True)
    for cell in pc.if_else(is_null, None, column).to_pylist():
        if cell is None:
            cells.append(b"")
        else:
            setattr(value, field, cell)
            cells.append(value.SerializeToString())
    return cells
