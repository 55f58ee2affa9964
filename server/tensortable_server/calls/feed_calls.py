"""The Feeds service, which gives the changes of a table or an embedding after a cursor."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from time import monotonic

from tensortable_core import limits
from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
    UnavailableError,
)
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse
from tensortable_core.spec import ROW_KINDS
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.reads import check_readable
from tensortable_core.wire.specs import spec_to_message
from tensortable_server.calls.routes import Call, Route
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources import following
from tensortable_server.resources.feed import Feed
from tensortable_server.resources.resource import Resource

_HEARTBEAT_SECONDS = 1.0
_MAX_WAIT_SECONDS = 10.0


class FeedCalls:
    """Serves readers of feeds. A call holds its resource only while it makes a response."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._waiting: Counter[Feed] = Counter()
        # The tasks of the streams whose clients have yet to take a response.
        self._sending: set[asyncio.Task[object]] = set()
        self._streams = 0
        self._is_draining = False
        self.routes = [
            Route(
                methods.CHANGES,
                self.stream,
                streams_responses=True,
                may_pause=True,
                is_follower=True,
            ),
            Route(methods.NEXT_CHANGES, self.next_changes, is_follower=True),
        ]

    def drain(self) -> bool:
        """Ends the waits and the streams, and says whether there were any streams."""
        self._is_draining = True
        for feed in self._waiting:
            feed.wake()
        for task in self._sending:
            task.cancel()
        return self._streams > 0

    async def next_changes(self, call: Call, request: Packet[ChangesRequest]) -> Pieces:
        head = request.head
        if not 0 <= head.wait_seconds <= _MAX_WAIT_SECONDS:
            raise InvalidArgumentError(
                f"wait_seconds must be from 0 to {_MAX_WAIT_SECONDS:g}; got {head.wait_seconds}",
                Reason.BAD_VALUE,
            )
        response, pieces = await self._next(call, head, head.follow * head.wait_seconds)
        return [response.SerializeToString(), *pieces]

    async def stream(self, call: Call, request: Packet[ChangesRequest]) -> Pieces:
        self._streams += 1
        try:
            return await self._stream(call, deepcopy(request.head))
        finally:
            self._streams -= 1

    async def _stream(self, call: Call, head: ChangesRequest) -> Pieces:
        end, wait = 0, None
        while not self._is_draining:
            started = monotonic()
            response, pieces = await self._next(call, head, wait or 0)
            pieces.insert(0, response.SerializeToString())
            cursor, is_caught_up = response.cursor, response.cursor == response.latest
            end = response.latest.position if wait is None or response.reset else end
            has_all = cursor.position >= end and not cursor.HasField("download")
            if head.latest_only or (has_all and not head.follow):
                return pieces
            if self._is_draining:
                break
            with self._cancelled_by_drain():
                await call.send(pieces)
            del pieces
            head.cursor.CopyFrom(cursor)
            wait = head.follow * _HEARTBEAT_SECONDS
            pause = started + limits.FEED_PACE_SECONDS - monotonic()
            await asyncio.sleep(pause if is_caught_up else 0)
            await call.check_again()
        raise UnavailableError("the server is stopping", Reason.UNREACHABLE)

    @contextlib.contextmanager
    def _cancelled_by_drain(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._sending.add(task)
        try:
            yield
        finally:
            self._sending.discard(task)

    async def _next(
        self, call: Call, head: ChangesRequest, wait: float
    ) -> tuple[ChangesResponse, Pieces]:
        """The next response, once there is something to send or the wait is over."""
        started = monotonic()
        while True:
            with self._catalog.using(head.resource, *ROW_KINDS) as resource:
                await self._prepare(resource, head, is_urgent=not wait)
                waited, latest = monotonic() - started, following.latest(resource, head.resource)
                if head.latest_only:
                    spec = spec_to_message(resource.rows().spec)
                    return ChangesResponse(latest=latest, spec=spec), []
                if head.cursor != latest or waited >= wait or self._is_draining:
                    response, pieces = await following.read(resource, head)
                    response.waited_seconds = waited
                    resource.feed.resets += response.reset and head.HasField("cursor")
                    return response, pieces
                feed, seconds = resource.feed, wait - waited
                if resource.progress.settings.ttl is not None:
                    seconds = min(seconds, following.SWEEP_SECONDS)
                # The name may have moved while this call waited for the resource.
                if self._catalog.resolve(head.resource) is not resource:
                    continue
            await self._wait(feed, seconds)
            await call.check_again()

    async def _prepare(self, resource: Resource, head: ChangesRequest, *, is_urgent: bool) -> None:
        check_readable(resource.spec.fields, head.accepts_packed)
        await following.follow(resource, self._catalog.store.rings)
        try:
            await following.sweep(resource, is_urgent=is_urgent)
        except (ResourceExhaustedError, UnavailableError):
            # A disk that takes no writes stops a reader only when it would seem to be caught up.
            if head.cursor == following.latest(resource, head.resource):
                raise

    async def _wait(self, feed: Feed, seconds: float) -> None:
        self._waiting[feed] += 1
        try:
            await feed.wait(seconds)
        finally:
            self._waiting[feed] -= 1
            if not self._waiting[feed]:
                del self._waiting[feed]
