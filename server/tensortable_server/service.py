"""One run of a server, from listening to draining. It lives on the event loop."""

from __future__ import annotations

import grpc

from tensortable_core.errors import Reason, UnavailableError
from tensortable_core.wire.options import SERVER_OPTIONS
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.catalog.leases import Leases
from tensortable_server.listeners import is_taken
from tensortable_server.rpc.catalog_calls import CatalogCalls
from tensortable_server.rpc.embedding_calls import EmbeddingCalls
from tensortable_server.rpc.lease_calls import LeaseCalls
from tensortable_server.rpc.map_calls import MapCalls
from tensortable_server.rpc.plain import plain_handlers
from tensortable_server.rpc.replies import Replies
from tensortable_server.rpc.row_calls import RowCalls
from tensortable_server.rpc.table_calls import TableCalls
from tensortable_server.rpc.tunnel import Tunnel

_DRAIN_SECONDS = 5.0


class Service:
    def __init__(self, address: str, lease_seconds: float) -> None:
        self.catalog = Catalog(Leases(lease_seconds))
        replies = Replies()
        routes = [
            *CatalogCalls(self.catalog, replies).routes,
            *LeaseCalls(self.catalog, replies).routes,
            *TableCalls(self.catalog, replies).routes,
            *EmbeddingCalls(self.catalog, replies).routes,
            *RowCalls(self.catalog).routes,
            *MapCalls(self.catalog, replies).routes,
        ]
        self._tunnel = Tunnel(routes)
        handlers = [self._tunnel.handler(), *plain_handlers(routes)]
        if is_taken(address):
            raise UnavailableError(
                f"cannot listen on {address}: it is in use", Reason.CANNOT_LISTEN
            )
        self._grpc = grpc.aio.server(handlers=handlers, options=SERVER_OPTIONS)
        try:
            port = self._grpc.add_insecure_port(address)
        except RuntimeError:
            raise UnavailableError(
                f"cannot listen on {address}: it is in use, or not an address of this machine",
                Reason.CANNOT_LISTEN,
            ) from None
        is_tcp = not address.startswith("unix:")
        self.address = f"{address.rpartition(':')[0]}:{port}" if is_tcp else address

    async def start(self) -> None:
        await self._grpc.start()

    async def stop(self) -> None:
        self._tunnel.drain()
        await self._grpc.stop(_DRAIN_SECONDS)
        self.catalog.close()
