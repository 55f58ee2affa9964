"""The calls of the Rows service that write."""

from dataclasses import replace
from typing import Any

from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.kernels.deltas import Deltas, checked_deltas
from tensortable_core.kernels.writes import Add, Steps
from tensortable_core.proto import rows_pb2 as pb
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.settings import SETTING_NAMES
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.training import settings_from_message
from tensortable_server import work
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Route, write
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.configuring import configure
from tensortable_server.resources.resource import Resource

_KINDS = (Kind.TABLE, Kind.EMBEDDING)


class TrainingCalls:
    """Handles add, apply_gradients and configure."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [
            write(methods.ADD, self.add, deduplicator),
            write(methods.APPLY_GRADIENTS, self.apply_gradients, deduplicator),
            write(methods.CONFIGURE, self.configure, deduplicator),
        ]

    async def add(self, request: Packet[pb.AddRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            deltas = await _deltas(resource, request, "deltas", None)
            await writer.write(resource, Add(deltas), receipt_for(request.head.write_id, Done()))
        return Packet(Done())

    async def apply_gradients(self, request: Packet[pb.ApplyGradientsRequest]) -> Packet[Done]:
        with self._catalog.using(request.head.resource, *_KINDS) as resource:
            step = await gradients_of(resource, request)
            await writer.write(resource, Steps([step]), receipt_for(request.head.write_id, Done()))
        return Packet(Done())

    async def configure(self, request: Packet[pb.ConfigureRequest]) -> Packet[Done]:
        head = request.head
        with self._catalog.using(head.resource, *_KINDS) as resource:
            resource.spec.check_mutable()
            if unknown := [name for name in head.names if name not in SETTING_NAMES]:
                raise InvalidArgumentError(
                    f"there is no setting {quoted(unknown[0])}", Reason.BAD_ARGUMENT
                )
            given = settings_from_message(head.settings)
            changes = {name: getattr(given, name) for name in head.names}
            async with writer.turn(resource):
                settings = replace(resource.progress.settings, **changes)
                if settings != resource.progress.settings:
                    await configure(resource, settings, receipt_for(head.write_id, Done()))
        return Packet(Done())


async def gradients_of(resource: Resource, request: Packet[pb.ApplyGradientsRequest]) -> Deltas:
    lr = request.head.lr if request.head.HasField("lr") else None
    return await _deltas(resource, request, "gradients", lr)


async def _deltas(resource: Resource, request: Packet[Any], what: str, lr: float | None) -> Deltas:
    """Checks the request's keys, and its deltas or gradients."""
    resource.spec.check_mutable()
    keys, rows, size = request.required("keys"), request.required(what), resource.rows().size
    return await work.run(
        keys.nbytes, lambda: checked_deltas(resource.spec, size, keys, rows, what, lr)
    )
