"""Copies a static shard from another node."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError, Reason, UnavailableError
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.resource_pb2 import Ref, Shard
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode
from tensortable_core.wire.options import CLIENT_OPTIONS
from tensortable_core.wire.readings import scan_checksum
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.access.certificates import TlsFiles
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.resources.building import Building

_STALL_SECONDS = 10.0


@dataclass(frozen=True)
class Peers:
    """How this node reaches the others. They use TLS if it does."""

    tls: TlsFiles | None
    ca: str | None
    token_file: str | None

    def channel(self, address: str) -> grpc.aio.Channel:
        if self.tls is None:
            return grpc.aio.insecure_channel(address, CLIENT_OPTIONS)
        # Read each time, so that they rotate.
        ca = self.ca or self.tls.client_ca
        credentials = grpc.ssl_channel_credentials(
            Path(ca).read_bytes() if ca else None,
            self.tls.key.read_bytes(),
            self.tls.cert.read_bytes(),
        )
        return grpc.aio.secure_channel(address, credentials, CLIENT_OPTIONS)

    async def scan(self, address: str, ref: Ref) -> AsyncGenerator[Packet[ScanResponse], None]:
        request = ScanRequest(resource=ref, with_checksum=True).SerializeToString()
        try:
            token = Path(self.token_file).read_bytes().strip() if self.token_file else b""
            if not re.fullmatch(rb"[!-~]*", token):
                raise OSError(f"{self.token_file} must hold one token and nothing else")
            metadata = (("authorization", f"Bearer {token.decode()}"),) if token else ()
            async with self.channel(address) as channel:
                scan: Any = channel.unary_stream(methods.SCAN.path)
                call = scan(request, metadata=metadata)
                while True:
                    async with asyncio.timeout(_STALL_SECONDS):
                        data = await call.read()
                    if not isinstance(data, bytes):
                        return
                    yield decode(ScanResponse, data)
        except (grpc.aio.AioRpcError, OSError) as error:
            cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else repr(error)
            raise UnavailableError(f"the node at {address}: {cause}", Reason.UNREACHABLE) from None


async def fetch(
    catalog: ShardCatalog,
    peers: Peers,
    address: str,
    record: ResourceRecord,
    shard: Shard,
    is_wanted: Callable[[], bool],
) -> None:
    """Stores the shard here, whole and checked, or leaves nothing."""
    ref = Ref(container=record.container, shard=shard)
    with catalog.new_replica(record, spec_from_message(record.spec)).held() as resource:
        await catalog.store.make_room_for(resource)
        async with Building(resource) as building, aclosing(peers.scan(address, ref)) as parts:
            size = None
            async for part in parts:
                if not is_wanted():
                    return
                size = part.head.size
                await building.append(partial(_checked_arrays, part))
            contents = await building.finish()
            if contents.size != size:
                raise DataLossError(f"{contents.size:,} rows came of {size}", Reason.DAMAGED)
            await building.adopt(contents, None)
        await catalog.put(record, shard.number, resource, is_wanted)


def _checked_arrays(part: Packet[ScanResponse]) -> list[Array]:
    arrays = [*part.repeated("keys"), *part.repeated("values")]
    if scan_checksum(arrays) != part.head.checksum:
        raise DataLossError("its rows were damaged on the way", Reason.DAMAGED)
    return arrays
