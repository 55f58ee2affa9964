"""The TensorMaps service."""

import asyncio
import io
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar, cast

import numpy as np

from tensortable_core.arrays import dtype_of, raw_bytes
from tensortable_core.dtypes import DType, dtype_from_number
from tensortable_core.errors import InvalidArgumentError, Reason, ResourceExhaustedError
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.tensor_map import (
    KEY_BYTES,
    Entry,
    MapContents,
    checked_keys,
    checked_values,
    no_such_key,
)
from tensortable_core.kernels.writes import EntryWrite
from tensortable_core.limits import MAX_ANSWER_BYTES, PART_BYTES, format_bytes
from tensortable_core.packed_tensors import pack
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Done, WriteId
from tensortable_core.proto.tables_pb2 import Stored
from tensortable_core.shared_errors import PUBLISH_A_MAP
from tensortable_core.spec import MAP_SPEC, Kind
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.map_encoding import decode_map, encode_map, entry_messages
from tensortable_core.wire.stored import stored_to_message
from tensortable_server import work
from tensortable_server.calls.catalog_calls import add_to_catalog
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Responses, Route, download, unary, write
from tensortable_server.calls.write_calls import write_and_tell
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
            write(methods.INSERT_ENTRIES, self.insert_many, deduplicator),
            download(methods.LOOKUP_ENTRIES, self.lookup_many),
            write(methods.ERASE_ENTRIES, self.erase_many, deduplicator),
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
        head = request.head
        with self._catalog.using(head.map, Kind.MAP) as resource:
            change = Change(request.required("key"), [request.required("value")])
            insert = EntryWrite(change, keep_existing=head.keep_existing)

            def reply() -> pb.InsertEntryResponse:
                return pb.InsertEntryResponse(stored=insert.is_stored[0])

            return await write_and_tell(
                resource, insert, head.write_id, pb.InsertEntryResponse, reply
            )

    async def insert_many(self, request: Packet[pb.InsertEntriesRequest]) -> Packet[Stored]:
        head = request.head
        with self._catalog.using(head.map, Kind.MAP) as resource:
            change = Change(request.required("keys"), [request.required("values")], is_packed=True)
            checked_values(change)
            insert = EntryWrite(change, keep_existing=head.keep_existing)

            def reply() -> Stored:
                return stored_to_message(np.array(insert.is_stored, np.bool_))

            return await write_and_tell(resource, insert, head.write_id, Stored, reply)

    async def erase(self, request: Packet[pb.EraseEntryRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            erasure = EntryWrite(Change(request.required("key"), []))
            await writer.write(resource, erasure, receipt_for(request.head.write_id, Done()))
        return Packet(Done())

    async def erase_many(self, request: Packet[pb.EraseEntriesRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            change = Change(checked_keys(request.required("keys")), [], is_packed=True)
            erasure = EntryWrite(change, missing_ok=request.head.missing_ok)
            await writer.write(resource, erasure, receipt_for(request.head.write_id, Done()))
        return Packet(Done())

    async def lookup(self, request: Packet[pb.EntryRequest]) -> Packet[pb.TensorResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            key = request.required("key")
            (entry,) = await _get(resource, key.nbytes, lambda: [pack(key)], missing_ok=False)
            assert entry
            return Packet(pb.TensorResponse(), tensor=entry.value)

    async def has(self, request: Packet[pb.EntryRequest]) -> Packet[pb.HasEntryResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            key = request.required("key")
            (entry,) = await _get(resource, key.nbytes, lambda: [pack(key)], missing_ok=True)
            return Packet(pb.HasEntryResponse(found=entry is not None))

    async def lookup_many(
        self, request: Packet[pb.LookupEntriesRequest]
    ) -> Responses[pb.LookupEntriesResponse]:
        head = request.head
        with self._catalog.using(head.map, Kind.MAP) as resource:
            keys = checked_keys(request.required("keys"))
            nbytes = 2 * keys.nbytes + KEY_BYTES * len(keys)
            with resource.budget.transit(nbytes, is_essential=True):
                # Entries never change, so to hold these is to have read them at one instant.
                entries = await _get(
                    resource, 4 * nbytes, keys.to_bytes, missing_ok=head.missing_ok
                )
                values = [entry.packed_value if entry else b"" for entry in entries]
                for number, part in enumerate(_in_parts(values)):
                    if number:
                        await asyncio.sleep(0)
                    yield Packet(pb.LookupEntriesResponse(), values=part)

    async def list_entries(self, request: Packet[pb.ListEntriesRequest]) -> Responses[pb.Entries]:
        head = request.head
        with self._catalog.using(head.map, Kind.MAP) as resource:
            limit = min(head.limit, sys.maxsize) if head.HasField("limit") else None
            entries = await _read_all(resource, lambda it: list(islice(it.entries(), limit)))
            count = pb.Entries(count=len(entries)).SerializeToString()
            for message in entry_messages(entries, with_values=head.with_values):
                # A call sends a response that is already encoded as it is.
                yield cast("Packet[pb.Entries]", [count, *message])
                # Sending need not wait, and other calls must get their turn.
                await asyncio.sleep(0)

    async def stack_keys(self, request: Packet[pb.StackKeysRequest]) -> Packet[pb.TensorResponse]:
        with self._catalog.using(request.head.map, Kind.MAP) as resource:
            dtype = dtype_from_number(request.head.key_dtype)
            key_bytes = await _read_all(
                resource,
                lambda contents: sum(len(entry.packed_key) for entry in contents.entries()),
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
            total = await work.run(left.reading_cost + right.reading_cost, lambda: left.add(right))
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
    return await resource.read(contents.reading_cost, lambda: job(contents))


async def _get(
    resource: Resource, cost: int, packed_keys: Callable[[], list[bytes]], *, missing_ok: bool
) -> list[Entry | None]:
    """Finds the keys' entries at one instant, and counts the hits and misses."""
    contents = resource.contents_as(MapContents)
    keys, entries = await resource.read(cost, lambda: (it := packed_keys(), contents.get(it)))
    misses = entries.count(None)
    resource.hits += len(entries) - misses
    resource.misses += misses
    if misses and not missing_ok:
        raise no_such_key(keys[entries.index(None)])
    return entries


def _in_parts(values: list[bytes]) -> Iterator[Strings]:
    """Joins packed values into one or more lists of a modest size."""
    offsets = np.zeros(len(values) + 1, np.int64)
    np.fromiter(map(len, values), np.int64, len(values)).cumsum(out=offsets[1:])
    if offsets[-1] > MAX_ANSWER_BYTES:
        raise ResourceExhaustedError(
            f"the answer is over the limit of {format_bytes(MAX_ANSWER_BYTES)}",
            Reason.ANSWER_TOO_LARGE,
        )
    start = 0
    while True:
        fitting = int(offsets.searchsorted(offsets[start] + PART_BYTES, "right")) - 1
        stop = min(max(fitting, start + 1), len(values))
        data = np.frombuffer(b"".join(values[start:stop]), np.uint8)
        yield Strings(
            DType.BYTES, (stop - start,), data, offsets[start : stop + 1] - offsets[start]
        )
        if (start := stop) == len(values):
            return


async def _copy_of(resource: Resource) -> MapContents:
    """Copies a map between two writes, as a planned write assumes who shares its entries."""
    async with resource.write_lock:
        return resource.contents_as(MapContents).copy()
