"""Feast's messages to Arrow columns, and back. Each cell is a serialized `Value`.

So every type of Feast's is kept exactly, and a feature may change its type.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from feast.metrics import track_feature_statuses
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus, GetOnlineFeaturesResponse
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import BytesList, Value
from google.protobuf.timestamp_pb2 import Timestamp

from tensortable.feast._tables import EVENT_TIME, EVENT_TIME_TYPE

# An entity, its features, and the times of the event and of its record.
Written: TypeAlias = tuple[EntityKey, dict[str, Value], datetime, datetime | None]
# Entities, and a table of their event times and serialized features.
Run: TypeAlias = tuple[list[EntityKey], pa.Table]
# Both are None for an entity that has no row.
Found: TypeAlias = tuple[datetime | None, dict[str, Value] | None]

ROWS_PER_WRITE = 16_384
_EPOCH = datetime.fromtimestamp(0, UTC)


def to_runs(data: Sequence[Written]) -> Iterator[Run]:
    """Runs of rows that have the same features. A time with no zone is taken as UTC."""
    for names, alike in groupby(data, key=lambda row: row[1].keys()):
        while run := list(islice(alike, ROWS_PER_WRITE)):
            values, times = [row[1] for row in run], [row[2] for row in run]
            columns = {EVENT_TIME: pa.array(times, EVENT_TIME_TYPE, from_pandas=True)}
            for name in names:
                cells = map(Value.SerializeToString, map(itemgetter(name), values))
                columns[name] = pa.array(list(cells), pa.binary())
            yield [row[0] for row in run], pa.table(columns)


def to_rows(found: pa.Table, features: Sequence[str]) -> list[Found]:
    """What `OnlineStore.online_read` returns."""
    columns = {feature: _cells(found, feature) for feature in features}
    return [
        (None, None)
        if micros is None
        else (
            _EPOCH + timedelta(microseconds=micros),
            {feature: Value.FromString(cells[row]) for feature, cells in columns.items()},
        )
        for row, micros in enumerate(found[EVENT_TIME].cast(pa.int64()).to_pylist())
    ]


def add_vectors(
    response: GetOnlineFeaturesResponse, view: Any, features: Sequence[str], found: pa.Table
) -> None:
    """Appends each feature's values, statuses and event times. It makes no object for a value."""
    micros = found[EVENT_TIME].cast(pa.int64())
    seconds, rest = np.divmod(micros.fill_null(0).to_numpy(), 1_000_000)
    statuses = np.full(len(found), FieldStatus.PRESENT)
    if (ttl := getattr(view, "ttl", None)) and (most := int(ttl.total_seconds())) > 0:
        statuses[int(time.time()) - seconds > most] = FieldStatus.OUTSIDE_MAX_AGE
    statuses[micros.is_null().to_numpy()] = FieldStatus.NOT_FOUND
    times = zip(seconds.tolist(), (1000 * rest).tolist(), strict=True)
    shared = GetOnlineFeaturesResponse.FeatureVector(
        statuses=statuses.tolist(),
        event_timestamps=[Timestamp(seconds=whole, nanos=nanos) for whole, nanos in times],
    ).SerializeToString()
    for feature in features:
        # A vector's values and a BytesList's bytes are both a repeated field 1, and protobuf
        # encodes a message in a field as it does bytes.
        values = BytesList(val=_cells(found, feature)).SerializeToString()
        response.results.add().MergeFromString(values + shared)
    kinds = (FieldStatus.PRESENT, FieldStatus.NOT_FOUND, FieldStatus.OUTSIDE_MAX_AGE)
    counts = (len(features) * int(np.count_nonzero(statuses == kind)) for kind in kinds)
    track_feature_statuses(view.name, *counts)


def _cells(found: pa.Table, feature: str) -> list[bytes]:
    """A feature that was never written is empty, which is how Feast's null is serialized."""
    if found.schema.get_field_index(feature) < 0:
        return [b""] * len(found)
    cells: list[bytes] = found[feature].fill_null(b"").to_numpy().tolist()
    return cells
