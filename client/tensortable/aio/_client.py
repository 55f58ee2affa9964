"""The client, and its batches."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, Self, TypeVarTuple

from tensortable import _client, _parallel_load
from tensortable._arguments import Keep
from tensortable._batch import Result, Steps, WithArray, WithPair
from tensortable._operations.reads import ReadStep
from tensortable._operations.target import Target
from tensortable._transport.deadlines import Cancellation
from tensortable._values import QuantizationName
from tensortable.aio import _reads
from tensortable.aio._bridge import Awaited, P, T, Wrapper, awaitable, in_thread, unwrapped
from tensortable.aio._handles import (
    Embedding,
    EmbeddingMirror,
    Handle,
    Table,
    TableMirror,
    TensorMap,
)
from tensortable.aio._releases import Release
from tensortable_core.errors import NotFoundError
from tensortable_core.initializers import Initializer

Handles = TypeVarTuple("Handles")


class Batch(
    Steps[
        Table,
        Embedding,
        "Batch[WithArray, WithArray, Any]",
        "Batch[WithPair, Any, WithPair]",
        "Batch[Any, Any, Any]",
    ],
    Generic[Result, WithArray, WithPair],
):
    """As `tt.Batch`. Its steps make no call, so only `run` is awaited."""

    async def run(self, *, timeout: float | None = None) -> list[Result]:
        """The result of each step, in order."""
        steps = [step for step in self._steps if isinstance(step, ReadStep)]
        if len(steps) < len(self._steps):
            return await in_thread(self._session, lambda: self._run(timeout), timeout)
        return await _reads.run(self._session, self._session.begin(timeout), steps, is_batch=True)

    def submit(self, *, timeout: float | None = None) -> asyncio.Future[list[Result]]:
        """Starts it now, and gives a future to await later. Cancelling that ends the call."""
        context, cancellation = self._session.begin(timeout), Cancellation()
        cancellation.adopt(context.deadline)
        future = asyncio.wrap_future(self._submit(context))
        future.add_done_callback(lambda done: cancellation.cancel() if done.cancelled() else None)
        return future

    def _target_of(self, handle: object, kinds: tuple[type[Any], ...]) -> Target:
        return super()._target_of(unwrapped(handle), kinds)

    def __repr__(self) -> str:
        return f"<aio.{super().__repr__()[1:]}"


class ParallelLoad(Wrapper[_parallel_load.ParallelLoad]):
    """As `tt.ParallelLoad`."""

    write = awaitable(_parallel_load.ParallelLoad.write)
    commit = awaitable(_parallel_load.ParallelLoad.commit, Table)
    abort = awaitable(_parallel_load.ParallelLoad.abort)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.abort()


def _opening(
    method: Callable[Concatenate[Any, P], Awaited[T]],
) -> Callable[Concatenate[Any, P], Awaited[T]]:
    """Leaves the frames of the hand-off to a thread out of a mistyped name's traceback."""

    @functools.wraps(method)
    async def call(self: Any, /, *given: P.args, **named: P.kwargs) -> T:
        try:
            return await method(self, *given, **named)
        except NotFoundError as error:
            raise error.with_traceback(None) from None

    return call


class Client(Wrapper[_client.Client]):
    """As `tt.Client`. It belongs to no event loop, and runs up to 32 calls at once."""

    create_table = awaitable(_client.Client.create_table, Table)
    create_embedding = awaitable(_client.Client.create_embedding, Embedding)
    create_map = awaitable(_client.Client.create_map, TensorMap)
    decode_map = awaitable(_client.Client.decode_map, TensorMap)
    load_table = awaitable(_client.Client.load_table, Table)
    load_embedding = awaitable(_client.Client.load_embedding, Embedding)
    load_map = awaitable(_client.Client.load_map, TensorMap)
    open_load = awaitable(_client.Client.open_load, ParallelLoad)
    open_table = _opening(awaitable(_client.Client.open_table, Table))
    open_embedding = _opening(awaitable(_client.Client.open_embedding, Embedding))
    open_map = _opening(awaitable(_client.Client.open_map, TensorMap))
    mirror_table = awaitable(_client.Client.mirror_table, TableMirror)
    mirror_embedding = awaitable(_client.Client.mirror_embedding, EmbeddingMirror)
    follow = awaitable(_client.Client.follow, Release)
    list_resources = awaitable(_client.Client.list_resources)
    list_all = awaitable(_client.Client.list_all)
    list_containers = awaitable(_client.Client.list_containers)
    transports = awaitable(_client.Client.transports)
    reset = awaitable(_client.Client.reset)

    async def pin(self, *handles: *Handles, timeout: float | None = None) -> tuple[*Handles]:
        return await self._for_each(self._blocking.pin, handles, timeout)

    async def copy(
        self,
        *handles: *Handles,
        container: str | None = None,
        mutable: bool = False,
        initializer: Initializer | Keep | None = Keep.KEEP,
        quantize: QuantizationName | None = None,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> tuple[*Handles]:
        copy = functools.partial(
            self._blocking.copy,
            container=container,
            mutable=mutable,
            initializer=initializer,
            quantize=quantize,
            shards=shards,
            replicas=replicas,
        )
        return await self._for_each(copy, handles, timeout)

    async def _for_each(
        self, call: Callable[..., Any], handles: tuple[Any, ...], timeout: float | None
    ) -> tuple[Any, ...]:
        """Runs a blocking call that takes handles, and gives a new handle for each."""
        made = await self._call(lambda: call(*map(unwrapped, handles), timeout=timeout), timeout)
        pairs = zip(handles, made, strict=True)
        return tuple(type(old)(new) if isinstance(old, Handle) else new for old, new in pairs)

    async def publish(
        self,
        names: Mapping[str, Handle],
        *,
        expect: Mapping[str, str | None] | None = None,
        replace: bool = False,
        timeout: float | None = None,
    ) -> None:
        links = unwrapped(names)
        await self._call(
            lambda: self._blocking.publish(links, expect=expect, replace=replace, timeout=timeout),
            timeout,
        )

    def batch(self) -> Batch:
        return Batch(self._blocking._session)

    def container(self, name: str) -> Client:
        return Client(self._blocking.container(name))

    async def close(self) -> None:
        # Not on the client's own threads, which may all be in the calls that this is to end.
        await asyncio.to_thread(self._blocking.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _giving_a_client(blocking: Callable[P, _client.Client]) -> Callable[P, Client]:
    @functools.wraps(blocking, assigned=("__doc__",))
    def connect(*given: P.args, **named: P.kwargs) -> Client:
        return Client(blocking(*given, **named))

    return connect


connect = _giving_a_client(_client.connect)
