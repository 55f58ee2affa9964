"""The Instants service, which begins the scans of several resources with no write in between."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from dataclasses import dataclass, field

from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.writes import Configure
from tensortable_core.limits import MAX_BATCH_STEPS, MAX_WRITER_BYTES
from tensortable_core.proto.instants_pb2 import InstantRequest, InstantResponse, TakenSteps
from tensortable_core.proto.resource_pb2 import Done, Origin
from tensortable_core.proto.training_pb2 import Progress
from tensortable_core.sharding import uid_tag
from tensortable_core.spec import ROW_KINDS, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.settings import progress_from_message
from tensortable_server import work
from tensortable_server.calls.routes import Call, Route, unary
from tensortable_server.calls.step_gate import (
    StepGate,
    counted_receipt,
    instant_ended,
    wait_for_retries,
)
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.catalog.refusals import check_count
from tensortable_server.receipts import Receipt
from tensortable_server.resources import writer
from tensortable_server.resources.resource import Resource
from tensortable_server.resources.scanning import scanning

# Proxies commonly break a stream that is silent for a minute.
_KEEPALIVE_SECONDS = 20.0


@dataclass(eq=False)
class _Begun:
    """A scan that no call has taken yet, and what ends it."""

    resource: Resource
    spec: Spec
    with_state: bool
    scan: Scan
    ending: AsyncExitStack


@dataclass(eq=False)
class _Instant:
    left: list[_Begun] = field(default_factory=list)
    all_taken: asyncio.Event = field(default_factory=asyncio.Event)


class InstantCalls:
    """Keeps the scans of each open instant, until Scan or Copy takes them."""

    def __init__(self, catalog: Catalog, gate: StepGate) -> None:
        self._catalog, self._gate = catalog, gate
        self._open: dict[bytes, _Instant] = {}
        self.routes = [
            Route(methods.OPEN_INSTANT, self.open, streams_responses=True, may_pause=True),
            unary(methods.PAUSE_STEPS, self.pause),
            unary(methods.COUNT_STEPS, self.count_steps),
            unary(methods.RAISE_STEPS, self.raise_steps),
        ]

    async def pause(self, request: Packet[InstantRequest]) -> Packet[TakenSteps]:
        with ExitStack() as holds:
            resources = set(self._resources(request.head, holds))
            return Packet(self._gate.pause(request.head.id, resources))

    async def count_steps(self, request: Packet[InstantRequest]) -> Packet[InstantResponse]:
        head, response = request.head, InstantResponse()
        async with AsyncExitStack() as stack:
            resources = self._resources(head, stack.enter_context(ExitStack()))
            if head.HasField("after"):
                caught_up = self._gate.caught_up(
                    head.id, head.after, _tags(head, resources), ends=False
                )
                await stack.enter_async_context(caught_up)
            elif head.HasField("awaited"):
                tags = _tags(head, resources)
                response.has_missed_a_step = await self._gate.has_missed(head.awaited, tags)
            else:
                response.taken.CopyFrom(self._gate.taken_by(set(resources)))
            response.origins.extend(Origin(steps=each.progress.steps) for each in resources)
            return Packet(response)

    async def raise_steps(self, request: Packet[InstantRequest]) -> Packet[Done]:
        head = request.head
        if len(head.steps) != len(head.resources):
            raise malformed("RaiseSteps needs a count of steps for each resource")
        with ExitStack() as holds:
            resources = self._resources(head, holds)
            async with self._gate.caught_up(head.id, TakenSteps(), {}) as missed:
                for resource, steps in zip(resources, head.steps, strict=True):
                    if steps > resource.progress.steps:
                        receipts = [counted_receipt(*each) for each in missed.get(resource, ())]
                        await work.uncancellable(_raise_steps(resource, steps, receipts))
        return Packet(Done())

    async def open(self, call: Call, request: Packet[InstantRequest]) -> Packet[InstantResponse]:
        head, instant = request.head, _Instant()
        left = instant.left
        with ExitStack() as holds:
            resources = self._resources(head, holds)
            try:
                await self._begin(head, resources, left)
                now = time.time_ns()
                origins = [Origin(steps=each.scan.progress.steps, time=now) for each in left]
                self._open[head.id] = instant
                while left:
                    await call.send(Packet(InstantResponse(origins=origins)))
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(instant.all_taken.wait(), _KEEPALIVE_SECONDS)
            finally:
                # A second attempt under the same id may have taken its place.
                if self._open.get(head.id) is instant:
                    del self._open[head.id]
                while left:
                    await left.pop().ending.aclose()
        return Packet(InstantResponse())

    def _resources(self, head: InstantRequest, holds: ExitStack) -> list[Resource]:
        if not 0 < len(head.id) <= MAX_WRITER_BYTES:
            raise malformed(f"an instant's id must have 1 to {MAX_WRITER_BYTES} bytes")
        check_count(len(head.resources), MAX_BATCH_STEPS, "resources or shards in a call")
        resources = []
        for ref in head.resources:
            with self._catalog.using(ref, *ROW_KINDS) as resource:
                resource.spec.check_mutable()
                resources.append(holds.enter_context(resource.held()))
        return resources

    async def _begin(
        self, head: InstantRequest, resources: list[Resource], begun: list[_Begun]
    ) -> None:
        """Adds a scan of each resource to `begun`, while it holds all their write locks."""
        tags = _tags(head, resources)
        async with AsyncExitStack() as locks:
            if head.HasField("after"):
                await locks.enter_async_context(self._gate.caught_up(head.id, head.after, tags))
            else:
                await wait_for_retries(tags)
            # Writers take the locks in the same order.
            for resource in sorted(set(resources), key=lambda resource: resource.uid):
                await locks.enter_async_context(resource.write_lock)
            for resource in resources:
                spec, ending = resource.spec, AsyncExitStack()
                scan = await ending.enter_async_context(
                    scanning(resource, spec, at_one_instant=True, with_state=head.with_state)
                )
                begun.append(_Begun(resource, spec, head.with_state, scan, ending))

    def scanning(
        self, resource: Resource, instant: bytes, *, at_one_instant: bool, with_state: bool
    ) -> AbstractAsyncContextManager[Scan]:
        """The resource's scan from the instant with this id or, with none, a new scan."""
        if not instant:
            return scanning(
                resource, resource.spec, at_one_instant=at_one_instant, with_state=with_state
            )
        return self._taken(resource, instant, with_state)

    @contextlib.asynccontextmanager
    async def _taken(self, resource: Resource, id_: bytes, with_state: bool) -> AsyncIterator[Scan]:
        left = (instant := self._open.get(id_) or _Instant()).left
        wanted = (resource, resource.spec, with_state)
        found = next((it for it in left if (it.resource, it.spec, it.with_state) == wanted), None)
        if found is None:
            raise instant_ended()
        left.remove(found)
        if not left:
            instant.all_taken.set()
        async with found.ending:
            yield found.scan


def _tags(head: InstantRequest, resources: list[Resource]) -> dict[Resource, int]:
    """The number by which batches name each resource."""
    return {
        resource: uid_tag(ref.shard.uid or resource.uid) ^ ref.shard.generation
        for resource, ref in zip(resources, head.resources, strict=True)
    }


async def _raise_steps(resource: Resource, steps: int, receipts: list[Receipt]) -> None:
    checked = progress_from_message(Progress(steps=steps))
    async with writer.turn(resource):
        if (settings := resource.progress.settings).optimizer:
            new: list[Receipt | None] = [it for it in receipts if not resource.receipts.has(it)]
            for receipt in new or [None]:
                change = Configure(resource.spec, settings, steps=checked.steps)
                await writer.write_in_turn(resource, change, receipt)
