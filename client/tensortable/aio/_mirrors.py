"""The mirrors. Their reads are awaited too, as one may have to wait for the disk."""

from __future__ import annotations

from tensortable._mirrors import embedding, mirror, table
from tensortable.aio._bridge import awaitable, iterable
from tensortable.aio._named import Named


class Mirror(Named):
    _blocking: mirror.Mirror

    size = awaitable(mirror.Mirror.size)
    info = awaitable(mirror.Mirror.info)
    refresh = awaitable(mirror.Mirror.refresh)
    close = awaitable(mirror.Mirror.close)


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
