"""A write as bytes, which journals store and the feed sends: a receipt, then a JournalRecord."""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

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
_WITH_STATE = _STATE, _PROGRESS, _BUCKETS

_Part: TypeAlias = Sequence[bytes | memoryview]
# An encoded record. It is whole if it comes from a journal, or passes between replicas. Otherwise
# it has three parts: its receipt, what every reader gets, and what comes with state. Those are
# plain tuples, which the garbage collector stops visiting.
Body: TypeAlias = bytes | memoryview | tuple[bytes, _Part, _Part]


class Record(NamedTuple):
    """One write: its results, and its receipt if it has an id."""

    change: Change
    receipt: Receipt | None
    # In nanoseconds since 1970.
    time: int
    # 0 in a record from before there were epochs.
    epoch: int


def encode_record(record: Record) -> Pieces:
    return pieces_of(_in_parts(record))


def _in_parts(record: Record) -> tuple[bytes, Pieces, Pieces]:
    change, receipt = record.change, record.receipt or _NO_RECEIPT
    lengths = len(receipt.writer), len(receipt.reply)
    start = _RECEIPT.pack(receipt.sequence, receipt.expires, *lengths) + receipt.writer
    head = JournalRecord(time=record.time, epoch=record.epoch, is_packed=change.is_packed)
    rows: Pieces = [head.SerializeToString(), *tensor_field(_KEYS, change.keys)]
    for array in change.values:
        rows += tensor_field(_VALUES, array)
    if change.evicted is not None:
        rows += tensor_field(_EVICTED, change.evicted)
    if change.expired is not None:
        rows += tensor_field(_EXPIRED, change.expired)
    state: Pieces = []
    if change.progress:
        state.append(
            JournalRecord(progress=progress_to_message(change.progress)).SerializeToString()
        )
    for array in change.state:
        state += tensor_field(_STATE, array)
    if change.buckets is not None:
        state += tensor_field(_BUCKETS, change.buckets)
    return start + receipt.reply, rows, state


def body_to_keep(record: Record) -> Body:
    """A body that holds little more memory than its size. It shares the change's large arrays."""
    receipt, rows, state = _in_parts(record)
    return receipt, _to_keep(rows), _to_keep(state)


def _to_keep(pieces: Pieces) -> _Part:
    """The pieces, with each run of those that are not shared joined, as objects take memory too."""
    kept: Pieces = []
    for is_shared, run in groupby(pieces, _is_worth_sharing):
        if is_shared:
            kept += run
        else:
            kept.append(b"".join(run))
    return tuple(kept)


def _is_worth_sharing(piece: bytes | memoryview) -> bool:
    return isinstance(piece, memoryview) and _owner_bytes(piece) <= len(piece) * 9 // 8


def _owner_bytes(view: object) -> int:
    """The size of the memory that a view keeps alive, which may be a whole batch's request."""
    if isinstance(view, bytes):
        return len(view)
    if isinstance(view, memoryview):
        return _owner_bytes(view.obj)
    if isinstance(view, np.ndarray):
        return view.nbytes if view.base is None else _owner_bytes(view.base)
    return sys.maxsize


def pieces_of(body: Body) -> Pieces:
    return [body[0], *body[1], *body[2]] if isinstance(body, tuple) else [body]


def joined(body: Body) -> bytes | memoryview:
    return b"".join(pieces_of(body)) if isinstance(body, tuple) else body


def memory_of(body: Body) -> int:
    """The bytes that it keeps alive. For whole `bytes`, that is their length."""
    return sum(map(_owner_bytes, pieces_of(body)))


def parse_record(body: memoryview, *, with_expired: bool = False) -> Record:
    """The inverse of encode_record(). A journal's replay needs no expired keys."""
    packet = decode(JournalRecord, _message_in(body), skip=() if with_expired else (_EXPIRED,))
    head, arrays = packet.head, (packet.repeated("values"), packet.repeated("state"))
    progress = progress_from_message(head.progress) if head.HasField("progress") else None
    evicted, buckets = packet.optional("evicted"), packet.optional("buckets")
    checked = None if buckets is None else checked_change(buckets)
    keys, expired = packet.required("keys"), packet.optional("expired")
    change = Change(keys, *arrays, progress, evicted, checked, expired, head.is_packed)
    return Record(change, _receipt_in(body), head.time, head.epoch)


def as_sent(body: Body, *, with_state: bool, with_receipt: bool) -> Pieces:
    """The JournalRecord that a reader of the feed gets. No array is decoded or copied."""
    start: bytes | memoryview
    if isinstance(body, tuple):
        start, pieces = body[0], [*body[1], *body[2]] if with_state else [*body[1]]
    else:
        message = _message_in(start := memoryview(body))
        pieces = [message] if with_state else [*split_fields(message, _WITH_STATE)[1]]
    if with_receipt and (receipt := _receipt_in(start)):
        pieces.append(JournalRecord(receipt=receipt_to_message(receipt)).SerializeToString())
    return pieces


def receipt_to_message(receipt: Receipt) -> backups_pb2.Receipt:
    return backups_pb2.Receipt(
        writer=receipt.writer,
        sequence=receipt.sequence,
        expires=receipt.expires,
        reply=receipt.reply,
    )


def _receipt_in(body: bytes | memoryview) -> Receipt | None:
    sequence, expires, writer_length, reply_length = _RECEIPT.unpack_from(body)
    reply_start = _RECEIPT.size + writer_length
    writer, reply = body[_RECEIPT.size : reply_start], body[reply_start:][:reply_length]
    return Receipt(bytes(writer), sequence, expires, bytes(reply)) if writer_length else None


def _message_in(body: memoryview) -> memoryview:
    _, _, writer_length, reply_length = _RECEIPT.unpack_from(body)
    return body[_RECEIPT.size + writer_length + reply_length :]
