"""The handlers of the Tables service that write. Those that read are in reads.py."""

from functools import partial
from typing import Any

from tensortable_core import shared_errors
from tensortable_core.arrays import Array, flatten
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.contents import Change
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.writes import Remove, Store
from tensortable_core.proto import tables_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.spec import Kind, Spec, check_fill_keys
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import by_field
from tensortable_core.wire.specs import spec_from_message
from tensortable_server import work
from tensortable_server.calls.creation import create_filled, resumed_from
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import (
    Requests,
    Route,
    checked,
    upload,
    write,
)
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.builder import ContentsBuilder
from tensortable_server.resources.resource import Resource


class TableCalls:
    """Creates tables, fills them, and inserts and removes keys."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self._deduplicator = deduplicator
        self.routes: list[Route] = [
            write(methods.INSERT, self.insert, deduplicator),
            write(methods.REMOVE, self.remove, deduplicator),
            upload(methods.ASSIGN, self.assign, deduplicator),
            upload(methods.INITIALIZE, self.initialize, deduplicator),
            upload(methods.CREATE_TABLE, self.create, deduplicator),
        ]

    async def insert(self, request: Packet[pb.InsertRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.table, Kind.TABLE) as table:
            table.spec.check_mutable()
            change = await checked(request, lambda: _entries(table.spec, request))
            await writer.write(table, Store(change), receipt_for(request.head.write_id, Done()))
        return Packet(Done())

    async def remove(self, request: Packet[pb.RemoveRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.table, Kind.TABLE) as table:
            table.spec.check_mutable()
            keys = request.required("keys")
            table.spec.check_keys(keys)
            receipt = receipt_for(request.head.write_id, Done())
            await writer.write(table, Remove(flatten(keys)), receipt)
        return Packet(Done())

    async def assign(
        self, first: Packet[pb.FillRequest], parts: Requests[pb.FillRequest]
    ) -> Packet[Done]:
        with self._catalog.using(first.head.table, Kind.TABLE) as table:
            table.spec.check_mutable()
            return await self._fill(table, first, parts)

    async def initialize(
        self, first: Packet[pb.FillRequest], parts: Requests[pb.FillRequest]
    ) -> Packet[Done]:
        with self._catalog.using(first.head.table, Kind.TABLE) as table:
            table.spec.check_static()
            return await self._fill(table, first, parts)

    async def _fill(
        self, table: Resource, first: Packet[pb.FillRequest], parts: Requests[pb.FillRequest]
    ) -> Packet[Done]:
        spec, write_id = table.spec, first.head.write_id
        async with ContentsBuilder(table) as builder:
            contents = await _uploaded(builder, spec, parts, None)

            async def commit() -> Packet[Done]:
                async with table.write_lock:
                    if spec.mutable or table.contents is None:
                        await builder.commit(contents, receipt_for(write_id, Done()))
                    else:
                        await _check_same(table.rows(), contents)
                return Packet(Done())

            return await self._deduplicator.once(write_id, Done, commit)

    async def create(
        self, first: Packet[pb.CreateTableRequest], parts: Requests[pb.CreateTableRequest]
    ) -> Packet[Description]:
        self._catalog.check_destination(first.head.destination)
        head, spec = first.head, spec_from_message(first.head.spec)
        spec.check_kind(Kind.TABLE)
        if head.duplicates not in pb.Duplicates.values():
            raise InvalidArgumentError(
                f"unknown number {head.duplicates} for duplicates", Reason.BAD_ARGUMENT
            )
        agree = head.duplicates == pb.DUPLICATES_AGREE
        fill = partial(
            _uploaded,
            spec=spec,
            parts=parts,
            duplicates=None if agree else Duplicates(head.duplicates),
            is_a_shard=head.destination.HasField("shard"),
        )
        return await create_filled(
            self._catalog,
            self._deduplicator,
            head.write_id,
            head.destination,
            spec,
            fill,
            replace=head.replace,
            resumed=resumed_from(spec, head),
        )


async def _uploaded(
    builder: ContentsBuilder,
    spec: Spec,
    parts: Requests[Any],
    duplicates: Duplicates | None,
    *,
    is_a_shard: bool = False,
) -> RowContents:
    async for part in parts:
        if part.arrays:
            await builder.append(partial(_fill_arrays, builder, spec, part))
    contents = await builder.finish(duplicates)
    if not (contents.size or spec.mutable or is_a_shard):
        raise shared_errors.no_keys()
    return contents


def _entries(spec: Spec, request: Packet[pb.InsertRequest] | Packet[pb.FillRequest]) -> Change:
    by_name = by_field(spec, request.head.fields, request.repeated("values"), "values")
    values = [by_name[field.name] for field in spec.fields]
    return Change(*spec.checked_entries(request.required("keys"), values))


def _fill_arrays(builder: ContentsBuilder, spec: Spec, part: Packet[pb.FillRequest]) -> list[Array]:
    check_fill_keys(part.required("keys"))
    change = _entries(spec, part)
    return builder.with_state([change.keys, *change.values], part.repeated("state"))


async def _check_same(present: RowContents, given: RowContents) -> None:
    if not await work.in_thread(lambda: present.same_as(given)):
        raise shared_errors.already_initialized(present.size, given.size)
