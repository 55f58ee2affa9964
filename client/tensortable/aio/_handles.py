"""The handles."""

from __future__ import annotations

from tensortable._handles import embedding, handle, table, tensor_map
from tensortable.aio._bridge import another, awaitable, iterable, unwrapped
from tensortable.aio._mirrors import EmbeddingMirror, TableMirror
from tensortable.aio._named import Named


class Handle(Named):
    """As `tt.Handle`."""

    _blocking: handle.Handle

    size = awaitable(handle.Handle.size)
    info = awaitable(handle.Handle.info)
    close = awaitable(handle.Handle.close)
    delete = awaitable(handle.Handle.delete)
    pin = another(handle.Handle.pin)


class Table(Handle):
    """As `tt.Table`. Use `async for` on `scan`."""

    find = awaitable(table.Table.find)
    find_with_mask = awaitable(table.Table.find_with_mask)
    contains = awaitable(table.Table.contains)
    pool = awaitable(table.Table.pool)
    initialize = awaitable(table.Table.initialize)
    initialize_from_file = awaitable(table.Table.initialize_from_file)
    insert = awaitable(table.Table.insert)
    remove = awaitable(table.Table.remove)
    assign = awaitable(table.Table.assign)
    add = awaitable(table.Table.add)
    apply_gradients = awaitable(table.Table.apply_gradients)
    configure = awaitable(table.Table.configure)
    copy = another(table.Table.copy)
    save = awaitable(table.Table.save)
    export = awaitable(table.Table.export)
    scan = iterable(table.Table.scan)
    mirror = awaitable(table.Table.mirror, TableMirror)


class Embedding(Handle):
    """As `tt.Embedding`."""

    lookup = awaitable(embedding.Embedding.lookup)
    pool = awaitable(embedding.Embedding.pool)
    update = awaitable(embedding.Embedding.update)
    add = awaitable(embedding.Embedding.add)
    apply_gradients = awaitable(embedding.Embedding.apply_gradients)
    configure = awaitable(embedding.Embedding.configure)
    copy = another(embedding.Embedding.copy)
    save = awaitable(embedding.Embedding.save)
    export = awaitable(embedding.Embedding.export)
    mirror = awaitable(embedding.Embedding.mirror, EmbeddingMirror)


class TensorMap(Handle):
    """As `tt.TensorMap`."""

    _blocking: tensor_map.TensorMap

    insert = awaitable(tensor_map.TensorMap.insert)
    lookup = awaitable(tensor_map.TensorMap.lookup)
    erase = awaitable(tensor_map.TensorMap.erase)
    has_key = awaitable(tensor_map.TensorMap.has_key)
    keys = awaitable(tensor_map.TensorMap.keys)
    items = awaitable(tensor_map.TensorMap.items)
    stack_keys = awaitable(tensor_map.TensorMap.stack_keys)
    encode = awaitable(tensor_map.TensorMap.encode)
    copy = another(tensor_map.TensorMap.copy)
    zeros_like = another(tensor_map.TensorMap.zeros_like)

    async def add(self, other: TensorMap, *, timeout: float | None = None) -> TensorMap:
        theirs = unwrapped(other)
        return TensorMap(
            await self._call(lambda: self._blocking.add(theirs, timeout=timeout), timeout)
        )
