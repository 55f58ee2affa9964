"""Reading a server or a cluster for a backup, and uploading what was read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from tensortable._operations.creation import make
from tensortable._operations.instants import Source, at_one_instant
from tensortable._operations.target import Resolved, Target, add_pins
from tensortable._session import Context
from tensortable._transport import uploads
from tensortable._transport.calls import Call, streamed, unary
from tensortable._transport.scans import head_and_parts
from tensortable_core.arrays import Array
from tensortable_core.dumps import ClusterResource, Dump, joined_bytes
from tensortable_core.errors import NotFoundError, Reason, UnavailableError
from tensortable_core.proto.backups_pb2 import BackupRequest, BackupResponse
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.proto.rows_pb2 import ScanRequest
from tensortable_core.proto.tensor_maps_pb2 import DecodeMapRequest, EncodeMapRequest
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message

# By default etcd takes 128 operations in one change.
_PINS_IN_A_CALL = 100
_LISTING_ATTEMPTS = 20

# Starts an operation with the client's whole timeout, as a backup may take any time.
Begin = Callable[[], Context]


def download(
    begin: Begin, container: str | None
) -> Iterator[Packet[BackupResponse]] | list[ClusterResource]:
    """A lone server's files, or a cluster's resources, pinned under the names of one instant."""
    request = BackupRequest(container=container, reads_shards=True)
    for _ in range(_LISTING_ATTEMPTS):
        responses: Iterator[Packet[BackupResponse]]
        responses = begin().call(streamed(methods.BACKUP, request, None))
        if not (first := next(responses)).head.is_cluster:
            return chain([first], responses)
        try:
            return list(_pinned(begin, [response.head for response in responses]))
        except NotFoundError as error:
            # A resource has lost its last name since the listing.
            if error.reason != Reason.RESOURCE_NOT_FOUND:
                raise
    raise UnavailableError(
        "resources keep being deleted or replaced before the backup can pin them; try again, or "
        "back up one container at a time",
        Reason.CATCHING_UP,
    )


def _pinned(begin: Begin, listed: list[BackupResponse]) -> Iterator[ClusterResource]:
    for start in range(0, len(listed), _PINS_IN_A_CALL):
        some, context = listed[start : start + _PINS_IN_A_CALL], begin()
        refs = [Ref(container=each.resource.container, uid=each.resource.uid) for each in some]
        for each, description, owned in zip(some, *add_pins(context, refs), strict=True):
            description.name = min(each.names)
            target = Target.of(context, description, owned)
            yield ClusterResource(
                description.uid,
                description.container,
                sorted(each.names),
                target.resolved.spec,
                Sharding(description.shards, description.replicas),
                partial(_open, begin, target, description),
            )


def _open(begin: Begin, target: Target, description: Description) -> Dump:
    """Starts to read a pinned resource, with all its shards as of one step."""
    context = begin()
    if not description.initialized:
        return Dump(target.resolved.spec)
    if target.kind is Kind.MAP:
        encoded = target.attempt(context, _encoded)
        return Dump(target.resolved.spec, parts=lambda: iter([[encoded]]))

    def scan(sources: list[Source]) -> Dump:
        (source,), spec = sources, sources[0].resolved.spec
        request = ScanRequest(
            resource=source.ref,
            instant=source.instant,
            with_state=spec.mutable,
            large_parts=True,
            accepts_packed=True,
            accepts_quantized=True,
            verifies_files=True,
        )
        head, parts = head_and_parts(context.call(streamed(methods.SCAN, request, None)))
        return Dump(spec, head.size, progress_from_message(head.progress), lambda: parts)

    return at_one_instant(context, [target], scan, with_state=True)


def _encoded(context: Context, resolved: Resolved) -> Array:
    request = EncodeMapRequest(map=resolved.read_ref)
    return context.ask(methods.ENCODE_MAP, request, stepwise=True).required("tensor")


def upload(context: Context, destination: Destination, dump: Dump) -> Target:
    """Makes a private resource of a dump that has parts, ready to be published."""
    assert dump.parts
    destination.to_be_published = True
    call: Call[Packet[Description]]
    if dump.spec.kind is Kind.MAP:
        encoded = np.frombuffer(joined_bytes(dump.parts()), np.uint8)
        request = Packet(DecodeMapRequest(destination=destination), encoded=encoded)
        call = unary(methods.DECODE_MAP, request, stepwise=True)
        destination = request.head.destination
    else:
        call = uploads.create(destination, dump.spec, dump.parts, progress=dump.progress)
    return make(context, destination, call)[0]
