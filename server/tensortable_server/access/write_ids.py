"""Ties each write id to the token that came with it.

Otherwise one token could be given another's remembered reply, or supersede its write.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import cache
from typing import Any

from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.methods import Method
from tensortable_server.access.callers import current_caller
from tensortable_server.calls.deduplication import MAX_WRITER_BYTES
from tensortable_server.calls.routes import Requests, Responses, Route


def make_own(method: Method[Any, Any], head: Any, digest: bytes) -> None:
    """Rewrites a request's write ids in place, for the token with this digest."""
    for field in _write_id_fields(method):
        write_id = getattr(head, field)
        if 0 < len(write_id.writer) <= MAX_WRITER_BYTES:
            write_id.writer = hashlib.blake2b(write_id.writer, key=digest, digest_size=16).digest()


def with_own_write_ids(route: Route) -> Route:
    """For a server without tokens, so that a retry is known after tokens are turned on or off."""
    if not _write_id_fields(route.method):
        return route

    def serve(requests: Requests[Any]) -> Responses[Any]:
        digest = current_caller.get().digest
        return route.serve(owned(requests, digest) if digest else requests)

    async def owned(requests: Requests[Any], digest: bytes) -> Requests[Any]:
        async for request in requests:
            make_own(route.method, request.head, digest)
            yield request

    return replace(route, serve=serve, needs_caller=True)


@cache
def _write_id_fields(method: Method[Any, Any]) -> list[str]:
    fields = method.request.DESCRIPTOR.fields if method.is_write else ()
    return [field.name for field in fields if field.message_type is WriteId.DESCRIPTOR]
