"""The methods that Feast calls, and its configuration."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from feast import FeatureView, RepoConfig, utils
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.infra.online_stores.helpers import compute_versioned_name
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.supported_async_methods import SupportedAsyncMethods
from feast.protos.feast.serving.ServingService_pb2 import GetOnlineFeaturesResponse
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import FeastConfigBaseModel

from tensortable import connect
from tensortable.feast._rows import Found, Run, Written, add_vectors, to_rows, to_runs
from tensortable.feast._tables import Read, ViewTables


class TensorTableOnlineStoreConfig(FeastConfigBaseModel):  # type: ignore[misc]
    """The `online_store` of feature_store.yaml. A token and TLS come from the environment."""

    type: Literal["tensortable.feast.TensorTableOnlineStore"] = (
        "tensortable.feast.TensorTableOnlineStore"
    )
    # These three are as in `tt.connect`.
    address: str | None = None
    container: str | None = None
    timeout: float = 30.0
    # Those of each new table.
    shards: int = 1
    # How long a row lives after its last write.
    key_ttl_seconds: float | None = None


class TensorTableOnlineStore(OnlineStore):  # type: ignore[misc]
    """Keeps each feature view in a table named feast:PROJECT:VIEW."""

    _tables: ViewTables | None = None

    @property
    def async_supported(self) -> SupportedAsyncMethods:
        return SupportedAsyncMethods(read=True, write=True)

    def update(
        self,
        config: RepoConfig,
        tables_to_delete: Sequence[FeatureView],
        tables_to_keep: Sequence[FeatureView],
        entities_to_delete: Sequence[Any],
        entities_to_keep: Sequence[Any],
        partial: bool,
    ) -> None:
        tables = self._connected(config)
        if unwanted := {_prefix(config) + view.name for view in tables_to_delete}:
            tables.delete(lambda name: name.partition("@")[0] in unwanted)
        for view in tables_to_keep:
            tables.apply(_table_name(config, view), _features(view))

    def teardown(
        self, config: RepoConfig, tables: Sequence[FeatureView], entities: Sequence[Any]
    ) -> None:
        # Feast tears down a whole project, but leaves stream and on-demand views out of `tables`.
        self._connected(config).delete(lambda name: name.startswith(_prefix(config)))

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: Sequence[Written],
        progress: Callable[[int], Any] | None,
    ) -> None:
        self.write_runs(config, table, to_runs(data), progress)

    def write_runs(
        self,
        config: RepoConfig,
        view: FeatureView,
        runs: Iterable[Run],
        progress: Callable[[int], Any] | None = None,
    ) -> None:
        tables, name = self._connected(config), _table_name(config, view)
        for entities, rows in runs:
            tables.write(name, _keys(config, entities), rows)
            if progress:
                progress(len(rows))

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: Sequence[EntityKey],
        requested_features: Sequence[str] | None = None,
    ) -> list[Found]:
        features = requested_features or _features(table)
        read = Read(_table_name(config, table), _keys(config, entity_keys), features)
        return to_rows(self._connected(config).read([read])[0], features)

    def _read_features_per_fv(
        self,
        config: RepoConfig,
        grouped_refs: Sequence[tuple[FeatureView, list[str]]],
        join_key_values: dict[str, list[Value]],
        entity_name_to_join_key_map: dict[str, str],
        online_features_response: GetOnlineFeaturesResponse,
        full_feature_names: bool,
        include_feature_view_version_metadata: bool,
    ) -> None:
        """Feast's hook for a store that can read all of a request's views at once."""
        reads, orders = [], []
        for view, features in grouped_refs:
            entities, places, count = utils._get_unique_entities(
                view, join_key_values, entity_name_to_join_key_map
            )
            keys = _keys(config, utils._get_entity_key_protos(entities))
            reads.append(Read(_table_name(config, view), keys, features))
            orders.append(_order(places, count))
        answers, metadata = self._connected(config).read(reads), online_features_response.metadata
        for (view, features), found, order in zip(grouped_refs, answers, orders, strict=True):
            prefix = f"{view.projection.name_to_use()}__" if full_feature_names else ""
            metadata.feature_names.val.extend(prefix + feature for feature in features)
            if include_feature_view_version_metadata:
                _add_version(metadata.feature_view_metadata, view)
            add_vectors(online_features_response, view, features, found.take(order))

    # Converting the rows takes longer than the call, so that too is kept off the event loop.
    async def online_write_batch_async(self, *given: Any, **named: Any) -> None:
        await asyncio.to_thread(self.online_write_batch, *given, **named)

    async def online_read_async(self, *given: Any, **named: Any) -> list[Found]:
        return await asyncio.to_thread(self.online_read, *given, **named)

    async def _read_features_per_fv_async(self, *given: Any, **named: Any) -> None:
        await asyncio.to_thread(self._read_features_per_fv, *given, **named)

    def _is_versioned_read_supported(self) -> bool:
        return True

    async def close(self) -> None:
        tables, self._tables = self._tables, None
        if tables:
            await asyncio.to_thread(tables.client.close)

    def _connected(self, config: RepoConfig) -> ViewTables:
        if self._tables is None:
            ours = config.online_store
            client = connect(ours.address, container=ours.container, timeout=ours.timeout)
            self._tables = ViewTables(client, ours.shards, ours.key_ttl_seconds)
        return self._tables


def _prefix(config: RepoConfig) -> str:
    return f"feast:{config.project}:"


def _table_name(config: RepoConfig, view: FeatureView) -> str:
    """A later version of a view ends as in a reference to it, such as @v2."""
    versioned = compute_versioned_name(view, config.registry.enable_online_feature_view_versioning)
    suffix: str = versioned.removeprefix(view.name).replace("_", "@")
    return f"{_prefix(config)}{view.name}{suffix}"


def _features(view: FeatureView) -> list[str]:
    return [feature.name for feature in view.features]


def _keys(config: RepoConfig, entities: Sequence[EntityKey]) -> list[bytes]:
    version = config.entity_key_serialization_version
    return [serialize_entity_key(entity, version) for entity in entities]


def _order(places: Sequence[Sequence[int]], count: int) -> Any:
    """For each row of a request, the number of its entity. `places` has each entity's rows."""
    order = np.empty(count, np.intp)
    for number, rows in enumerate(places):
        for row in rows:
            order[row] = number
    return order


def _add_version(versions: Any, view: FeatureView) -> None:
    name = view.projection.name_alias or view.projection.name
    if all(each.name != name for each in versions):
        versions.add(name=name, version=getattr(view, "current_version_number", None) or 0)
