"""A release, whose members are this package's handles and mirrors."""

from __future__ import annotations

from typing import Any, Self

from tensortable import _releases
from tensortable._handles import embedding, table, tensor_map
from tensortable._mirrors import mirror
from tensortable.aio._bridge import Wrapper, awaitable
from tensortable.aio._handles import Embedding, EmbeddingMirror, Table, TableMirror, TensorMap
from tensortable_core.errors import TensorTableError

_WRAPPERS: dict[type, type[Wrapper[Any]]] = {
    table.Table: Table,
    embedding.Embedding: Embedding,
    tensor_map.TensorMap: TensorMap,
    mirror.TableMirror: TableMirror,
    mirror.EmbeddingMirror: EmbeddingMirror,
}


class Release(Wrapper[_releases.Release]):
    """As `tt.Release`. `current` yields to the loop only after a fork or an unpickling."""

    sync = awaitable(_releases.Release.sync)
    close = awaitable(_releases.Release.close)

    @property
    def names(self) -> tuple[str, ...]:
        return self._blocking.names

    @property
    def lag(self) -> float:
        return self._blocking.lag

    @property
    def error(self) -> TensorTableError | None:
        return self._blocking.error

    async def current(self, *, timeout: float | None = None) -> tuple[Any, ...]:
        blocking = self._blocking
        if blocking._is_watching:
            members = blocking.current()
        else:
            members = await self._call(lambda: blocking.current(timeout=timeout), timeout)
        return tuple(_WRAPPERS[type(member)](member) for member in members)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
