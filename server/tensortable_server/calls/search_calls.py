"""The handler of TopK. A search runs in short steps, and holds no lock or thread between them."""

from __future__ import annotations

import asyncio
import os
import traceback
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tensortable_core.kernels.sweeps import Results, Sweep, sweeps_of, working_bytes
from tensortable_core.limits import MIB
from tensortable_core.proto.rows_pb2 import TopKRequest, TopKResponse
from tensortable_core.spec import ROW_KINDS
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.searches import ranking_to_packet, search_from_packet
from tensortable_server import work
from tensortable_server.calls.routes import unary
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.resource import Resource

T = TypeVar("T")

# This leaves most of the pool's threads to other calls. More would also contend for the GIL.
_MAX_THREADS = 8
# Less work than this does not repay another sweep.
_SWEEP_COST = 16 * MIB
# What checking or ranking one query's key or result costs, in bytes of copying.
_PAIR_COST = 256
_MAX_LOCK_WAIT_SECONDS = 0.02


class SearchCalls:
    """Runs searches, which all take turns on a few threads."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._thread_count = min(_usable_cores(), _MAX_THREADS)
        self._threads = asyncio.Semaphore(self._thread_count)
        self.routes = [unary(methods.TOP_K, self.top_k)]

    async def top_k(self, request: Packet[TopKRequest]) -> Packet[TopKResponse]:
        try:
            return await self._search(request)
        except asyncio.CancelledError as error:
            # Its frames would keep the contents, which may have been deleted, and are uncounted.
            traceback.clear_frames(error.__traceback__)
            raise

    async def _search(self, request: Packet[TopKRequest]) -> Packet[TopKResponse]:
        with self._catalog.using(request.head.resource, *ROW_KINDS) as resource:
            check = partial(search_from_packet, resource.spec, request)
            search = await self._run(request.array_bytes, check)
            contents = resource.rows()
            cost = search.group_cost(contents.end)
            count = min(1 + cost // _SWEEP_COST, self._thread_count)
            # If all the rows tie, each is ranked for each query.
            pairs = len(search.queries) * (contents.end + 1) + len(search.excluded)
            cost = cost * len(search.groups()) + pairs * _PAIR_COST
            if not resource.budget.is_roomy(working_bytes(search, contents, count)):
                count = 1
            nbytes = working_bytes(search, contents, count)
            # The share keeps these contents counted, even if an assign replaces them meanwhile.
            with resource.memory.share(), resource.budget.transit(nbytes, is_essential=True):
                results = Results(search)
                for first in search.groups():
                    begin = partial(sweeps_of, search, contents, first, count)
                    sweeps = await self._run(cost, begin)
                    await self._finish_all(resource, sweeps, cost)
                    await self._run(cost, partial(results.add, sweeps))
                resource.check_usable()
                return ranking_to_packet(await self._run(cost, results.ranking))

    async def _run(self, cost: int, job: Callable[[], T]) -> T:
        if cost <= work.INLINE_COST:
            return job()
        async with self._threads:
            return await work.in_thread(job)

    async def _finish_all(self, resource: Resource, sweeps: list[Sweep], cost: int) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for sweep in sweeps:
                    tasks.create_task(self._finish(resource, sweep, cost))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _finish(self, resource: Resource, sweep: Sweep, cost: int) -> None:
        while not sweep.is_done:
            if sweep.must_rank:
                await self._run(cost, sweep.rank)
            elif cost <= work.INLINE_COST:
                await resource.scan(cost, sweep.step)
            else:
                await self._step_in_thread(resource, sweep, cost)

    async def _step_in_thread(self, resource: Resource, sweep: Sweep, cost: int) -> None:
        """Its turn comes before the lock, or writes would wait for every search in the queue."""
        failures: list[Exception] = []

        def step() -> None:
            # The timeout lets a step that has begun finish, but would take the place of its error.
            try:
                sweep.step()
            except Exception as error:
                failures.append(error)

        try:
            async with self._threads, asyncio.timeout(_MAX_LOCK_WAIT_SECONDS):
                await resource.scan(cost, step)
        except TimeoutError:
            # A long write has the resource, so searches of others get the turn until it is over.
            await resource.scan(0, lambda: None)
        if failures:
            raise failures.pop()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
