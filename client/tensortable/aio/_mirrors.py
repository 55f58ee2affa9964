"""The mirrors. Their reads are awaited too, as one may have to wait for the disk."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensortable._mirrors import embedding, mirror, table
from tensortable._transport.background import Work
from tensortable.aio._bridge import T, awaitable, in_thread, iterable
from tensortable.aio._named import Named


class Mirror(Named):
    """The awaitable methods that both kinds of mirror have."""

    _blocking: mirror.Mirror

    size = awaitable(mirror.Mirror.size)
    info = awaitable(mirror.Mirror.info)
    close = awaitable(mirror.Mirror.close)

    async def refresh(self, *, timeout: float | None = None) -> bool:
        return await super()._call(lambda: self._blocking.refresh(timeout=timeout), timeout)

    async def _call(self, job: Callable[[], T], timeout: float | None) -> T:
        session = self._blocking._session
        if self._blocking._is_mapped:
            return await in_thread(session, job, math.inf, Work.MIRROR_READ)
        return await in_thread(session, job, timeout, Work.MIRROR_OPENING)


class TableMirror(Mirror):
    """As `tt.TableMirror`."""

    find = awaitable(table.TableMirror.find)
    find_with_mask = awaitable(table.TableMirror.find_with_mask)
    contains = awaitable(table.TableMirror.contains)
    pool = awaitable(table.TableMirror.pool)
    export = awaitable(table.TableMirror.export)
    scan = iterable(table.TableMirror.scan)


class EmbeddingMirror(Mirror):
    """As `tt.EmbeddingMirror`."""

    lookup = awaitable(embedding.EmbeddingMirror.lookup)
    pool = awaitable(embedding.EmbeddingMirror.pool)
    export = awaitable(embedding.EmbeddingMirror.export)
