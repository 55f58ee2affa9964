"""One run of a server, from recovery to draining. It lives on the event loop."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from tensortable_core.wire.methods import LIST_CONTAINERS, TUNNEL_SERVICE
from tensortable_core.wire.options import server_options
from tensortable_server.access.callers import bind_write_ids
from tensortable_server.access.certificates import Certificates, TlsFiles
from tensortable_server.access.guard import Guard
from tensortable_server.access.keyring import Keyring
from tensortable_server.access.tickets import Tickets
from tensortable_server.calls.batch_calls import BatchCalls
from tensortable_server.calls.catalog_calls import CatalogCalls
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.download_calls import DownloadCalls
from tensortable_server.calls.feed_calls import FeedCalls
from tensortable_server.calls.fill_calls import FillCalls
from tensortable_server.calls.instant_calls import InstantCalls
from tensortable_server.calls.lease_calls import LeaseCalls
from tensortable_server.calls.load_calls import LoadCalls
from tensortable_server.calls.map_calls import MapCalls
from tensortable_server.calls.reads import ReadCalls
from tensortable_server.calls.routes import Interceptor, Route
from tensortable_server.calls.search_calls import SearchCalls
from tensortable_server.calls.step_gate import StepGate
from tensortable_server.calls.write_calls import WriteCalls
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.catalog.leases import Leases
from tensortable_server.catalog.store import Store
from tensortable_server.cluster.identity import check_is_alone
from tensortable_server.cluster.node import Node, routes_of_a_lone_server
from tensortable_server.cluster.options import Cluster
from tensortable_server.listeners import cannot_listen, is_taken, max_connections
from tensortable_server.memory import MemoryBudget
from tensortable_server.monitoring.calls import CallCounts
from tensortable_server.resources.snapshotting import snapshot_if_due
from tensortable_server.storage.directory import CLIENT_CERTIFICATES, TOKENS, Auth
from tensortable_server.transport.direct import DirectListener, DirectSettings
from tensortable_server.transport.dispatcher import Dispatcher
from tensortable_server.transport.plain import plain_handlers
from tensortable_server.transport.standard_services import Health, Reflection
from tensortable_server.transport.tunnel import Tunnel

if TYPE_CHECKING:
    from tensortable_server.monitoring.listener import MetricsListener

# This is within the ten seconds that Docker waits before it kills a container.
_DRAIN_SECONDS = 8.0
# How long the last answers get to leave, before the streams of feeds are cut off.
_FLUSH_SECONDS = 0.5
# A silent client is dropped after a lease's time, but never sooner than this.
_LEAST_STALL_SECONDS = 5.0


@dataclass(frozen=True)
class Settings:
    """The checked arguments of Server."""

    data_dir: Path | None
    memory_limit: int
    lease_seconds: float
    slow_call_seconds: float
    tls: TlsFiles | None
    tokens: Path | None
    metrics_address: str | None
    cluster: Cluster | None
    insecure: bool
    drop_auth: bool
    direct: DirectSettings | None
    feed_memory: int
    feed_disk: int | None

    @property
    def auth(self) -> Auth:
        files = {TOKENS: self.tokens, CLIENT_CERTIFICATES: self.tls and self.tls.client_ca}
        return Auth(frozenset(demand for demand, file in files.items() if file), self.drop_auth)


class Service:
    """Builds a server's parts, connects them, and starts and stops them in order."""

    @classmethod
    async def start(cls, address: str, settings: Settings) -> Service:
        """Starts a server, and returns once its stored resources are loaded."""
        if is_taken(address):
            raise cannot_listen(address, "it is in use")
        service = cls(address, settings)
        try:
            if settings.metrics_address:
                service._serve_metrics(settings.metrics_address)
            await service._recover(settings.direct)
        except BaseException:
            await service.stop()
            raise
        return service

    def __init__(self, address: str, settings: Settings) -> None:
        self.address = address
        self.metrics: MetricsListener | None = None
        self.direct: DirectListener | None = None
        # These may refuse their files, so they come before the data directory is made and locked.
        self._keyring = keyring = Keyring(settings.tokens) if settings.tokens else None
        self._certificates = Certificates(settings.tls) if settings.tls else None
        self._budget = MemoryBudget(settings.memory_limit)
        self._store = Store(
            settings.data_dir, settings.auth, settings.feed_memory, settings.feed_disk
        )
        self._data_dir, seconds = settings.data_dir, settings.lease_seconds
        self._node = node = settings.cluster and Node(
            settings.cluster,
            settings.tls,
            self._store,
            self._budget,
            seconds,
            insecure=settings.insecure,
            is_guarded=keyring is not None,
        )
        self.catalog = (
            node.catalog
            if node
            else Catalog(Leases(seconds), self._store, self._budget, is_guarded=keyring is not None)
        )
        self._deduplicator = Deduplicator()
        reads, gate = ReadCalls(self.catalog), StepGate()
        instants = InstantCalls(self.catalog, gate)
        self._feeds = FeedCalls(self.catalog)
        routes = [
            *reads.routes,
            *self._feeds.routes,
            *instants.routes,
            *WriteCalls(self.catalog, self._deduplicator, gate).routes,
            *BatchCalls(reads, self._deduplicator, gate).routes,
            *DownloadCalls(self.catalog, instants).routes,
            *FillCalls(self.catalog, self._deduplicator, instants).routes,
            *SearchCalls(self.catalog).routes,
        ]
        for calls in (CatalogCalls, LeaseCalls, LoadCalls, MapCalls):
            routes += calls(self.catalog, self._deduplicator).routes
        routes = node.routes(routes) if node else routes + routes_of_a_lone_server()
        guard = None if keyring is None else Guard(node.view if node else self.catalog.leases)
        routes = [_with_access_control(route, guard) for route in routes]
        self._counts = CallCounts([route.method.path for route in routes])
        counts = self._counts if settings.metrics_address else None
        stall_seconds = max(settings.lease_seconds, _LEAST_STALL_SECONDS)
        self._dispatcher = Dispatcher(
            routes, self._budget, counts, stall_seconds, settings.slow_call_seconds
        )
        self._tickets = Tickets()
        self._tunnel = Tunnel(self._dispatcher, keyring, self._tickets, is_a_node=node is not None)
        handlers = [self._tunnel.handler(), *plain_handlers(self._dispatcher, keyring)]
        # OpenTelemetry's instrumentation replaces the public name, with one that breaks streams.
        new_server = getattr(grpc.aio, "_server", grpc.aio).server
        self._grpc = new_server(handlers=handlers, options=server_options(max_connections()))
        self._is_listening = False
        services = {TUNNEL_SERVICE, *(route.method.service for route in routes)}
        self._health = Health(self._grpc, services)
        self._reflection = Reflection(self._grpc, services)

    def _serve_metrics(self, address: str) -> None:
        # These need the `server` extra.
        from tensortable_server.metrics import Metrics
        from tensortable_server.monitoring.listener import MetricsListener

        metrics = Metrics(
            self._counts,
            self.catalog,
            self._dispatcher,
            self._tunnel,
            self._health,
            self._keyring,
            self._certificates,
            self._node or None,
        )
        self.metrics = MetricsListener(address, metrics.read, lambda: self._health.is_serving)

    async def _recover(self, direct: DirectSettings | None) -> None:
        """Loads the stored resources. Each is readable once loaded, and writable once all are."""
        stored, receipts = await self._store.read_catalog(self._budget)
        for resource, names in stored:
            self.catalog.restore(resource, names)
        if self._node:
            await self._node.open(self._data_dir)
        else:
            check_is_alone(self._data_dir)
        await self._listen(direct)
        self._budget.is_enforced = False
        for resource, names in stored:
            await self._store.load(resource, names[0])
            if not (self._node and self._node.catalog.may_be_in_doubt(names[0])):
                receipts += resource.receipts.all()
        self._budget.is_enforced = True
        self._deduplicator.restore(receipts)
        for resource, _ in stored:
            if not resource.unusable:
                snapshot_if_due(resource)
        if self._node:
            await self._node.join(self.address)
        self._health.report(is_serving=True)

    async def _listen(self, direct: DirectSettings | None) -> None:
        if direct:
            self.direct = DirectListener(direct, self._tunnel, self._tickets, self._certificates)
            if is_taken(self.address):
                raise cannot_listen(
                    self.address, "the direct transport needs an address of its own"
                )
        try:
            if self._certificates:
                port = self._grpc.add_secure_port(self.address, self._certificates.credentials())
            else:
                port = self._grpc.add_insecure_port(self.address)
        except RuntimeError:
            raise cannot_listen(
                self.address, "it is in use, or not an address of this machine"
            ) from None
        if not self.address.startswith("unix:"):
            self.address = f"{self.address.rpartition(':')[0]}:{port}"
        await self._grpc.start()
        self._is_listening = True

    async def stop(self) -> None:
        """Lets the calls in progress finish, and closes every part, even after a failed start."""
        self._health.drain()
        if self._node:
            await self._node.leave()
        self._reflection.drain()
        self._tunnel.drain()
        followers = [self._cut_off_followers()] if self._feeds.drain() else []
        if not self._is_listening:
            # gRPC can only stop what has started. Any other server logs itself as it is freed, and
            # a handler that keeps the record then crashes the process.
            await self._grpc.start()
        direct = [self.direct.stop(_DRAIN_SECONDS)] if self.direct else []
        await asyncio.gather(self._grpc.stop(_DRAIN_SECONDS), *direct, *followers)
        # A write that has begun outlives its call, and the directory stays locked until it ends.
        await self._dispatcher.wait_until_idle()
        if self.metrics:
            await self.metrics.stop()
        if self._node:
            self._node.etcd_catalog.close()
        await self.catalog.close()

    async def _cut_off_followers(self) -> None:
        """Ends the drain early, as gRPC would wait for the readers of feeds that have paused."""
        await self._dispatcher.wait_until_idle()
        await asyncio.sleep(_FLUSH_SECONDS)
        await self._grpc.stop(None)


def _with_access_control(route: Route, guard: Guard | None) -> Route:
    """Puts the guard, if the server has tokens, and the binding of write ids before a handler."""
    requests: list[Interceptor] = [guard.check] if guard else []
    responses: list[Interceptor] = [guard.check] if guard and route.may_pause else []
    if route.method.is_write:
        requests.append(bind_write_ids)
    if guard and route.method is LIST_CONTAINERS:
        responses.append(guard.hide_containers)
    return replace(
        route,
        request_interceptors=(*requests, *route.request_interceptors),
        response_interceptors=(*route.response_interceptors, *responses),
    )
