"""The handles and the mirrors."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self, cast

import numpy as np

from tensortable._handles import embedding, handle, table, tensor_map
from tensortable._mirrors import mirror
from tensortable._operations.reads import ReadStep
from tensortable._progress import ProgressOption
from tensortable._transport.background import Work
from tensortable.aio import _reads
from tensortable.aio._bridge import (
    Awaited,
    T,
    Wrapper,
    another,
    awaitable,
    in_thread,
    iterable,
    read,
    unwrapped,
)
from tensortable.aio._changes import followed
from tensortable_core.errors import TensorTableError
from tensortable_core.wire.reads import ReadOperation

# A mirror reads this many keys in less time than a hand-off to a thread takes.
_MAX_KEYS_IN_PLACE = 1024


class Named(Wrapper[Any]):
    """The name, container and `async with` of a handle or a mirror."""

    _blocking: handle.Handle | mirror.Mirror
    close: Callable[..., Awaited[None]]

    @property
    def name(self) -> str | None:
        return self._blocking.name

    @property
    def container(self) -> str:
        return self._blocking.container

    def __bool__(self) -> bool:
        return True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class HasRows(Wrapper[Any]):
    """The dtype and shape of a table, an embedding or a mirror, which need no call."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return cast("np.dtype[Any]", self._blocking.dtype)

    @property
    def shape(self) -> tuple[int | None, ...]:
        return cast("tuple[int | None, ...]", self._blocking.shape)


def _would_block(what: str, instead: str) -> TypeError:
    return TypeError(f"{what} would block the event loop; use `await {instead}`")


class Mirror(Named, HasRows):
    """What both kinds of mirror have. Reads are awaited too, as a large one takes a thread."""

    _blocking: mirror.Mirror

    size = awaitable(mirror.Mirror.size)
    info = awaitable(mirror.Mirror.info)
    close = awaitable(mirror.Mirror.close)

    @property
    def lag(self) -> float:
        return self._blocking.lag

    @property
    def error(self) -> TensorTableError | None:
        return self._blocking.error

    async def sync(self, *, timeout: float | None = None) -> None:
        await super()._call(lambda: self._blocking.sync(timeout=timeout), timeout)

    def __len__(self) -> int:
        if not self._blocking._source.knows_size:
            raise _would_block("len() of a live mirror that is not open", "mirror.size()")
        return self._blocking.size()

    async def refresh(
        self, *, progress: ProgressOption = None, timeout: float | None = None
    ) -> bool:
        refresh = partial(self._blocking.refresh, progress=progress, timeout=timeout)
        return await super()._call(refresh, timeout)

    async def _read(
        self,
        operation: ReadOperation,
        options: tuple[Any, ...],
        arrays: tuple[Any, ...],
        out: Any,
        timeout: float | None,
    ) -> Any:
        job = partial(self._blocking._read, operation, options, arrays, out, timeout)
        if self._blocking._is_mapped and _reads.key_count(arrays[0]) <= _MAX_KEYS_IN_PLACE:
            return job()
        return await self._call(job, timeout)

    async def _call(self, job: Callable[[], T], timeout: float | None) -> T:
        session = self._blocking._session
        if self._blocking._is_mapped:
            return await in_thread(session, job, math.inf, Work.MIRROR_READ)
        return await in_thread(session, job, timeout, Work.MIRROR_OPENING)


class TableMirror(Mirror):
    """As `tt.TableMirror`."""

    find = read(mirror.TableMirror.find)
    find_with_mask = read(mirror.TableMirror.find_with_mask)
    find_arrow = read(mirror.TableMirror.find_arrow)
    contains = read(mirror.TableMirror.contains)
    pool = read(mirror.TableMirror.pool)
    top_k = awaitable(mirror.TableMirror.top_k)
    export = awaitable(mirror.TableMirror.export)
    export_arrow = awaitable(mirror.TableMirror.export_arrow)
    scan = iterable(mirror.TableMirror.scan)
    head = awaitable(mirror.TableMirror.head)

    def __contains__(self, key: object) -> bool:
        if not self._blocking._is_mapped:
            raise _would_block("`in` on a mirror that is not open", "mirror.contains(key)")
        return key in cast("mirror.TableMirror", self._blocking)


class EmbeddingMirror(Mirror):
    """As `tt.EmbeddingMirror`."""

    lookup = read(mirror.EmbeddingMirror.lookup)
    pool = read(mirror.EmbeddingMirror.pool)
    top_k = awaitable(mirror.EmbeddingMirror.top_k)
    export = awaitable(mirror.EmbeddingMirror.export)
    head = awaitable(mirror.EmbeddingMirror.head)


