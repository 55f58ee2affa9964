"""The responses of a feed, and cursors as users hold them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import xxhash
from google.protobuf.message import DecodeError

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.proto.changes_pb2 import ChangesResponse, Cursor, Cursors
from tensortable_core.wire.codec import Packet, decode, parse, tag_of
from tensortable_core.wire.fields import split_fields

_NAMES = {tag_of(ChangesResponse, name): name for name in ("contents", "records")}
_CHECKSUM_BYTES = 8


def decode_changes(message: memoryview) -> Packet[ChangesResponse]:
    """A response, whose contents and records are its children."""
    children, small = split_fields(message, _NAMES, limit=len(message))
    response = Packet(parse(ChangesResponse, b"".join(small)))
    for tag, name in _NAMES.items():
        response.holding(name, [decode(JournalRecord, data) for at, data in children if at == tag])
    return response


def encode_cursor(shards: Iterable[Cursor]) -> bytes:
    body = Cursors(shards=shards).SerializeToString()
    return body + xxhash.xxh3_64_digest(body)


def decode_cursor(cursor: object, what: str = "cursor") -> Sequence[Cursor]:
    """The cursor of each shard. A checksum keeps a damaged cursor from skipping changes."""
    if not isinstance(cursor, bytes | bytearray | memoryview):
        raise bad_argument(what, "the bytes of a cursor (for its hex digits, use bytes.fromhex)", cursor)
    body, checksum = bytes(cursor[:-_CHECKSUM_BYTES]), bytes(cursor[-_CHECKSUM_BYTES:])
    try:
        shards = Cursors.FromString(body).shards if checksum == xxhash.xxh3_64_digest(body) else ()
    except DecodeError:
        shards = ()
    if not shards:
        raise InvalidArgumentError(f"{what} is damaged, or is not a cursor", Reason.BAD_VALUE)
    return list(shards)
