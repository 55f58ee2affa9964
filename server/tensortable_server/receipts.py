"""Receipts: the replies that are stored with their writes, so that retries survive a restart."""

from __future__ import annotations

import time
from collections import OrderedDict
from dataclasses import dataclass

from google.protobuf.message import Message

from tensortable_core.limits import WRITE_MEMORY_SECONDS
from tensortable_core.proto.resource_pb2 import WriteId


@dataclass(frozen=True, slots=True)
class Receipt:
    """A write's id and its encoded reply."""

    writer: bytes
    sequence: int
    # By the wall clock, as it must mean the same to the next process.
    expires: float
    reply: bytes


def receipt_for(write_id: WriteId, reply: Message) -> Receipt | None:
    """The receipt of a write with this reply, or None if the write has no id."""
    if not write_id.writer:
        return None
    expires = time.time() + WRITE_MEMORY_SECONDS
    return Receipt(write_id.writer, write_id.sequence, expires, reply.SerializeToString())


class Receipts:
    """The latest unexpired receipt of each writer."""

    def __init__(self) -> None:
        self._by_writer: OrderedDict[bytes, Receipt] = OrderedDict()

    def add(self, receipt: Receipt | None) -> None:
        if receipt is None:
            return
        known = self._by_writer.get(receipt.writer)
        if known is None or known.sequence <= receipt.sequence:
            self._by_writer[receipt.writer] = receipt
            self._by_writer.move_to_end(receipt.writer)
        self._expire()

    def has(self, receipt: Receipt) -> bool:
        """Whether it has this receipt, or a later one from the same writer."""
        known = self._by_writer.get(receipt.writer)
        return known is not None and known.sequence >= receipt.sequence

    def latest(self, receipt: Receipt | None) -> Receipt | None:
        """The one that it has from the same writer."""
        return receipt and self._by_writer.get(receipt.writer)

    def all(self, with_new: Receipt | None = None) -> list[Receipt]:
        """The unexpired receipts, and then `with_new` if it is given."""
        self._expire()
        return [*self._by_writer.values(), *filter(None, [with_new])]

    def _expire(self) -> None:
        now = time.time()
        while self._by_writer and next(iter(self._by_writer.values())).expires < now:
            self._by_writer.popitem(last=False)
