"""The handlers that change some rows, or the settings, of a table or an embedding."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tensortable_core.arrays import flatten
from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    TensorTableError,
    UnavailableError,
    quoted,
)
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.deltas import Deltas, checked_deltas
from tensortable_core.kernels.matrix import checked_update
from tensortable_core.kernels.upserts import IfAbsent, Upsert
from tensortable_core.kernels.writes import Add, Configure, Remove, Steps, Store, Write
from tensortable_core.proto.instants_pb2 import TakenSteps
from tensortable_core.proto.resource_pb2 import Done, WriteId
from tensortable_core.proto.rows_pb2 import ApplyGradientsRequest, ConfigureRequest
from tensortable_core.proto.tables_pb2 import InsertRequest, Stored
from tensortable_core.settings import SETTING_NAMES
from tensortable_core.shared_errors import check_step_count
from tensortable_core.spec import ROW_KINDS, Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import M, Packet, optional_field, parse
from tensortable_core.wire.methods import Method
from tensortable_core.wire.reads import by_field
from tensortable_core.wire.settings import settings_from_message
from tensortable_core.wire.specs import changed_spec
from tensortable_core.wire.stored import stored_to_message
from tensortable_core.wire.write_ids import id_of_step
from tensortable_server import work
from tensortable_server.calls.deduplication import Deduplicator, check_writer, superseded
from tensortable_server.calls.routes import Route, write
from tensortable_server.calls.step_gate import StepGate
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.configuring import configure
from tensortable_server.resources.resource import Resource

_TABLE, _EMBEDDING = (Kind.TABLE,), (Kind.EMBEDDING,)


class WriteCalls:
    """Checks each request against its resource, and gives the result to the resource's writer."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator, gate: StepGate) -> None:
        self._catalog, self._deduplicator, self._gate = catalog, deduplicator, gate
        self.routes = [
            self._route(methods.INSERT, _TABLE, _insert),
            write(methods.INSERT_ABSENT, self.insert_absent, deduplicator),
            self._route(methods.REMOVE, _TABLE, _remove),
            self._route(methods.UPDATE, _EMBEDDING, _update),
            self._route(methods.ADD, ROW_KINDS, _add),
            write(methods.APPLY_GRADIENTS, self.apply_gradients, deduplicator),
            write(methods.ADD_FIELDS, self.change_spec, deduplicator),
            write(methods.SET_INITIALIZER, self.change_spec, deduplicator),
            write(methods.CONFIGURE, self.configure, deduplicator),
        ]

    def _route(
        self,
        method: Method[Any, Done],
        kinds: tuple[Kind, ...],
        check: Callable[[Resource, Packet[Any]], Awaitable[Write]],
    ) -> Route:
        """Builds the route of a method whose request `check` turns into one Write."""

        async def handle(request: Packet[Any]) -> Packet[Done]:
            with self._catalog.using(method.ref_in(request.head), *kinds) as resource:
                resource.spec.check_mutable()
                checked = await check(resource, request)
                await writer.write(resource, checked, receipt_for(request.head.write_id, Done()))
            return Packet(Done())

        return write(method, handle, self._deduplicator)

    async def apply_gradients(self, request: Packet[ApplyGradientsRequest]) -> Packet[Done]:
        """With a batch_id, it takes effect as a batch of this one step would."""
        head = request.head
        check_writer(head.batch_id, "batch id")
        check_step_count(len(head.resources))
        id_ = id_of_step(head.batch_id)
        with self._catalog.using(head.resource, *ROW_KINDS) as resource:
            try:
                resource.spec.check_mutable()
                steps = [await gradients_of(resource, request)]
                if receipt := receipt_for(id_, TakenSteps.Taken(resources=head.resources)):
                    step = writer.Transaction({resource: Steps(steps)}, receipt, is_resumable=True)
                    await self._gate.commit(step, {resource: steps})
                else:
                    await writer.write(resource, Steps(steps), receipt_for(head.write_id, Done()))
            except TensorTableError as error:
                if id_.writer and not isinstance(error, UnavailableError):
                    self._gate.give_up_on([(id_.writer, id_.sequence)])
                raise
        return Packet(Done())

    async def insert_absent(self, request: Packet[InsertRequest]) -> Packet[Stored]:
        with self._catalog.using(request.head.table, Kind.TABLE) as table:
            table.spec.check_mutable()
            if request.head.keep_other_fields:
                raise InvalidArgumentError(
                    "a key that has no row has no other fields to keep", Reason.BAD_ARGUMENT
                )
            insert = IfAbsent(await _insert(table, request))
            return await write_and_tell(
                table,
                insert,
                request.head.write_id,
                Stored,
                lambda: stored_to_message(insert.is_stored),
            )

    async def change_spec(self, request: Packet[Any]) -> Packet[Done]:
        with self._catalog.using(request.head.table, Kind.TABLE) as table:
            await self._catalog.change_spec(table, partial(changed_spec, request.head))
        return Packet(Done())

    async def configure(self, request: Packet[ConfigureRequest]) -> Packet[Done]:
        head = request.head
        with self._catalog.using(head.resource, *ROW_KINDS) as resource:
            resource.spec.check_mutable()
            if unknown := [name for name in head.names if name not in SETTING_NAMES]:
                raise InvalidArgumentError(
                    f"there is no setting {quoted(unknown[0])}", Reason.BAD_ARGUMENT
                )
            given = settings_from_message(head.settings)
            changes = {name: getattr(given, name) for name in head.names}
            async with writer.turn(resource):
                settings = replace(resource.progress.settings, **changes)
                if head.resource.shard.uid and head.shards not in (0, resource.progress.shards):
                    resource.spec.check_settings(settings)
                    share = Configure(resource.spec, resource.progress.settings, shards=head.shards)
                    await writer.write_in_turn(resource, share, None)
                receipt = receipt_for(head.write_id, Done())
                is_repeat = writer.has_committed(resource, receipt)
                if settings != resource.progress.settings and not is_repeat:
                    await configure(resource, settings, receipt)
        return Packet(Done())


