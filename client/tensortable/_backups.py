"""The client's half of `tensortable backup` and `restore`. It is not public API."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensortable._client import Client
from tensortable._handles.handle import Handle
from tensortable._operations.catalog import create, make
from tensortable._transport import uploads
from tensortable._transport.calls import Call
from tensortable_core.errors import NotFoundError
from tensortable_core.proto.backups_pb2 import BackupRequest, BackupResponse
from tensortable_core.proto.catalog_pb2 import DeleteRequest
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.settings import Progress
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet


def download(client: Client, container: str | None) -> Iterator[Packet[BackupResponse]]:
    requests = [Packet(BackupRequest(container=container))]

    return client._session.begin(None).call(
        Call(methods.BACKUP, requests.copy, None, stepwise=True)
    )


def upload(
    client: Client, spec: Spec, progress: Progress, parts: uploads.Parts, shards: int
) -> Handle:
    """A private table or embedding, stored ready for `publish`. The parts have its state."""

    context = client._session.begin(None)

    def call(destination: Destination) -> Packet[Description]:
        destination.to_be_published, destination.shards = True, shards
        return context.call(uploads.create(destination, spec, parts, progress=progress))

    target = make(context, client._container, None, call)
    return Handle(client._session, target)


def recreate(client: Client, name: str, spec: Spec, *, replace: bool) -> None:
    """An empty table under the name."""
    context, container = client._session.begin(None), client._container
    if replace:
        with contextlib.suppress(NotFoundError):
            context.ask(methods.DELETE, DeleteRequest(container=container, name=name))
    create(context, container, name, spec)
