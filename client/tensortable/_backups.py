"""The client's half of `tensortable backup` and `restore`. It is not public API."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensortable._client import Client
from tensortable._handles.handle import Handle
from tensortable._plans import uploads
from tensortable._plans.call import Call, Plan, ask, perform
from tensortable._plans.catalog import create, make
from tensortable._plans.target import Context, Target
from tensortable_core.errors import NotFoundError
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.proto.backups_pb2 import BackupRequest, BackupResponse
from tensortable_core.proto.catalog_pb2 import DeleteRequest
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.settings import Progress
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet


def download(client: Client, container: str | None) -> Iterator[Packet[BackupResponse]]:
    requests = [Packet(BackupRequest(container=container))]

    def plan(_: Context) -> Plan[Iterator[Packet[BackupResponse]]]:
        return perform(Call(methods.BACKUP, lambda: requests, None, stepwise=True))

    return client._session.run(plan, None)


def upload(
    client: Client, spec: Spec, progress: Progress, parts: uploads.Parts, shards: int
) -> Handle:
    """A private table or embedding, stored ready for `publish`. The parts have its state."""

    def call(destination: Destination) -> Plan[Packet[Description]]:
        destination.to_be_published, destination.shards = True, shards
        if spec.kind is Kind.EMBEDDING:
            return uploads.matrix(
                destination,
                parts,
                mutable=spec.mutable,
                replace=False,
                settings=spec.settings,
                progress=progress,
            )
        return uploads.table(
            destination, spec, parts, duplicates=Duplicates.ERROR, replace=False, progress=progress
        )

    target = client._session.run(lambda context: make(context, client._container, None, call), None)
    return Handle(client._session, target)


def recreate(client: Client, name: str, spec: Spec, *, replace: bool) -> None:
    """An empty table under the name."""
    container = client._container

    def plan(context: Context) -> Plan[Target]:
        if replace:
            with contextlib.suppress(NotFoundError):
                yield from ask(methods.DELETE, DeleteRequest(container=container, name=name))
        return (yield from create(context, container, name, spec))

    client._session.run(plan, None)
