"""Copies a static shard from another node."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.resource_pb2 import Ref, Shard
from tensortable_core.proto.rows_pb2 import ScanResponse
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import scan_checksum
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.shards import ShardCatalog
from tensortable_server.resources.builder import ContentsBuilder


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
        await catalog.store.create_folder(resource)
        async with (
            ContentsBuilder(resource) as builder,
            aclosing(peers.scan(address, ref)) as parts,
        ):
            size = None
            async for part in parts:
                if not is_wanted():
                    return
                size = part.head.size
                await builder.append(partial(_checked_arrays, part))
            contents = await builder.finish()
            if contents.size != size:
                raise DataLossError(f"{contents.size:,} rows came of {size}", Reason.DAMAGED)
            await builder.commit(contents, None)
        await catalog.put(record, shard.number, resource, is_wanted)


def _checked_arrays(part: Packet[ScanResponse]) -> list[Array]:
    arrays = [*part.repeated("keys"), *part.repeated("values")]
    if scan_checksum(arrays) != part.head.checksum:
        raise DataLossError("its rows were damaged on the way", Reason.DAMAGED)
    return arrays
