"""The TensorMaps service."""

import asyncio
import io
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tensortable_core.arrays import dtype_of, raw_bytes
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.tensor_map import Entry, MapContents, no_such_key
from tensortable_core.kernels.writes import EntryWrite
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Done, WriteId
from tensortable_core.shared_errors import PUBLISH_A_MAP
from tensortable_core.spec import MAP_SPEC, Kind
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.map_encoding import decode_map, encode_map, entry_packets
from tensortable_server import work
from tensortable_server.calls.catalog_calls import add_to_catalog
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Responses, Route, download, unary, write
from tensortable_server.catalog.catalog import Catalog, name_taken
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.resource import Resource

T = TypeVar("T")


class MapCalls:
    """Handles the calls on maps."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [
            write(methods.INSERT_ENTRY, self.insert, deduplicator),
            unary(methods.LOOKUP_ENTRY, self.lookup),
            write(methods.ERASE_ENTRY, self.erase, deduplicator),
            unary(methods.HAS_ENTRY, self.has),
            download(methods.LIST_ENTRIES, self.list_entries),
            unary(methods.STACK_KEYS, self.stack_keys),
            write(methods.COPY_MAP, self.copy, deduplicator),
            write(methods.ADD_MAPS, self.add, deduplicator),
            unary(methods.ENCODE_MAP, self.encode),
            write(methods.DECODE_MAP, self.decode, deduplicator),
        ]

    async def insert(
        self, request: Packet[pb.InsertEntryRequest]
    ) -> Packet[pb.InsertEntryResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            key, value = request.required("key"), request.required("value")
            entry = EntryWrite(key, value, keep_existing=request.head.keep_existing)
            receipt = receipt_for(request.head.write_id, pb.InsertEntryResponse(stored=True))
            stored = await writer.write(resource, entry, receipt)
        return Packet(pb.InsertEntryResponse(stored=stored))

    async def lookup(self, request: Packet[pb.EntryRequest]) -> Packet[pb.TensorResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            entry = await _counted_get(resource, request)
            if entry is None:
                raise no_such_key(request.required("key"))
            return Packet(pb.TensorResponse(), tensor=entry.value)

    async def erase(self, request: Packet[pb.EraseEntryRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            erasure = EntryWrite(request.required("key"), None)
            await writer.write(resource, erasure, receipt_for(request.head.write_id, Done()))
        return Packet(Done())

    async def has(self, request: Packet[pb.EntryRequest]) -> Packet[pb.HasEntryResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            return Packet(pb.HasEntryResponse(found=bool(await _counted_get(resource, request))))

    async def list_entries(self, request: Packet[pb.ListEntriesRequest]) -> Responses[pb.Entries]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            entries = await _read_all(resource, lambda contents: list(contents.entries()))
            for packet in entry_packets(entries, with_values=request.head.with_values):
                yield packet
                # Sending need not wait, and other calls must get their turn.
                await asyncio.sleep(0)

    async def stack_keys(self, request: Packet[pb.StackKeysRequest]) -> Packet[pb.TensorResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            dtype = dtype_from_number(request.head.key_dtype)
            key_bytes = await _read_all(
                resource, lambda contents: sum(entry.key.nbytes for entry in contents.entries())
            )
            with resource.budget.transit(key_bytes, is_essential=True):
                stacked = await _read_all(resource, lambda contents: contents.stack_keys(dtype))
            return Packet(pb.TensorResponse(), tensor=stacked)

    async def copy(self, request: Packet[pb.CopyMapRequest]) -> Packet[Description]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            contents = await _copy_of(resource)
        return await self._add_map(request.head.write_id, request.head.destination, contents)

    async def add(self, request: Packet[pb.AddMapsRequest]) -> Packet[Description]:
        # Copies, so that no call ever holds the locks of two resources.
        with self._catalog.using(request.head.other, Kind.MAP) as other:
            right = await _copy_of(other)
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            left = right if resource is other else await _copy_of(resource)
            total = await work.run(left.nbytes + right.nbytes, lambda: left.add(right))
        return await self._add_map(request.head.write_id, request.head.destination, total)

    async def encode(self, request: Packet[pb.EncodeMapRequest]) -> Packet[pb.TensorResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            contents = await _copy_of(resource)
            with resource.budget.transit(contents.live_bytes):
                data = await work.in_thread(lambda: _encoded(contents))
            return Packet(pb.TensorResponse(), tensor=np.frombuffer(data, np.uint8))

    async def decode(self, request: Packet[pb.DecodeMapRequest]) -> Packet[Description]:
        encoded = request.required("encoded")
        if isinstance(encoded, Strings) or dtype_of(encoded) is not DType.UINT8:
            raise InvalidArgumentError(
                f"an encoded map must be uint8; got {dtype_of(encoded)}", Reason.BAD_DTYPE
            )
        data, meter = raw_bytes(encoded), self._catalog.budget.charge
        contents = await work.in_thread(
            lambda: MapContents.from_entries(decode_map(data, meter), meter)
        )
        return await self._add_map(request.head.write_id, request.head.destination, contents)

    async def _add_map(
        self, write_id: WriteId, destination: Destination, contents: MapContents
    ) -> Packet[Description]:
        """Puts new contents at a destination that is free."""

        async def refuse(occupant: Resource) -> None:
            raise name_taken(occupant, destination.name, PUBLISH_A_MAP)

        with self._catalog.new_resource(destination, MAP_SPEC).held() as resource:
            resource.replace(contents)
            return await add_to_catalog(self._catalog, write_id, destination, resource, refuse)


def _encoded(contents: MapContents) -> bytes:
    # One join() of all the pieces would hold the GIL for too long.
    file = io.BytesIO()
    file.writelines(encode_map(contents.entries()))
    return file.getvalue()


async def _read_all(resource: Resource, job: Callable[[MapContents], T]) -> T:
    contents = resource.contents_as(MapContents)
    return await resource.read(contents.nbytes, lambda: job(contents))


async def _counted_get(resource: Resource, request: Packet[pb.EntryRequest]) -> Entry | None:
    key, contents = request.required("key"), resource.contents_as(MapContents)
    entry = await resource.read(key.nbytes, lambda: contents.get(key))
    resource.hits += entry is not None
    resource.misses += entry is None
    return entry


async def _copy_of(resource: Resource) -> MapContents:
    """Copies a map between two writes, as a planned write assumes who shares its entries."""
    async with resource.write_lock:
        return resource.contents_as(MapContents).copy()
