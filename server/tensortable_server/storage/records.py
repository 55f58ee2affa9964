"""A write as bytes, which journals store and the feed sends: a receipt, then a JournalRecord."""

from __future__ import annotations

import struct
from typing import NamedTuple

from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.waiting import checked_change
from tensortable_core.proto import backups_pb2
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.wire.codec import decode, tag_of
from tensortable_core.wire.fields import Pieces, split_fields, tensor_field
from tensortable_core.wire.settings import progress_from_message, progress_to_message
from tensortable_server.receipts import Receipt

# Sequence, expiry, length of the writer, length of the reply.
_RECEIPT = struct.Struct("<QdII")
_NO_RECEIPT = Receipt(b"", 0, 0.0, b"")
_KEYS, _VALUES, _STATE, _PROGRESS, _EVICTED, _BUCKETS, _EXPIRED = (
    tag_of(JournalRecord, name)
    for name in ("keys", "values", "state", "progress", "evicted", "buckets", "expired")
)


class Record(NamedTuple):
    """One write: its results, and its receipt if it has an id."""

    change: Change
    receipt: Receipt | None
    # In nanoseconds since 1970.
    time: int
    # 0 in a record from before there were epochs.
    epoch: int


def encode_record(record: Record) -> Pieces:
    change, receipt = record.change, record.receipt or _NO_RECEIPT
    lengths = len(receipt.writer), len(receipt.reply)
    start = _RECEIPT.pack(receipt.sequence, receipt.expires, *lengths) + receipt.writer
    progress = progress_to_message(change.progress) if change.progress else None
    head = JournalRecord(
        time=record.time, epoch=record.epoch, progress=progress, is_packed=change.is_packed
    )
    pieces: Pieces = [start + receipt.reply + head.SerializeToString()]
    pieces += tensor_field(_KEYS, change.keys)
    for array in change.values:
        pieces += tensor_field(_VALUES, array)
    for array in change.state:
        pieces += tensor_field(_STATE, array)
    if change.evicted is not None:
        pieces += tensor_field(_EVICTED, change.evicted)
    if change.buckets is not None:
        pieces += tensor_field(_BUCKETS, change.buckets)
    if change.expired is not None:
        pieces += tensor_field(_EXPIRED, change.expired)
    return pieces


def parse_record(body: memoryview, *, with_expired: bool = False) -> Record:
    """The inverse of encode_record(). A journal's replay needs no expired keys."""
    receipt, message = _split(body)
    packet = decode(JournalRecord, message, skip=() if with_expired else (_EXPIRED,))
    head, arrays = packet.head, (packet.repeated("values"), packet.repeated("state"))
    progress = progress_from_message(head.progress) if head.HasField("progress") else None
    evicted, buckets = packet.optional("evicted"), packet.optional("buckets")
    checked = None if buckets is None else checked_change(buckets)
    keys, expired = packet.required("keys"), packet.optional("expired")
    change = Change(keys, *arrays, progress, evicted, checked, expired, head.is_packed)
    return Record(change, receipt, head.time, head.epoch)


def as_sent(body: memoryview, *, with_state: bool, with_receipt: bool) -> Pieces:
    """The JournalRecord that a reader of the feed gets. No array is decoded or copied."""
    receipt, message = _split(body)
    pieces: Pieces = [message]
    if not with_state:
        pieces = [*split_fields(message, (_STATE, _PROGRESS, _BUCKETS))[1]]
    if with_receipt and receipt:
        pieces.append(JournalRecord(receipt=receipt_to_message(receipt)).SerializeToString())
    return pieces


def receipt_to_message(receipt: Receipt) -> backups_pb2.Receipt:
    return backups_pb2.Receipt(
        writer=receipt.writer,
        sequence=receipt.sequence,
        expires=receipt.expires,
        reply=receipt.reply,
    )


def _split(body: memoryview) -> tuple[Receipt | None, memoryview]:
    sequence, expires, writer_length, reply_length = _RECEIPT.unpack_from(body)
    reply_start = _RECEIPT.size + writer_length
    writer, reply = body[_RECEIPT.size : reply_start], body[reply_start:][:reply_length]
    receipt = Receipt(bytes(writer), sequence, expires, bytes(reply)) if writer_length else None
    return receipt, body[reply_start + reply_length :]
