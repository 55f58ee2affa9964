"""Feast, with TensorTable or Valkey as its online store."""

from __future__ import annotations

import gc
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType, types

from benchmarks.tasks import WrongAnswerError

_TYPES = (types.Float32, types.Int64, types.Float64, types.String)
_SEEN = datetime(2026, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)


class _Feast:
    """Each round gives the seconds of its calls, and checks them once the clock has stopped."""

    _store: Any = None
    _engine = "local"

    def connect(self, address: str, folder: Path) -> None:
        self._address, self._folder = address, folder / uuid.uuid4().hex
        self._folder.mkdir()

    def online_store(self) -> dict[str, str]:
        raise NotImplementedError

    def write(self, rows: int, features: int) -> None:
        """Writes the Parquet file that is the view's source."""
        draw = np.random.default_rng(0)
        columns = {}
        for number in range(features):
            values = draw.integers(10_000, size=rows)
            forms = (np.float32(values / 7), values, values / 7, values.astype(str))
            columns[f"f{number}"] = forms[number % len(_TYPES)]
        self._rows = pa.table(columns)
        keys = {"user": np.arange(rows), "seen": pa.repeat(_SEEN, rows)}
        pq.write_table(pa.table(keys | columns), self._folder / "rows.parquet")

    def materialize(self, seed: int) -> list[float]:
        """Into an empty store, as Redis would skip rows that it already has."""
        if self._store:
            self._store.teardown()
        self._store = self._applied(f"round{seed}")
        gc.collect()
        start = time.monotonic()
        self._store.materialize(_SEEN - _DAY, _SEEN + _DAY)
        seconds = time.monotonic() - start
        self.get(seed, 100, 1)
        return [seconds]

    def get(self, seed: int, entities: int, calls: int) -> list[float]:
        draw, times = np.random.default_rng(seed), []
        features = [f"view:{name}" for name in self._rows.column_names]
        for _ in range(calls):
            users = draw.integers(len(self._rows), size=entities).tolist()
            start = time.monotonic()
            answer = self._store.get_online_features(features, {"user": users})
            times.append(time.monotonic() - start)
            if answer.to_dict() != {"user": users} | self._rows.take(users).to_pydict():
                raise WrongAnswerError("a wrong answer to get_online_features")
            # Otherwise the next call would be charged for freeing it.
            del answer
        return times

    def _applied(self, project: str) -> FeatureStore:
        config = RepoConfig(
            project=project,
            provider="local",
            registry=str(self._folder / f"{project}.db"),
            online_store=self.online_store(),
            batch_engine=self._engine,
            entity_key_serialization_version=3,
        )
        store, user = FeatureStore(config=config), Entity(name="user", value_type=ValueType.INT64)
        schema = [
            Field(name=name, dtype=_TYPES[number % len(_TYPES)])
            for number, name in enumerate(self._rows.column_names)
        ]
        source = FileSource(path=str(self._folder / "rows.parquet"), timestamp_field="seen")
        store.apply([user, FeatureView(name="view", entities=[user], schema=schema, source=source)])
        return store


class OnTensorTable(_Feast):
    def online_store(self) -> dict[str, str]:
        return {"type": "tensortable.feast.TensorTableOnlineStore", "address": self._address}


class WithOurEngine(OnTensorTable):
    _engine = "tensortable.feast.TensorTableEngine"


class OnValkey(_Feast):
    def online_store(self) -> dict[str, str]:
        return {"type": "redis", "connection_string": self._address}