class Handle(Named):
    """As `tt.Handle`."""

    _blocking: handle.Handle

    size = awaitable(handle.Handle.size)
    info = awaitable(handle.Handle.info)
    close = awaitable(handle.Handle.close)
    delete = awaitable(handle.Handle.delete)
    pin = another(handle.Handle.pin)

    def __len__(self) -> NoReturn:
        raise _would_block("len()", "handle.size()")

    async def _read(
        self,
        operation: ReadOperation,
        options: tuple[Any, ...],
        arrays: tuple[Any, ...],
        out: Any,
        timeout: float | None,
    ) -> Any:
        blocking = self._blocking
        steps = (ReadStep(blocking._target, operation, options, arrays, out),)
        context = blocking._begin(timeout)
        return (await _reads.run(blocking._session, context, steps, is_batch=False))[0]


class Table(Handle, HasRows):
    """As `tt.Table`. Use `async for` on `scan`."""

    find = read(table.Table.find)
    find_with_mask = read(table.Table.find_with_mask)
    find_arrow = read(table.Table.find_arrow)
    contains = read(table.Table.contains)
    pool = read(table.Table.pool)
    top_k = awaitable(table.Table.top_k)
    initialize = awaitable(table.Table.initialize)
    initialize_from_file = awaitable(table.Table.initialize_from_file)
    insert = awaitable(table.Table.insert)
    update = awaitable(table.Table.update)
    add_fields = awaitable(table.Table.add_fields)
    remove = awaitable(table.Table.remove)
    assign = awaitable(table.Table.assign)
    add = awaitable(table.Table.add)
    apply_gradients = awaitable(table.Table.apply_gradients)
    configure = awaitable(table.Table.configure)
    copy = another(table.Table.copy)
    changes = followed(table.Table.changes)
    save = awaitable(table.Table.save)
    restore = awaitable(table.Table.restore)
    export = awaitable(table.Table.export)
    export_arrow = awaitable(table.Table.export_arrow)
    scan = iterable(table.Table.scan)
    head = awaitable(table.Table.head)
    mirror = awaitable(table.Table.mirror, TableMirror)

    def __contains__(self, key: object) -> NoReturn:
        raise _would_block("`in`", "table.contains(key)")


class Embedding(Handle, HasRows):
    """As `tt.Embedding`."""

    lookup = read(embedding.Embedding.lookup)
    pool = read(embedding.Embedding.pool)
    top_k = awaitable(embedding.Embedding.top_k)
    update = awaitable(embedding.Embedding.update)
    add = awaitable(embedding.Embedding.add)
    apply_gradients = awaitable(embedding.Embedding.apply_gradients)
    configure = awaitable(embedding.Embedding.configure)
    copy = another(embedding.Embedding.copy)
    changes = followed(embedding.Embedding.changes)
    save = awaitable(embedding.Embedding.save)
    restore = awaitable(embedding.Embedding.restore)
    export = awaitable(embedding.Embedding.export)
    head = awaitable(embedding.Embedding.head)
    mirror = awaitable(embedding.Embedding.mirror, EmbeddingMirror)


class TensorMap(Handle):
    """As `tt.TensorMap`."""

    _blocking: tensor_map.TensorMap

    insert = awaitable(tensor_map.TensorMap.insert)
    lookup = awaitable(tensor_map.TensorMap.lookup)
    erase = awaitable(tensor_map.TensorMap.erase)
    insert_many = awaitable(tensor_map.TensorMap.insert_many)
    lookup_many = awaitable(tensor_map.TensorMap.lookup_many)
    erase_many = awaitable(tensor_map.TensorMap.erase_many)
    has_key = awaitable(tensor_map.TensorMap.has_key)
    keys = awaitable(tensor_map.TensorMap.keys)
    items = awaitable(tensor_map.TensorMap.items)
    stack_keys = awaitable(tensor_map.TensorMap.stack_keys)
    encode = awaitable(tensor_map.TensorMap.encode)
    copy = another(tensor_map.TensorMap.copy)
    zeros_like = another(tensor_map.TensorMap.zeros_like)
    head = awaitable(tensor_map.TensorMap.head)
    configure = awaitable(tensor_map.TensorMap.configure)
    save = awaitable(tensor_map.TensorMap.save)

    def __contains__(self, key: object) -> NoReturn:
        raise _would_block("`in`", "map.has_key(key)")

    async def add(self, other: TensorMap, *, timeout: float | None = None) -> TensorMap:
        theirs = unwrapped(other)
        return TensorMap(
            await self._call(lambda: self._blocking.add(theirs, timeout=timeout), timeout)
        )
