"""Ties each write id to the token that came with it.

Otherwise one token could be given another's remembered reply, or supersede its write. A server
without tokens does this too, so that it knows a retry after tokens are turned on or off.
"""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any

from tensortable_core.limits import MAX_WRITER_BYTES
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_server.access.callers import current_caller


async def bind_write_ids(
    method: Method[Any, Any], first: Packet[Any], request: Packet[Any]
) -> None:
    """The interceptor that hashes a request's write ids with the digest of its caller's token."""
    if (digest := current_caller.get().digest) is None:
        return
    for field in _write_id_fields(method):
        write_id = getattr(request.head, field)
        if 0 < len(write_id.writer) <= MAX_WRITER_BYTES:
            write_id.writer = hashlib.blake2b(write_id.writer, key=digest, digest_size=16).digest()


@cache
def _write_id_fields(method: Method[Any, Any]) -> list[str]:
    fields = method.request.DESCRIPTOR.fields
    return [field.name for field in fields if field.message_type is WriteId.DESCRIPTOR]