async def write_and_tell(
    resource: Resource, write: Write, write_id: WriteId, response: type[M], reply: Callable[[], M]
) -> Packet[M]:
    """Commits a write whose reply is known only once it has been planned."""
    earlier = await writer.write(resource, write, receipt_for(write_id, Done()), reply)
    if earlier and earlier.sequence > write_id.sequence:
        raise superseded()
    return Packet(parse(response, earlier.reply) if earlier else reply())


async def _insert(table: Resource, request: Packet[Any]) -> Write:
    if table.spec.is_record:
        return await work.run(request.array_bytes, partial(_upsert_of, table.spec, request))
    return Store(await work.run(request.array_bytes, partial(entries_of, table.spec, request)))


def _upsert_of(spec: Spec, request: Packet[Any]) -> Upsert:
    head, keeps_others = request.head, request.head.keep_other_fields
    given = by_field(spec, head.fields, request.repeated("values"), "values", some=keeps_others)
    if not given:
        raise InvalidArgumentError("the values must have a field", Reason.BAD_ARGUMENT)
    keys, rows = spec.checked_fields(request.required("keys"), given)
    return Upsert(spec, keys, rows, keeps_others=keeps_others)


async def _remove(table: Resource, request: Packet[Any]) -> Write:
    keys = request.required("keys")
    table.spec.check_keys(keys)
    return Remove(flatten(keys))


async def _update(embedding: Resource, request: Packet[Any]) -> Write:
    ids, rows = request.required("ids"), request.required("rows")
    check = partial(checked_update, embedding.spec, embedding.rows().size, ids, rows)
    return Store(await work.run(request.array_bytes, check))


async def _add(resource: Resource, request: Packet[Any]) -> Write:
    return Add(await _deltas(resource, request, "deltas", None))


def entries_of(spec: Spec, request: Packet[Any]) -> Change:
    """Checks the keys and values of an insert, or of one part of a table's upload."""
    by_name = by_field(spec, request.head.fields, request.repeated("values"), "values")
    keys = request.required("keys")
    return Change(*spec.checked_entries(keys, spec.with_nulls(by_name, keys)))


async def gradients_of(resource: Resource, request: Packet[Any]) -> Deltas:
    """Checks the keys and gradients of an apply_gradients, alone or in a batch."""
    deltas = await _deltas(resource, request, "gradients", optional_field(request.head, "lr"))
    return replace(deltas, is_counted=True) if request.head.is_counted else deltas


async def _deltas(resource: Resource, request: Packet[Any], what: str, lr: float | None) -> Deltas:
    keys, rows = request.required("keys"), request.required(what)
    check = partial(checked_deltas, resource.spec, resource.rows().size, keys, rows, what, lr)
    return await work.run(keys.nbytes, check)
